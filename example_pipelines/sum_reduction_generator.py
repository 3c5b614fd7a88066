"""The sum of a long vector, from a start index on."""

import halide as hl
from reductions import BANDS, LANES, band, lane, sum_grids

LENGTH = 4_000_000
START = 1000


@hl.generator(name="sum_reduction")
class SumReduction(hl.Generator):
    """Add up `values[start:]`. A start beyond the end gives zero."""

    # Multiplies the estimated size. large.py has presets that use it.
    scale = hl.GeneratorParam(1)

    values = hl.InputBuffer(hl.Float(32), 1)
    start = hl.InputScalar(hl.Int(32))
    total = hl.OutputScalar(hl.Float(32))

    def generate(self) -> None:
        self.add_requirement(self.start >= 0, "start must not be negative, but is", self.start)

        length = self.values.dim(0).extent()
        grid_size = LANES * BANDS
        passes = hl.RDom([(0, hl.max(length - self.start + grid_size - 1, 0) // grid_size)], "passes")
        index = self.start + passes.x * grid_size + band * LANES + lane
        value = self.values[hl.clamp(hl.likely(index), 0, length - 1)]

        partial_sums = hl.Func("partial_sums")
        partial_sums[lane, band] = 0.0
        partial_sums[lane, band] += hl.select(index < length, hl.likely(value), 0.0)
        reduction = sum_grids([partial_sums], self.total)

        self.values.set_estimates([(0, self.scale * LENGTH)])
        self.start.set_estimate(START)

        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            reduction.schedule_on_gpu()
        else:
            reduction.schedule_on_cpu(self.natural_vector_size(hl.Float(32)))
