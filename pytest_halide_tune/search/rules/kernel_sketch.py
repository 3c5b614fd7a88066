"""What a family of root stages offers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.space.estimate import Estimate


@dataclass(frozen=True)
class KernelSketch:
    # The family and its parameters.
    kind: str
    # Gives the Funcs that it schedules.
    nodes: Callable[[], tuple[Node, ...]]


def within(estimate: Estimate, root: Node) -> Iterator[Node]:
    """The Funcs that only this kernel computes or reads, consumers first."""
    roots = estimate.placement.roots
    return (node for node in estimate.tree.consumers_first if roots[node.name] == {root.name} and node is not root)
