"""Cuts a long loop into tiles, so that what one tile needs stays in a cache."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import BLOCK, GUARD, LANE, PARALLEL, ROOT, SERIAL, THREAD, Nest, Node, Split
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate

_SMALLEST = 4


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        spans = estimate.spans(node.name, stage)
        concurrent = [index for index, loop in enumerate(nest.loops) if loop.kind in (PARALLEL, THREAD, LANE, BLOCK)]
        edge = concurrent[0] if concurrent else len(nest.loops)
        for position, loop in enumerate(nest.loops[: max(edge - 1, 0)]):
            span = spans[loop.name]
            for parts, prior in ((2, 0.4), (4, 0.6), (12, 0.5)):
                size = 1 << max(0, round(math.log2(span.extent / parts)))
                if loop.kind == SERIAL and not span.is_reduction and size >= _SMALLEST:
                    yield f"cut {span.variables[0]} in {parts}", prior, _cut(nest, position, size, edge)

    return in_all_stages(node, offers, is_outer=True) if node.compute == ROOT else iter(())


def _cut(nest: Nest, position: int, size: int, edge: int) -> Nest:
    """The inner part keeps the name, so that what is computed there stays."""
    loop = nest.loops[position]
    outer = loops.fresh(nest, loop.name, "o")
    splits = (*nest.splits, Split("split", loop.name, outer, loop.name, size, GUARD))
    return replace(nest, splits=splits, loops=(*nest.loops[:edge], replace(loop, name=outer), *nest.loops[edge:]))
