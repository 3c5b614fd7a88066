"""The last steps of a large sum, which several example pipelines share.

A float32 accumulator that takes millions of terms loses several digits. These pipelines deal their terms
out over a grid of accumulators and then add up the grid, so no schedule can make a long chain of additions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import halide as hl

LANES, BANDS = 256, 256

lane, band = hl.Var("lane"), hl.Var("band")


@dataclass(frozen=True)
class GridSum:
    """The stages that add up grids of partial sums. Each grid is a Func of (lane, band) with one update."""

    grids: Sequence[hl.Func]
    lane_sums: hl.Func
    bands: hl.RDom
    grand_sum: hl.Func
    result: hl.Func

    def schedule_on_cpu(self, vector_size: int) -> None:
        """Fill the grids in parallel; what is left is too small to be worth more threads."""
        task = hl.Var("task")
        for grid in self.grids:
            staged = grid.in_()
            staged.compute_root().split(band, task, band, 16).parallel(task).vectorize(lane, vector_size)
            grid.compute_at(staged, task).vectorize(lane, vector_size)
            # With the reduction outermost, a task reads memory in long runs.
            grid.update().reorder(lane, band, *grid.rvars(0)).vectorize(lane, vector_size)
        self.lane_sums.compute_root().vectorize(lane, vector_size)
        self.lane_sums.update().reorder(lane, self.bands.x).vectorize(lane, vector_size)
        self.grand_sum.compute_root()

    def schedule_on_gpu(self) -> None:
        """Give each accumulator a thread, then narrow 65,536 values to 256, 16 and one."""
        block, thread, group = hl.vars("block thread group")
        outer, inner = hl.RVar("outer"), hl.RVar("inner")
        for grid in self.grids:
            # The wrapper keeps the accumulator in a register, and saves a kernel that would only zero it.
            staged = grid.in_()
            staged.compute_root().gpu_blocks(band).gpu_threads(lane)
            grid.compute_at(staged, lane)

        band_groups = self.lane_sums.update().split(self.bands.x, outer, inner, BANDS // 8).rfactor(outer, group)
        staged = self.lane_sums.in_()
        staged.compute_root().gpu_tile(lane, block, thread, 32)
        self.lane_sums.compute_at(staged, thread)
        band_groups.compute_at(staged, block).gpu_threads(lane, group)
        band_groups.update().reorder(inner, lane, group).gpu_threads(lane, group)

        (lanes,) = self.grand_sum.rvars(0)
        lane_groups = self.grand_sum.update().split(lanes, outer, inner, 16).rfactor(inner, group)
        self.result.gpu_single_thread()
        lane_groups.compute_root().gpu_tile(group, block, thread, 16)
        lane_groups.update().reorder(outer, group).gpu_tile(group, block, thread, 16)


def sum_grids(grids: Sequence[hl.Func], result: hl.Func) -> GridSum:
    """Define the scalar `result` as the sum of every cell of every grid."""
    bands = hl.RDom([(0, BANDS)], "bands")
    lane_sums = hl.Func("lane_sums")
    lane_sums[lane] = 0.0
    lane_sums[lane] += reduce(add, [grid[lane, bands.x] for grid in grids])

    lanes = hl.RDom([(0, LANES)], "lanes")
    grand_sum = hl.Func("grand_sum")
    grand_sum[()] = 0.0
    grand_sum[()] += lane_sums[lanes.x]

    result[()] = grand_sum[()]
    return GridSum(grids, lane_sums, bands, grand_sum, result)
