"""What a mutation offers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_halide_tune.schedule.tree import Nest, Node


@dataclass(frozen=True)
class Mutation:
    # What it does, without the Func's name: the same for every Func that it could be done to at once.
    kind: str
    # How often such a change pays, against 1 for a usual one.
    prior: float
    # Gives the changed Func, and any new ones.
    edit: Callable[[], tuple[Node, ...]]
    # It bears on everything that is computed within the Func too.
    is_outer: bool = False
    # The stages that it changes. Empty for the whole Func.
    stages: tuple[int, ...] = ()


def changing(node: Node, nests: Mapping[int, Nest]) -> Callable[[], tuple[Node, ...]]:
    return lambda: (replace(node, nests=tuple(nests.get(stage, nest) for stage, nest in enumerate(node.nests))),)


def becoming(*nodes: Node) -> Callable[[], tuple[Node, ...]]:
    return lambda: nodes


def in_all_stages(
    node: Node, offers: Callable[[int, Nest], Iterator[tuple[str, float, Nest]]], *, is_outer: bool = False
) -> Iterator[Mutation]:
    """Stages that offer the same kind of change take it together."""
    by_kind: dict[str, tuple[float, dict[int, Nest]]] = {}
    for stage, nest in enumerate(node.nests):
        for kind, prior, changed in offers(stage, nest):
            by_kind.setdefault(kind, (prior, {}))[1].setdefault(stage, changed)
    return (
        Mutation(kind, prior, changing(node, nests), is_outer, tuple(nests)) for kind, (prior, nests) in by_kind.items()
    )
