"""A convolutional layer of a neural network."""

import halide as hl

IN_CHANNELS, OUT_CHANNELS, WIDTH, HEIGHT, BATCH = 64, 64, 56, 56, 2
KERNEL = 3

c, x, y, n = hl.vars("c x y n")


@hl.generator(name="conv_layer")
class ConvLayer(hl.Generator):
    """Apply a 3x3 convolution without padding, a bias and a ReLU, over axes (channel, x, y, batch).

    The axes of `weights` are (output channel, input channel, x, y). The manual schedules need an output of
    at least 32 channels and 4x4 pixels.
    """

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    activations = hl.InputBuffer(hl.Float(32), 4)
    weights = hl.InputBuffer(hl.Float(32), 4)
    bias = hl.InputBuffer(hl.Float(32), 1)
    features = hl.OutputBuffer(hl.Float(32), 4)

    def generate(self) -> None:
        taps = hl.RDom([(0, self.activations.dim(0).extent()), (0, KERNEL), (0, KERNEL)], "taps")
        channel, dx, dy = taps.x, taps.y, taps.z
        convolved = hl.Func("convolved")
        convolved[c, x, y, n] = self.bias[c]
        convolved[c, x, y, n] += self.weights[c, channel, dx, dy] * self.activations[channel, x + dx, y + dy, n]
        self.features[c, x, y, n] = hl.max(convolved[c, x, y, n], 0.0)

        self.activations.set_estimates(
            [(0, IN_CHANNELS), (0, WIDTH + KERNEL - 1), (0, HEIGHT + KERNEL - 1), (0, self.scale * BATCH)]
        )
        self.weights.set_estimates([(0, OUT_CHANNELS), (0, IN_CHANNELS), (0, KERNEL), (0, KERNEL)])
        self.bias.set_estimates([(0, OUT_CHANNELS)])
        self.features.set_estimates([(0, OUT_CHANNELS), (0, WIDTH), (0, HEIGHT), (0, self.scale * BATCH)])

        if self.using_autoscheduler():
            return
        inner_c, inner_x, inner_y, row = hl.vars("inner_c inner_x inner_y row")
        if self.target().has_gpu_feature():
            # A warp spans 32 channels, so weights are coalesced and activations are broadcast. A thread keeps
            # 4x4 pixels in registers, which gives 144 multiply-adds for every 45 loads.
            thread_c, thread_x = hl.vars("thread_c thread_x")
            self.features.tile(x, y, inner_x, inner_y, 4, 4).unroll(inner_x).unroll(inner_y)
            self.features.split(c, c, thread_c, 32).split(x, x, thread_x, 4, hl.TailStrategy.GuardWithIf)
            self.features.fuse(y, n, row).reorder(inner_x, inner_y, thread_c, thread_x, c, x, row)
            self.features.gpu_blocks(c, x, row).gpu_threads(thread_c, thread_x)
            convolved.compute_at(self.features, thread_c).unroll(x).unroll(y)
            convolved.update().reorder(x, y, dx, dy, channel).unroll(x).unroll(y).unroll(dx).unroll(dy)
        else:
            # Eight vectors of accumulators hide the latency of a multiply-add and still fit in registers.
            tile_channels = 2 * self.natural_vector_size(hl.Float(32))
            self.features.tile(c, x, inner_c, inner_x, tile_channels, 4).vectorize(inner_c).unroll(inner_x)
            self.features.fuse(y, n, row).reorder(x, c).parallel(row)
            convolved.compute_at(self.features, x).vectorize(c).unroll(x)
            convolved.update().reorder(c, x, dx, channel, dy).vectorize(c).unroll(x).unroll(dx)
