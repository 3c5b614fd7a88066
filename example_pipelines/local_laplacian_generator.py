"""Edge-aware detail enhancement with a local Laplacian filter."""

import halide as hl
from filters import SeparableFilter, clamp_edges, row, separable_filter, strip, x, y

WIDTH, HEIGHT = 1536, 1024
ANCHORS = 8
REDUCE_TAPS = (1 / 8, 3 / 8, 3 / 8, 1 / 8)

anchor = hl.Var("anchor")


def expand(coarse: hl.Func, *rest: hl.Expr) -> hl.Expr:
    """Interpolate a pyramid level bilinearly at pixel (x, y) of the next finer one."""
    left, top = (x - 1) // 2, (y - 1) // 2
    across, down = 0.75 - 0.5 * hl.f32(x % 2), 0.75 - 0.5 * hl.f32(y % 2)
    upper = hl.lerp(coarse[[left, top, *rest]], coarse[[left + 1, top, *rest]], across)
    lower = hl.lerp(coarse[[left, top + 1, *rest]], coarse[[left + 1, top + 1, *rest]], across)
    return hl.lerp(upper, lower, down)


@hl.generator(name="local_laplacian")
class LocalLaplacian(hl.Generator):
    """Amplify contrasts smaller than `threshold` by `boost`, in an image with values in [0, 1].

    The change to the image is worked out for a few anchor intensities. Each Laplacian coefficient then
    interpolates between the two anchors around the local brightness, which keeps the result continuous.
    """

    levels = hl.GeneratorParam(4)

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    image = hl.InputBuffer(hl.Float(32), 2)
    boost = hl.InputScalar(hl.Float(32))
    threshold = hl.InputScalar(hl.Float(32))
    enhanced = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        if self.levels < 2:
            raise ValueError(f"levels must be at least 2, but is {self.levels}")

        clamped = clamp_edges(self.image, self.image.width(), self.image.height(), "clamped")
        contrast = clamped[x, y] - hl.f32(anchor) / (ANCHORS - 1)
        falloff = hl.max(1.0 - contrast * contrast * (1.0 / (self.threshold * self.threshold)), 0.0)
        detail = hl.Func("detail_0")
        detail[x, y, anchor] = contrast * falloff * falloff

        guides, details = [clamped], [detail]
        guide_filters, detail_filters = [], []
        for level in range(1, self.levels):
            guide, detail = hl.Func(f"guide_{level}"), hl.Func(f"detail_{level}")
            guide_filters.append(separable_filter(guides[-1], guide, REDUCE_TAPS, step=2))
            detail_filters.append(separable_filter(details[-1], detail, REDUCE_TAPS, step=2, axes=(x, y, anchor)))
            guides.append(guide)
            details.append(detail)

        changes: list[hl.Func] = []
        for level in reversed(range(self.levels - 1)):
            position = hl.clamp(guides[level][x, y], 0.0, 1.0) * (ANCHORS - 1)
            below = hl.clamp(hl.i32(position), 0, ANCHORS - 2)
            lower, upper = (details[level][x, y, k] - expand(details[level + 1], k) for k in (below, below + 1))
            coefficient = hl.lerp(lower, upper, position - hl.f32(below))
            # The coarsest level is left out, so that the overall brightness stays as it was.
            change = hl.Func(f"change_{level}")
            change[x, y] = coefficient + expand(changes[-1]) if changes else coefficient
            changes.append(change)
        self.enhanced[x, y] = clamped[x, y] + self.boost * changes[-1][x, y]

        self.image.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])
        self.boost.set_estimate(1.5)
        self.threshold.set_estimate(0.3)
        self.enhanced.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])

        if self.using_autoscheduler():
            return
        # Everything at full resolution stays inline: it is cheaper to recompute than to store.
        stored = [*changes[:-1], self.enhanced]
        if self.target().has_gpu_feature():
            self._schedule_on_gpu(guide_filters, detail_filters, stored)
        else:
            self._schedule_on_cpu(guide_filters, detail_filters, stored)

    def _schedule_on_cpu(
        self, guides: list[SeparableFilter], details: list[SeparableFilter], stored: list[hl.Func]
    ) -> None:
        vector_size = self.natural_vector_size(hl.Float(32))
        for reduction in guides + details:
            reduction.schedule_on_cpu(vector_size)
        for reduction in details:
            # All the anchors of a row read the same few rows of the image.
            reduction.result.reorder(x, anchor, row, strip)
        for stage in stored:
            stage.compute_root().parallel(y, 16, hl.TailStrategy.GuardWithIf).vectorize(x, vector_size)

    def _schedule_on_gpu(
        self, guides: list[SeparableFilter], details: list[SeparableFilter], stored: list[hl.Func]
    ) -> None:
        for reduction in guides + details:
            reduction.schedule_on_gpu()
        for reduction in details:
            reduction.result.gpu_blocks(anchor)
        for stage in stored:
            stage.compute_root().gpu_tile(x, y, *hl.vars("thread_x thread_y"), 32, 8, hl.TailStrategy.GuardWithIf)
