"""Max pooling that also reports where each maximum was."""

import halide as hl

CHANNELS, WIDTH, HEIGHT, BATCH = 64, 112, 112, 4

c, x, y, n = hl.vars("c x y n")


@hl.generator(name="max_pool")
class MaxPool(hl.Generator):
    """Pool 3x3 windows with a stride of 2 and a padding of 1, over axes (channel, x, y, batch).

    An index is `y * width + x` in the input. Among equal values, the lowest index wins.
    """

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    activations = hl.InputBuffer(hl.Float(32), 4)
    values = hl.OutputBuffer(hl.Float(32), 4)
    indices = hl.OutputBuffer(hl.Int(32), 4)

    def generate(self) -> None:
        width, height = self.activations.dim(1).extent(), self.activations.dim(2).extent()

        # Clamping stands in for padding: a repeated pixel changes neither the maximum nor its index.
        window = hl.RDom([(-1, 3), (-1, 3)], "window")
        column, row = hl.clamp(2 * x + window.x, 0, width - 1), hl.clamp(2 * y + window.y, 0, height - 1)
        value = self.activations[c, column, row, n]
        best = hl.Func("best")
        best[c, x, y, n] = (hl.Float(32).min(), hl.max(2 * y - 1, 0) * width + hl.max(2 * x - 1, 0))
        best_value, best_index = best[c, x, y, n][0], best[c, x, y, n][1]
        best[c, x, y, n] = (
            hl.max(value, best_value),
            hl.select(value > best_value, row * width + column, best_index),
        )
        self.values[c, x, y, n] = best_value
        self.indices[c, x, y, n] = best_index

        self.activations.set_estimates([(0, CHANNELS), (0, WIDTH), (0, HEIGHT), (0, self.scale * BATCH)])
        for output in (self.values, self.indices):
            output.set_estimates([(0, CHANNELS), (0, WIDTH // 2), (0, HEIGHT // 2), (0, self.scale * BATCH)])

        if self.using_autoscheduler():
            return
        # Outputs of one shape can share a loop nest, which reads the input from memory only once.
        for axis in range(4):
            bounds = self.values.output_buffer().dim(axis)
            self.indices.output_buffer().dim(axis).set_bounds(bounds.min(), bounds.extent())
        line, thread_c, thread_x = hl.vars("line thread_c thread_x")
        guard = hl.TailStrategy.GuardWithIf
        best.update().unroll(window.x).unroll(window.y)
        if self.target().has_gpu_feature():
            for output in (self.values, self.indices):
                output.fuse(y, n, line).gpu_tile(c, x, thread_c, thread_x, 32, 8, guard).gpu_blocks(line)
        else:
            vector_size = self.natural_vector_size(hl.Float(32))
            for output in (self.values, self.indices):
                output.fuse(y, n, line).parallel(line).vectorize(c, vector_size, guard)
            self.indices.compute_with(self.values, c)
