"""Wider or narrower vectors, or vectors where there were none."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import GUARD, SHIFT, VECTORIZED, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate

_RATIOS = {2: 4.0, 4: 1.5, 0.5: 1.0, 1.5: 0.4}


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    region, is_gpu = estimate.region(node.name), estimate.machine.gpu
    natural = 4 if is_gpu else estimate.machine.lanes(node)

    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        for index, split in enumerate(nest.splits):
            if split.kind == "split" and (inner := loops.inner_loop(nest, index)) and inner.kind == VECTORIZED:
                for ratio, prior in _RATIOS.items():
                    lanes = int(split.factor * ratio)
                    if 2 <= lanes <= 8 * natural and (ratio != 1.5 or lanes % natural == 0):
                        is_towards_natural = (ratio > 1) == (split.factor < natural)
                        weight = prior * (2 if is_towards_natural and split.factor != natural else 1)
                        yield f"vectors times {ratio}", weight, loops.resized(nest, index, lanes)
                if merged := loops.unsplit(nest, index):
                    yield "vectors undone", 0.1, merged
        if not nest.of_kind(VECTORIZED):
            spans = estimate.spans(node.name, stage)
            for position, dimension in enumerate(node.storage):
                own = [name for name in nest.names if spans[name].variables == (dimension.name,)]
                for lanes in (4, 8) if is_gpu else (natural,):
                    if own and dimension.name in nest.work.pure and region[dimension.name] >= lanes:
                        changed = loops.with_inner(
                            nest,
                            own[0],
                            lanes,
                            GUARD if stage or (node.is_output and not is_gpu) else SHIFT,
                            VECTORIZED,
                        )
                        yield f"vectors of {lanes} along {position}", 0.3 if position else 3, changed

    return in_all_stages(node, offers)
