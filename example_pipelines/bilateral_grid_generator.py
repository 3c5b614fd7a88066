"""Edge-preserving smoothing with a bilateral grid."""

import halide as hl
from filters import BINOMIAL_TAPS, clamp_edges, filter_axis, x, y

WIDTH, HEIGHT = 1920, 1080
CELL = 8

# Dividing by a power of two is exact, so a pixel falls in the same bin on every device.
RANGE_SIGMA = 0.125

z, moment = hl.Var("z"), hl.Var("moment")


@hl.generator(name="bilateral_grid")
class BilateralGrid(hl.Generator):
    """Smooth an image with values in [0, 1], through a grid of 8x8 pixels by `range_sigma` of intensity."""

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    image = hl.InputBuffer(hl.Float(32), 2)
    range_sigma = hl.InputScalar(hl.Float(32))
    smoothed = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        # The lower limit keeps a block's histograms within a GPU's shared memory.
        self.add_requirement(self.range_sigma >= 1 / 64, "range_sigma must be at least 1/64, but is", self.range_sigma)
        bins_per_unit = 1.0 / self.range_sigma
        clamped = clamp_edges(self.image, self.image.width(), self.image.height(), "clamped")

        # Moment 0 counts the pixels in a bin, and moment 1 adds up their values.
        cell = hl.RDom([(0, CELL), (0, CELL)], "cell")
        value = hl.clamp(clamped[x * CELL + cell.x, y * CELL + cell.y], 0.0, 1.0)
        histogram = hl.Func("histogram")
        histogram[x, y, z, moment] = 0.0
        histogram[x, y, hl.i32(value * bins_per_unit), moment] += hl.select(moment == 0, 1.0, value)

        axes = (x, y, z, moment)
        blur_z = filter_axis(histogram, 2, BINOMIAL_TAPS, "blur_z", axes=axes)
        blur_y = filter_axis(blur_z, 1, BINOMIAL_TAPS, "blur_y", axes=axes)
        grid = filter_axis(blur_y, 0, BINOMIAL_TAPS, "grid", axes=axes)

        # A grid point stands for the centre of its cell and of its bin.
        depth = hl.clamp(self.image[x, y], 0.0, 1.0) * bins_per_unit + 0.5
        front = hl.i32(depth) - 1
        left, top = (x - CELL // 2) // CELL, (y - CELL // 2) // CELL
        across, down = ((hl.f32((axis - CELL // 2) % CELL) + 0.5) / CELL for axis in (x, y))

        def interpolate_bin(index: hl.Expr) -> hl.Expr:
            upper, lower = (
                hl.lerp(grid[left, row, index, moment], grid[left + 1, row, index, moment], across)
                for row in (top, top + 1)
            )
            return hl.lerp(upper, lower, down)

        sliced = hl.Func("sliced")
        sliced[x, y, moment] = hl.lerp(interpolate_bin(front), interpolate_bin(front + 1), depth - hl.f32(front + 1))
        self.smoothed[x, y] = sliced[x, y, 1] / sliced[x, y, 0]

        self.image.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])
        self.range_sigma.set_estimate(RANGE_SIGMA)
        self.smoothed.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])

        if self.using_autoscheduler():
            return
        guard = hl.TailStrategy.GuardWithIf
        for stage in (blur_z, grid):
            stage.compute_root().bound(moment, 0, 2)
        histogram.update().reorder(moment, cell.x, cell.y, x, y).unroll(moment)
        if self.target().has_gpu_feature():
            block_x, block_y, thread_x, thread_y = hl.vars("block_x block_y thread_x thread_y")
            # A thread owns one cell's histogram, so the scatter needs no atomics.
            blur_z.reorder(moment, z, x, y).unroll(moment)
            blur_z.gpu_tile(x, y, block_x, block_y, thread_x, thread_y, 16, 4, guard)
            histogram.compute_at(blur_z, block_x).reorder(moment, z, x, y).gpu_threads(x, y)
            histogram.update().gpu_threads(x, y)
            blur_y.compute_root().bound(moment, 0, 2)
            for stage in (blur_y, grid):
                stage.reorder(moment, x, y, z).unroll(moment)
                stage.gpu_tile(x, y, thread_x, thread_y, 32, 8, guard).gpu_blocks(z)
            self.smoothed.gpu_tile(x, y, thread_x, thread_y, 32, 8, guard)
        else:
            vector_size = self.natural_vector_size(hl.Float(32))
            for stage in (blur_z, grid):
                stage.reorder(x, z, moment, y).parallel(y).vectorize(x, vector_size)
            histogram.compute_at(blur_z, y).vectorize(x, vector_size)
            blur_y.compute_at(grid, z).vectorize(x, vector_size)
            self.smoothed.parallel(y, 16, guard).vectorize(x, vector_size)
