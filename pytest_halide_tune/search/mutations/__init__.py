"""One module for each kind of change. Each has `options`, which lists what it could do to one Func."""

from collections.abc import Iterator

from pytest_halide_tune.pipeline.tree import Node
from pytest_halide_tune.search.mutations import (
    factors,
    fusion,
    ordering,
    parallelism,
    partitioning,
    placing,
    prefetching,
    reductions,
    staging,
    storage,
    tails,
    tiling,
    unrolling,
    vectors,
)
from pytest_halide_tune.search.mutations.option import Option
from pytest_halide_tune.search.space.estimate import Estimate

_OF_ANY_FUNC = (placing, staging, unrolling)
_OF_A_STORED_FUNC = (
    factors,
    fusion,
    ordering,
    parallelism,
    partitioning,
    prefetching,
    reductions,
    storage,
    tails,
    tiling,
    vectors,
)


def options_for(estimate: Estimate, node: Node) -> Iterator[Option]:
    if not node.is_kept and (node.is_output or estimate.tree.uses[node.name]):
        for mutation in (*_OF_ANY_FUNC, *(_OF_A_STORED_FUNC if node.compute else ())):
            yield from mutation.options(estimate, node)
