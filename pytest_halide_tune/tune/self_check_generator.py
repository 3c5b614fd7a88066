"""A pipeline of our own, for `halide-tune doctor` and for checking the timer. Only loaded in a child."""

import halide as hl


@hl.generator(name="self_check")
class SelfCheck(hl.Generator):
    """`steps` sets how long it takes. The arithmetic is exact, so every device must give the same bytes."""

    steps = hl.InputScalar(hl.Int(32))
    mixed = hl.OutputBuffer(hl.UInt(32), 1)

    def generate(self) -> None:
        x, thread = hl.vars("x thread")
        step, state = hl.RDom([(0, self.steps)], "step"), hl.Func("state")
        state[x] = hl.u32(x)
        state[x] = (state[x] ^ (state[x] >> 7)) * hl.u32(1664525) + hl.u32(step.x)
        self.mixed[x] = state[x]
        self.steps.set_estimate(16)
        self.mixed.set_estimates([(0, 4096)])
        if self.target().has_gpu_feature():
            self.mixed.gpu_tile(x, thread, 64)
