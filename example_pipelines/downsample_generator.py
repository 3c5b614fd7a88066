"""Downsampling by two, through a Lanczos low-pass filter."""

import math

import halide as hl
from filters import clamp_edges, separable_filter

WIDTH, HEIGHT = 2400, 1600
LOBES = 3


def lanczos_taps() -> list[float]:
    """Weigh the input pixels around an output pixel, whose centre lies midway between two of them."""
    angles = [math.pi * (tap + 0.5) / 2 for tap in range(-2 * LOBES, 2 * LOBES)]
    weights = [math.sin(angle) * math.sin(angle / LOBES) / angle**2 for angle in angles]
    total = sum(weights)
    return [weight / total for weight in weights]


@hl.generator(name="downsample")
class Downsample(hl.Generator):
    """Halve an image's width and height, rounding up, with a 12-tap Lanczos filter."""

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    image = hl.InputBuffer(hl.Float(32), 2)
    downsampled = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        clamped = clamp_edges(self.image, self.image.width(), self.image.height(), "clamped")
        low_pass = separable_filter(clamped, self.downsampled, lanczos_taps(), step=2)

        self.image.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])
        self.downsampled.set_estimates([(0, self.scale * WIDTH // 2), (0, self.scale * HEIGHT // 2)])

        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            low_pass.schedule_on_gpu()
        else:
            low_pass.schedule_on_cpu(2 * self.natural_vector_size(hl.Float(32)))
