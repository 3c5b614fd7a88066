"""Which of a stage's loops are a block's threads, and in what order blocks go through the grid."""

import itertools
from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import BLOCK, SERIAL, THREAD, UNROLLED, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        spans, threads = estimate.spans(node.name, stage), nest.of_kind(THREAD)
        for kind in (THREAD, BLOCK):
            for place, (inner, outer) in enumerate(itertools.pairwise(nest.of_kind(kind))):
                yield f"swap {kind} {place}", 0.4, loops.move(nest, outer, nest.names.index(inner))
        if not threads:
            return
        inside = nest.names.index(threads[0])
        if threads[1:]:
            fewer = loops.move(loops.mark(nest, threads[-1], SERIAL), threads[-1], inside)
            yield "a loop in place of the outer threads", 0.5, fewer
        for name in nest.names[:inside] if not threads[2:] else ():
            if name in nest.of_kind(SERIAL, UNROLLED) and spans[name].is_fixed and not spans[name].is_reduction:
                more = loops.move(loops.mark(nest, name, THREAD), name, nest.names.index(threads[-1]))
                yield f"threads along {spans[name].variables[0]}", 0.5, more

    return in_all_stages(node, offers, is_outer=True)
