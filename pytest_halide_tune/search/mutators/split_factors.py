"""Another size for a tile, a task, a block or an unrolled group."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import OUTERMOST, SERIAL, UNROLLED, VECTORIZED, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate

# Each is a ratio, and its prior.
_OF_A_TILE = {2: 1.5, 4: 1.2, 8: 0.4, 0.5: 0.8, 0.25: 0.3}
_OF_AN_UNROLLED_GROUP = {2: 1.2, 0.5: 0.8}


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    region = estimate.region(node.name)

    def offers(_: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        for index, split in enumerate(nest.splits):
            if split.kind != "split" or split.old == OUTERMOST:
                continue
            inner, whole = loops.inner_loop(nest, index), loops.span_before(nest, index, region)
            if inner and inner.kind == VECTORIZED:
                continue
            is_unrolled = inner is not None and inner.kind == UNROLLED
            ratios = _OF_AN_UNROLLED_GROUP if is_unrolled else _OF_A_TILE
            sizes = {f"times {ratio}": (int(split.factor * ratio), prior) for ratio, prior in ratios.items()}
            if is_unrolled or (inner is None and split.factor <= 8):
                sizes |= {f"plus {step}": (split.factor + step, 0.6) for step in (-1, 1, 2)}
            what = "unrolled" if is_unrolled else "tile"
            for label, (factor, prior) in sizes.items():
                if factor >= 1 and (factor < split.factor or whole.is_fixed or factor <= whole.extent):
                    yield f"{what} {whole.variables[0]} {label}", prior, loops.resized(nest, index, factor)
            if merged := loops.unsplit(nest, index) if inner and inner.kind in (SERIAL, UNROLLED) else None:
                yield f"{what} {whole.variables[0]} undone", 0.5, merged

    return in_all_stages(node, offers, is_outer=True)
