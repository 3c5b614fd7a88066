"""One module for each kind of change. Each has `options`, which lists what it could do to one Func."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.mutators import (
    atomics,
    compute_location,
    fast_path,
    fusion,
    kernel_family,
    parallelism,
    partitioning,
    prefetching,
    register_limit,
    reorder,
    rfactor,
    small_levels,
    split_factors,
    staging,
    storage,
    tail_strategy,
    thread_mapping,
    tiling,
    unrolling,
    vector_axis,
    vector_width,
)
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space.estimate import Estimate

_OF_ANY_FUNC = (compute_location, staging, unrolling, vector_axis)
_OF_A_STORED_FUNC = (
    split_factors,
    fusion,
    reorder,
    parallelism,
    partitioning,
    prefetching,
    rfactor,
    storage,
    tail_strategy,
    tiling,
    vector_width,
    kernel_family,
    small_levels,
    thread_mapping,
    atomics,
    register_limit,
    fast_path,
)


def mutations_of(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    # Halide accepts few layouts of what lanes share.
    is_fixed = node.is_kept or estimate.placement.is_in_a_warp(node)
    if not is_fixed and (node.is_output or estimate.tree.uses[node.name]):
        for mutation in (*_OF_ANY_FUNC, *(_OF_A_STORED_FUNC if node.compute else ())):
            yield from mutation.options(estimate, node)
