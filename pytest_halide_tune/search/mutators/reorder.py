"""Moves one loop of a stage further in or out."""

from collections.abc import Iterator

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.schedule.tree import BLOCK, LANE, PARALLEL, THREAD, VECTORIZED, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, changing
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    for stage, nest in enumerate(node.nests):
        spans = estimate.spans(node.name, stage)
        on_gpu = [index for index, loop in enumerate(nest.loops) if loop.kind in (THREAD, LANE, BLOCK)]
        movable = range(loops.innermost_after(nest, VECTORIZED), on_gpu[0] if on_gpu else len(nest.loops))
        orders: dict[tuple[str, ...], tuple[str, Nest]] = {}
        for source in (index for index in movable if spans[nest.names[index]].extent > 1):
            for target in sorted(set(movable) - {source}, key=lambda index: abs(index - source)):
                changed = loops.move(nest, nest.names[source], target)
                if _is_sensible(changed, nest, spans):
                    orders.setdefault(_order(changed, spans), (f"{nest.names[source]} to {target}", changed))
        orders.pop(_order(nest, spans), None)
        # An update's order decides what stays in registers.
        prior = (4 if nest.work.reduction else 1.5) / max(2, len(orders))
        for label, changed in orders.values():
            yield Mutation(f"reorder {stage} {label}", prior, changing(node, {stage: changed}), True, (stage,))


def _order(nest: Nest, spans: dict[str, loops.Span]) -> tuple[str, ...]:
    return tuple(name for name in nest.names if spans[name].extent > 1)


def _is_sensible(changed: Nest, nest: Nest, spans: dict[str, loops.Span]) -> bool:
    """The parts of a variable keep their order, as do those of a scan or an argmin, and tasks don't go inwards."""

    def among(nest: Nest, names: set[str]) -> list[str]:
        return [name for name in nest.names if name in names]

    groups = [{name for name in spans if variable in spans[name].variables} for variable in nest.work.variables]
    groups += [] if nest.work.order is Order.ANY else [{name for name, span in spans.items() if span.is_reduction}]
    tasks_stay = all(changed.names.index(name) >= nest.names.index(name) for name in nest.of_kind(PARALLEL))
    return tasks_stay and all(among(changed, names) == among(nest, names) for names in groups)
