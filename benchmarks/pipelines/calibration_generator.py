"""A stencil whose work, and whose bytes, can be changed without changing its workload."""

import halide as hl

WIDTH, HEIGHT = 2048, 1100


@hl.generator(name="calibration")
class Calibration(hl.Generator):
    """Filter the first `rows` rows, and leave the rest of the output alone.

    `spelling` goes into the names of the Funcs, which changes the object's bytes and not its speed.
    """

    rows = hl.GeneratorParam(1000)
    spelling = hl.GeneratorParam("a")

    image = hl.InputBuffer(hl.Float(32), 2)
    filtered = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        x, y, thread = hl.vars(f"x_{self.spelling} y thread")
        box = hl.Func(f"box_{self.spelling}")
        box[x, y] = sum(self.image[x + dx, y + dy] * (1 + dx + 5 * dy) for dx in range(5) for dy in range(5))
        rows = hl.RDom([(0, self.rows)], "rows")
        self.filtered[x, y] = hl.undef(hl.Float(32))
        self.filtered[x, rows.x] = box[x, rows.x]
        self.add_requirement(self.image.width() > 0, f"spelled {self.spelling}")
        self.image.set_estimates([(0, WIDTH + 4), (0, HEIGHT + 4)])
        self.filtered.set_estimates([(0, WIDTH), (0, HEIGHT)])

        update = self.filtered.update()
        if self.target().has_gpu_feature():
            update.split(x, x, thread, 64).reorder(thread, x, rows.x).gpu_threads(thread).gpu_blocks(x, rows.x)
        else:
            update.vectorize(x, 16).reorder(x, rows.x).parallel(rows.x, 10)


@hl.generator(name="nothing")
class Nothing(hl.Generator):
    """The least that a pipeline can do, for measuring what calling one costs."""

    value = hl.OutputScalar(hl.Int(32))

    def generate(self) -> None:
        self.value[()] = 1
