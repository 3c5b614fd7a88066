import halide as hl


@hl.alias(smooth_loud={"gain": 8.0})
@hl.generator(name="smooth")
class Smooth:
    gain = hl.GeneratorParam(1.0)
    shift = hl.GeneratorParam(0)
    flip = hl.GeneratorParam(False)
    mode = hl.GeneratorParam("plain")
    taps = hl.GeneratorParam("1,1")
    image = hl.InputBuffer(hl.Float(32), 2)
    offset = hl.InputScalar(hl.Int(32))
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, xi, yi = hl.vars("x y xi yi")
        pair, box, r = hl.Func("pair"), hl.Func("box"), hl.RDom([(0, 2)], "r")
        left, right = map(int, self.taps.split(","))
        pair[x, y] = left * self.image[x, y] + right * self.image[x + 1, y]
        box[x, y] += pair[x, y + r.x]
        self.out[x, y] = box[x, y] * hl.f32(-self.gain if self.flip else self.gain) + self.offset + self.shift
        self.image.set_estimates([(0, 257), (0, 129)])
        self.offset.set_estimate(3)
        self.out.set_estimates([(0, 256), (0, 128)])
        if self.target().has_gpu_feature() and not self.using_autoscheduler():
            self.out.gpu_tile(x, y, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
