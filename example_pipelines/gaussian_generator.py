"""A separable Gaussian blur."""

import halide as hl
from filters import clamp_edges, gaussian_taps, separable_filter

WIDTH, HEIGHT = 2400, 1600


@hl.alias(
    gaussian_sigma_0_5={"sigma": 0.5},
    gaussian_sigma_2={"sigma": 2.0},
    gaussian_sigma_5={"sigma": 5.0},
)
@hl.generator(name="gaussian")
class Gaussian(hl.Generator):
    """Blur an image with a Gaussian cut off at three sigmas, repeating the image's edges."""

    sigma = hl.GeneratorParam(1.0)

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    image = hl.InputBuffer(hl.Float(32), 2)
    blurred = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        if self.sigma <= 0:
            raise ValueError(f"sigma must be positive, but is {self.sigma}")

        clamped = clamp_edges(self.image, self.image.width(), self.image.height(), "clamped")
        blur = separable_filter(clamped, self.blurred, gaussian_taps(self.sigma))

        self.image.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])
        self.blurred.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])

        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            blur.schedule_on_gpu()
        else:
            blur.schedule_on_cpu(2 * self.natural_vector_size(hl.Float(32)))
