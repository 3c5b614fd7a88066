import halide as hl

WIDTH, HEIGHT = 256, 128


@hl.generator(name="strips")
class Strips:
    """Nearly all its time is in `heavy`, which is computed within the tasks of `out`."""

    forked = hl.GeneratorParam(False)
    image = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, row = hl.vars("x y row")
        light, inlined, heavy = hl.Func("light"), hl.Func("inlined"), hl.Func("heavy")
        light[x, y] = self.image[x, y] + 1
        inlined[x, y] = sum(hl.sin(light[x, y] * n) for n in range(1, 21))
        heavy[x, y] = inlined[x, y] * 2
        self.out[x, y] = heavy[x, y] + 1
        for buffer in (self.image, self.out):
            buffer.set_estimates([(0, WIDTH), (0, HEIGHT)])
        self.out.split(y, y, row, 32).parallel(y).vectorize(x, 8)
        light.compute_root().vectorize(x, 8)
        heavy.compute_at(self.out, y)
        if self.forked:
            heavy.async_()


@hl.generator(name="product")
class Product:
    left = hl.InputBuffer(hl.Float(32), 2)
    right = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y = hl.vars("x y")
        k = hl.RDom([(0, 30)])
        self.out[x, y] = hl.sum(self.left[k.x, y] * self.right[x, k.x])
        self.left.set_estimates([(0, 30), (0, 10)])
        self.right.set_estimates([(0, 20), (0, 30)])
        self.out.set_estimates([(0, 20), (0, 10)])


@hl.generator(name="lookup")
class Lookup:
    """It reads a corner of its input, and few of a table's entries."""

    image = hl.InputBuffer(hl.UInt(16), 1)
    curve = hl.InputBuffer(hl.UInt(8), 1)
    out = hl.OutputBuffer(hl.UInt(8), 1)

    def generate(self):
        x, table = hl.Var("x"), hl.Func("table")
        table[x] = self.curve[x] + 1
        self.out[x] = table[self.image[x]]
        self.image.set_estimates([(0, 5000)])
        self.curve.set_estimates([(0, 65536)])
        self.out.set_estimates([(0, 100)])


@hl.generator(name="subtle")
class Subtle:
    """Halide prints neither the element of a Tuple, nor so small a number."""

    image = hl.InputBuffer(hl.Float(32), 1)
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        x, pair, r = hl.Var("x"), hl.Func("pair"), hl.RDom([(2, 5)], "r")
        pair[x] = (self.image[x], self.image[x] * 2)
        self.out[x] = pair[x][1] + hl.f32(1e-8)
        self.out[r.x] = hl.f32(0.1)
        self.image.set_estimates([(0, 16)])
        self.out.set_estimates([(0, 16)])
