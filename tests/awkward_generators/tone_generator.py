"""At its estimate of 0, the offset hides whether it is added or subtracted."""

import halide as hl


@hl.generator(name="tone")
class Tone:
    a = hl.InputBuffer(hl.Float(32), 2)
    offset = hl.InputScalar(hl.Float(32))
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y = hl.Var("x"), hl.Var("y")
        v = self.a[x, y]
        for i in range(6):
            v = hl.sqrt(hl.abs(v) + i)
        self.out[x, y] = v - self.offset
        self.offset.set_estimate(0.0)
        self.a.set_estimates([(0, 512), (0, 256)])
        self.out.set_estimates([(0, 512), (0, 256)])
        if not self.using_autoscheduler():
            self.out.reorder(y, x)
