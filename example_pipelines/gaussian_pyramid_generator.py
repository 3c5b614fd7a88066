"""A Gaussian pyramid, with one output for each level."""

import math

import halide as hl
from filters import BINOMIAL_TAPS, clamp_edges, separable_filter, x, y

WIDTH, HEIGHT = 2400, 1600


@hl.generator(name="gaussian_pyramid")
class GaussianPyramid(hl.Generator):
    """Blur and halve an image `levels` times, into the outputs `level_1`, `level_2` and so on.

    Sizes round up, and each level repeats its own edges.
    """

    levels = hl.GeneratorParam(4)

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    image = hl.InputBuffer(hl.Float(32), 2)

    def configure(self) -> None:
        if self.levels < 1:
            raise ValueError(f"levels must be at least 1, but is {self.levels}")
        for level in range(1, self.levels + 1):
            self.add_output(f"level_{level}", hl.OutputBuffer(hl.Float(32), 2))

    def generate(self) -> None:
        self.image.set_estimates([(0, self.scale * WIDTH), (0, self.scale * HEIGHT)])

        reductions = []
        finer, width, height = self.image, self.image.width(), self.image.height()
        for level in range(1, self.levels + 1):
            output = getattr(self, f"level_{level}")
            clamped = clamp_edges(finer, width, height, f"clamped_{level - 1}")
            # Anderson2021 rejects an output that feeds another stage, so autoschedulers get a copy to make.
            reduced = hl.Func(f"reduced_{level}") if self.using_autoscheduler() else output
            reductions.append(separable_filter(clamped, reduced, BINOMIAL_TAPS, step=2))
            if reduced is not output:
                output[x, y] = reduced[x, y]
            output.set_estimates(
                [(0, math.ceil(self.scale * WIDTH / 2**level)), (0, math.ceil(self.scale * HEIGHT / 2**level))]
            )
            finer, width, height = reduced, (width + 1) // 2, (height + 1) // 2

        if self.using_autoscheduler():
            return
        for reduction in reductions:
            if self.target().has_gpu_feature():
                reduction.schedule_on_gpu()
            else:
                reduction.schedule_on_cpu(2 * self.natural_vector_size(hl.Float(32)))
