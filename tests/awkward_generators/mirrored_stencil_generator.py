"""The manual schedule slides a producer backwards with predicated loads, which Halide compiles to wrong values."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")


@hl.generator(name="mirrored_stencil")
class G:
    image = hl.InputBuffer(hl.Int(32), 2)
    out = hl.OutputBuffer(hl.Int(32), 2)

    def generate(g):
        gain, lifted = hl.Func("gain"), hl.Func("lifted")
        gain[x, y] = 5 * g.image[hl.clamp(x, 0, 799), y] + 1
        lifted[x, y] = gain[x, y] * 3
        g.out[x, y] = lifted[800 - x, y] - 2 * lifted[799 - x, y] + lifted[798 - x, y]
        g.image.set_estimates([(0, 800), (0, 600)])
        g.out.set_estimates([(0, 800), (0, 600)])
        if not g.using_autoscheduler():
            gain.compute_at(g.out, y)
            lifted.store_at(g.out, y).compute_at(g.out, x).vectorize(x, 4, hl.TailStrategy.PredicateLoads)
