"""Which buffers a specialization for whole vectors should test."""

from pytest_halide_tune.schedule.tree import FastPath, Node
from pytest_halide_tune.search.space.estimate import Estimate


def for_rows_of(estimate: Estimate, root: Node, lanes: int) -> FastPath | None:
    """Those that the root Func touches or is sized by, less any whose rows would keep the workload off the path."""
    funcs = tuple(
        node.name
        for node in estimate.tree.nodes
        if node.is_output or (node.is_input and root.name in estimate.placement.roots[node.name])
        if node.args and node.args[0].extent and not node.args[0].extent % lanes
    )
    return FastPath(lanes, funcs) if funcs else None
