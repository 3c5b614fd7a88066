"""Separable filters, and schedules for them, that several example pipelines share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import halide as hl

x, y = hl.Var("x"), hl.Var("y")
strip, row = hl.Var("strip"), hl.Var("row")

BINOMIAL_TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


def gaussian_taps(sigma: float) -> list[float]:
    """Sample a Gaussian out to three sigmas, and scale the samples to sum to one."""
    radius = math.ceil(3 * sigma)
    weights = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    total = sum(weights)
    return [weight / total for weight in weights]


def filter_axis(
    source: hl.Func, axis: int, taps: Sequence[float], name: str, *, axes: Sequence[hl.Var], step: int = 1
) -> hl.Func:
    """Apply symmetric taps along one axis, keeping every `step`-th sample."""
    result = hl.Func(name)
    result[list(axes)] = _weighted_sum(source, axes, axis, taps, step)
    return result


def _weighted_sum(source: hl.Func, axes: Sequence[hl.Var], axis: int, taps: Sequence[float], step: int) -> hl.Expr:
    def sample(tap: int) -> hl.Expr:
        position = list(axes)
        position[axis] = step * axes[axis] + (tap - (len(taps) - 1) // 2)
        return source[position]

    # Mirrored samples share a weight, which halves the multiplications.
    half = len(taps) // 2
    terms = [(sample(tap) + sample(len(taps) - 1 - tap)) * hl.f32(taps[tap]) for tap in range(half)]
    if len(taps) % 2:
        terms.append(sample(half) * hl.f32(taps[half]))
    return reduce(add, terms)


@dataclass(frozen=True)
class SeparableFilter:
    """The two passes of a filter. The vertical one is first, so that decimation skips whole rows."""

    source: hl.Func
    vertical: hl.Func
    result: hl.Func

    def schedule_on_cpu(self, vector_size: int) -> None:
        """Run strips in parallel, filtering each row horizontally while it is still in the cache."""
        self.result.compute_root().split(y, strip, row, 16, hl.TailStrategy.GuardWithIf)
        self.result.parallel(strip).vectorize(x, vector_size, hl.TailStrategy.GuardWithIf)
        self.vertical.compute_at(self.result, row).hoist_storage(hl.LoopLevel(self.result, strip))
        self.vertical.vectorize(x, vector_size)

    def schedule_on_gpu(self) -> None:
        """Run both passes in one kernel, with the vertical pass in shared memory."""
        block_x, block_y, thread_x, thread_y, column = hl.vars("block_x block_y thread_x thread_y column")
        guard = hl.TailStrategy.GuardWithIf
        self.result.compute_root().tile(x, y, block_x, block_y, x, y, 96, 16, guard)
        self.result.tile(x, y, column, row, thread_x, thread_y, 32, 4)
        self.result.reorder(column, row, thread_x, thread_y)
        self.result.gpu_blocks(block_x, block_y).gpu_threads(thread_x, thread_y)

        # A thread takes four adjacent rows, whose windows overlap, so that it can reuse its loads.
        self.vertical.compute_at(self.result, block_x).split(x, column, thread_x, 32, guard)
        self.vertical.split(y, thread_y, row, 4, hl.TailStrategy.RoundUp)
        self.vertical.reorder(row, column, thread_x, thread_y).unroll(row).gpu_threads(thread_x, thread_y)


def separable_filter(
    source: hl.Func, result: hl.Func, taps: Sequence[float], *, step: int = 1, axes: Sequence[hl.Var] = (x, y)
) -> SeparableFilter:
    """Define `result` as `source` filtered along x and y, keeping every `step`-th sample of both."""
    # Halide makes a repeated name unique with a suffix such as "$1".
    name = result.name().partition("$")[0]
    vertical = filter_axis(source, 1, taps, f"{name}_vertical", axes=axes, step=step)
    result[list(axes)] = _weighted_sum(vertical, axes, 0, taps, step)
    return SeparableFilter(source, vertical, result)


def clamp_edges(source: hl.Func, width: hl.Expr, height: hl.Expr, name: str) -> hl.Func:
    """Extend an image that starts at (0, 0) by repeating its edges."""
    result = hl.Func(name)
    result[x, y] = source[hl.clamp(hl.likely(x), 0, width - 1), hl.clamp(hl.likely(y), 0, height - 1)]
    return result


def pad_with_zeros(source: hl.Func, width: hl.Expr, height: hl.Expr, name: str) -> hl.Func:
    """Extend an image that starts at (0, 0) with zeros."""
    result = hl.Func(name)
    nearest = source[hl.clamp(hl.likely(x), 0, width - 1), hl.clamp(hl.likely(y), 0, height - 1)]
    # One select for each axis lets Halide split the rows and the columns into border and interior.
    within_row = hl.select((x < 0) | (x >= width), 0.0, hl.likely(nearest))
    result[x, y] = hl.select((y < 0) | (y >= height), 0.0, hl.likely(within_row))
    return result
