"""Max pooling that also reports where each maximum was."""

import halide as hl

CHANNELS, WIDTH, HEIGHT, BATCH = 64, 112, 112, 4

c, x, y, n = hl.vars("c x y n")


@hl.generator(name="max_pool")
class MaxPool(hl.Generator):
    """Pool 3x3 windows with a stride of 2 and a padding of 1, over axes (channel, x, y, batch).

    An index is `y * width + x` in the input. Among equal values, the lowest index wins.
    """

    activations = hl.InputBuffer(hl.Float(32), 4)
    values = hl.OutputBuffer(hl.Float(32), 4)
    indices = hl.OutputBuffer(hl.Int(32), 4)

    def generate(self) -> None:
        width, height = self.activations.dim(1).extent(), self.activations.dim(2).extent()

        # Clamping stands in for padding: a repeated pixel changes neither the maximum nor its index.
        columns = [hl.clamp(2 * x + offset, 0, width - 1) for offset in (-1, 0, 1)]
        rows = [hl.clamp(2 * y + offset, 0, height - 1) for offset in (-1, 0, 1)]
        window = [
            (self.activations[c, column, row, n], row * width + column) for row in rows for column in columns
        ]
        best_value, best_index = window[0]
        for value, index in window[1:]:
            best_index = hl.select(value > best_value, index, best_index)
            best_value = hl.max(value, best_value)
        self.values[c, x, y, n] = best_value
        self.indices[c, x, y, n] = best_index

        self.activations.set_estimates([(0, CHANNELS), (0, WIDTH), (0, HEIGHT), (0, BATCH)])
        for output in (self.values, self.indices):
            output.set_estimates([(0, CHANNELS), (0, WIDTH // 2), (0, HEIGHT // 2), (0, BATCH)])

        if self.using_autoscheduler():
            return
        # Outputs of one shape can share a loop nest, which reads the input from memory only once.
        for axis in range(4):
            bounds = self.values.output_buffer().dim(axis)
            self.indices.output_buffer().dim(axis).set_bounds(bounds.min(), bounds.extent())
        row, thread_c, thread_x = hl.vars("row thread_c thread_x")
        guard = hl.TailStrategy.GuardWithIf
        if self.target().has_gpu_feature():
            for output in (self.values, self.indices):
                output.fuse(y, n, row).gpu_tile(c, x, thread_c, thread_x, 32, 8, guard).gpu_blocks(row)
            self.indices.compute_with(self.values, thread_c)
        else:
            for output in (self.values, self.indices):
                output.fuse(y, n, row).parallel(row).vectorize(
                    c, self.natural_vector_size(hl.Float(32)), guard
                )
            self.indices.compute_with(self.values, c)
