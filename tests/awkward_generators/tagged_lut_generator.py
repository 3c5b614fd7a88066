"""The costly stage reads an input buffer and is memoized under a frame number, so repeated calls hit the cache."""

import halide as hl

x, y = hl.Var("x"), hl.Var("y")


@hl.generator(name="tagged_lut")
class G:
    image = hl.InputBuffer(hl.Float(32), 2)
    gain = hl.InputScalar(hl.Float(32))
    frame = hl.InputScalar(hl.Int(32))
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(g):
        tone = hl.Func("tone")
        tone[x, y] = hl.memoize_tag(hl.sin(g.image[x, y] * 3), g.frame)
        g.out[x, y] = tone[x, y] * g.gain
        g.image.set_estimates([(0, 400), (0, 300)])
        g.out.set_estimates([(0, 400), (0, 300)])
        g.gain.set_estimate(1.5)
        g.frame.set_estimate(7)
        if not g.using_autoscheduler():
            tone.compute_root().memoize().vectorize(x, 8)
            g.out.vectorize(x, 8)
