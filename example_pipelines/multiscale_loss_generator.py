"""A multi-scale L2 loss between two images, and its gradient."""

import halide as hl
from filters import SeparableFilter, gaussian_taps, pad_with_zeros, separable_filter, strip, x, y
from reductions import BANDS, LANES, band, lane, sum_grids

WIDTH, HEIGHT = 2400, 1600


@hl.generator(name="multiscale_loss")
class MultiscaleLoss(hl.Generator):
    """Add up the mean squared difference of two images at scales `start_stage` to `scales - 1`.

    Scale 0 is the difference, padded with zeros and blurred by `smoothing`. Each further scale averages
    2x2 blocks of the one before, dropping an odd row or column. Unless `loss_only` is set, a second output,
    `gradient`, holds the derivative of the loss with respect to `prediction`.
    """

    scales = hl.GeneratorParam(4)
    smoothing = hl.GeneratorParam(0.0)
    start_stage = hl.GeneratorParam(0)
    loss_only = hl.GeneratorParam(True)

    prediction = hl.InputBuffer(hl.Float(32), 2)
    truth = hl.InputBuffer(hl.Float(32), 2)
    loss = hl.OutputScalar(hl.Float(32))

    def configure(self) -> None:
        if self.scales < 1:
            raise ValueError(f"scales must be at least 1, but is {self.scales}")
        if not 0 <= self.start_stage < self.scales:
            raise ValueError(
                f"start_stage must be at least 0 and less than scales ({self.scales}), but is {self.start_stage}"
            )
        if self.smoothing < 0:
            raise ValueError(f"smoothing must be a positive sigma, or 0 for none, but is {self.smoothing}")
        if not self.loss_only:
            self.add_output("gradient", hl.OutputBuffer(hl.Float(32), 2))

    def generate(self) -> None:
        width, height = self._size(self.scales - 1)
        self.add_requirement((width > 0) & (height > 0), "the images are too small for this many scales")

        self._blurs: list[SeparableFilter] = []
        levels = self._define_levels()
        padded = {
            scale: pad_with_zeros(levels[scale], *self._size(scale), f"padded_{scale}")
            for scale in range(self.start_stage, self.scales)
        }
        reduction = sum_grids([self._define_squares(*entry) for entry in padded.items()], self.loss)
        stored = levels[1:] + ([] if self.loss_only else self._define_gradient(padded))

        estimates = [(0, WIDTH), (0, HEIGHT)]
        self.prediction.set_estimates(estimates)
        self.truth.set_estimates(estimates)
        if not self.loss_only:
            self.gradient.set_estimates(estimates)

        if self.using_autoscheduler():
            return
        guard = hl.TailStrategy.GuardWithIf
        if self.target().has_gpu_feature():
            reduction.schedule_on_gpu()
            for blur in self._blurs:
                blur.schedule_on_gpu()
            for stage in stored:
                stage.compute_root().gpu_tile(x, y, *hl.vars("thread_x thread_y"), 32, 8, guard)
        else:
            vector_size = self.natural_vector_size(hl.Float(32))
            reduction.schedule_on_cpu(vector_size)
            for blur in self._blurs:
                blur.schedule_on_cpu(2 * vector_size)
                # Pad each strip once, rather than once for every tap that reads it.
                blur.source.compute_at(blur.result, strip)
                blur.source.vectorize(x, 2 * vector_size)
            for stage in stored:
                stage.compute_root().parallel(y, 16, guard).vectorize(x, 2 * vector_size, guard)

    def _size(self, scale: int) -> tuple[hl.Expr, hl.Expr]:
        return self.prediction.width() // 2**scale, self.prediction.height() // 2**scale

    def _pixels(self, scale: int) -> hl.Expr:
        width, height = self._size(scale)
        return hl.f32(width * height)

    def _define_blur(self, source: hl.Func, result: hl.Func, padded_name: str) -> None:
        padded = pad_with_zeros(source, *self._size(0), padded_name)
        self._blurs.append(separable_filter(padded, result, gaussian_taps(self.smoothing)))

    def _define_levels(self) -> list[hl.Func]:
        difference = hl.Func("difference")
        difference[x, y] = self.prediction[x, y] - self.truth[x, y]
        levels = [difference]
        if self.smoothing:
            levels = [hl.Func("smoothed")]
            self._define_blur(difference, levels[0], "padded_difference")

        for scale in range(1, self.scales):
            finer, level = levels[-1], hl.Func(f"level_{scale}")
            left = finer[2 * x, 2 * y] + finer[2 * x, 2 * y + 1]
            right = finer[2 * x + 1, 2 * y] + finer[2 * x + 1, 2 * y + 1]
            level[x, y] = 0.25 * (left + right)
            levels.append(level)
        return levels

    def _define_squares(self, scale: int, padded: hl.Func) -> hl.Func:
        """Deal one scale's share of the loss out over a grid of accumulators."""
        width, height = self._size(scale)
        tiles = hl.RDom([(0, (width + LANES - 1) // LANES), (0, (height + BANDS - 1) // BANDS)], f"tiles_{scale}")
        error = padded[tiles.x * LANES + lane, tiles.y * BANDS + band]
        squares = hl.Func(f"squares_{scale}")
        squares[lane, band] = 0.0
        squares[lane, band] += error * error * (1.0 / self._pixels(scale))
        return squares

    def _define_gradient(self, padded: dict[int, hl.Func]) -> list[hl.Func]:
        """Define the gradient, from the coarsest scale down. Return the stages that need a schedule."""
        stages: list[hl.Func] = []
        for scale in reversed(range(self.scales)):
            slope = hl.f32(0)
            if scale in padded:
                slope += padded[scale][x, y] * (2.0 / self._pixels(scale))
            if stages:
                slope += 0.25 * stages[-1][x // 2, y // 2]
            stage = self.gradient if scale == 0 and not self.smoothing else hl.Func(f"gradient_{scale}")
            stage[x, y] = slope
            stages.append(stage)

        if self.smoothing:
            # A symmetric blur with zero padding is its own adjoint.
            self._define_blur(stages[-1], self.gradient, "padded_gradient")
        return stages
