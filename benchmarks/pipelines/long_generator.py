"""A pipeline of any length: blurs along each axis in turn, a tone curve, and a blend with an earlier stage."""

import halide as hl

x, y = hl.vars("x y")
SIZE = [(0, 1024), (0, 768)]


@hl.generator(name="long")
class Long(hl.Generator):
    funcs = hl.GeneratorParam(100)

    image = hl.InputBuffer(hl.Float(32), 2)
    result = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        stages = [hl.BoundaryConditions.repeat_edge(self.image)]
        for number in range(self.funcs - 1):
            last, stage = stages[-1], hl.Func(f"stage_{number}")
            stage[x, y] = (
                0.25 * (last[x - 1, y] + last[x + 1, y]) + 0.5 * last[x, y],
                0.25 * (last[x, y - 1] + last[x, y + 1]) + 0.5 * last[x, y],
                last[x, y] * (1.1 - 0.1 * hl.abs(last[x, y])),
                0.75 * last[x, y] + 0.25 * stages[max(number - 3, 0)][x, y],
            )[number % 4]
            stages.append(stage)
        self.result[x, y] = stages[-1][x, y]
        self.image.set_estimates(SIZE)
        self.result.set_estimates(SIZE)
        for stage in stages[1:] if not self.using_autoscheduler() else ():
            stage.compute_root()
