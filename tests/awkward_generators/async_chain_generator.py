"""Two async producers in a chain, whose storage is folded too tightly for the consumer's stencil."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")


@hl.generator(name="async_chain")
class G:
    image = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)
    fold = hl.GeneratorParam(2)

    def generate(g):
        a, b = hl.Func("a"), hl.Func("b")
        a[x, y] = hl.sqrt(g.image[x, y])
        b[x, y] = a[x, y] + a[x, y + 1]
        g.out[x, y] = b[x, y] * b[x, y + 2]
        g.image.set_estimates([(0, 1024), (0, 515)])
        g.out.set_estimates([(0, 1024), (0, 512)])
        g.out.vectorize(x, 8)
        for f in (a, b):
            f.store_root().compute_at(g.out, y).fold_storage(y, g.fold).vectorize(x, 8).async_()
