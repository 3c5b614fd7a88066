"""What a split does where its factor does not divide the extent."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import GUARD, OUTERMOST, ROUND_UP, SHIFT, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    region = estimate.region(node.name)

    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        for tail in (GUARD, SHIFT, ROUND_UP):
            changed = nest
            for index, split in enumerate(nest.splits):
                whole = loops.span_before(nest, index, region) if split.kind == "split" else None
                if whole and not whole.is_reduction and split.old != OUTERMOST and _allows(node, stage, tail, whole):
                    changed = loops.with_split(changed, index, replace(split, tail=tail))
            if changed != nest:
                yield f"tails {tail}", 0.5, changed

    return in_all_stages(node, offers, is_outer=True)


def _allows(node: Node, stage: int, tail: str, whole: loops.Span) -> bool:
    if tail == ROUND_UP:
        return not (node.is_output or whole.is_fixed)
    return tail == GUARD or not stage
