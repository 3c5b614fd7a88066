"""Halide lets a Func reuse a wider one's shared memory, and rounds its size *down* to that one's values."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from pytest_halide_tune.schedule.tree import BLOCK, REGISTER, Node, Tree
from pytest_halide_tune.search.space.placement import Placement


def padded(tree: Tree) -> Tree:
    """Each row in a block's memory is a whole number of the kernel's widest values, so nothing is rounded off."""
    placement, kernels = Placement(tree), defaultdict[str, list[Node]](list)
    for node in (node for node in tree.nodes if node.compute and node.memory != REGISTER):
        path = placement.paths[node.name]
        if placement.gpu_depth(node.name, path[-1]) == BLOCK:
            kernels[next(level.func for level in path if placement.kind(level) == BLOCK)].append(node)
    return tree.with_nodes(
        _aligned(node, max(max(_widths(other)) for other in nodes) // min(_widths(node)))
        for nodes in kernels.values()
        for node in nodes
        if node.storage and not node.is_kept
    )


def _widths(node: Node) -> list[int]:
    """In bits, for each element of a Tuple."""
    return [max(int(re.sub(r"\D", "", name) or 0), 8) for name in node.types]


def _aligned(node: Node, multiple: int) -> Node:
    first, *others = node.storage
    alignment = math.ceil(int(first.alignment or 1) / multiple) * multiple
    return replace(node, storage=(replace(first, alignment=str(alignment)), *others)) if multiple > 1 else node
