"""A long float minimum that carries its index in a Tuple; at a tie, the last index wins."""

import halide as hl


@hl.generator(name="closest_sample")
class G:
    signal = hl.InputBuffer(hl.Float(32), 1)
    wanted = hl.InputScalar(hl.Float(32))
    distance = hl.OutputBuffer(hl.Float(32), 0)
    index = hl.OutputBuffer(hl.Int(32), 0)

    def generate(g):
        r = hl.RDom([(0, g.signal.dim(0).extent())])
        best, gap = hl.Func("best"), hl.abs(g.signal[r.x] - g.wanted)
        best[()] = (hl.Float(32).max(), 0)
        best[()] = (hl.min(best[()][0], gap), hl.select(best[()][0] < gap, best[()][1], r.x))
        g.distance[()] = best[()][0]
        g.index[()] = best[()][1]
        g.signal.set_estimates([(0, 200000)])
        g.wanted.set_estimate(0.3)
        if not g.using_autoscheduler():
            best.compute_root()
