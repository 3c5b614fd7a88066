"""Outputs that are made from the same input share a kernel, as a pooling's values and indices do.

That saves a launch, and the second finds the input in its SM's cache.
"""

import functools
import itertools
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, Node
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch, within
from pytest_halide_tune.search.space.estimate import Estimate


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    tree, roots = estimate.tree, estimate.placement.roots
    for leader in itertools.takewhile(lambda other: other is not node, tree.consumers_first):
        pair, nest = {leader.name, node.name}, leader.nests[0]
        if leader.args != node.args or nest.compute_with or leader.fast_path or not nest.of_kind(BLOCK):
            continue
        shares_an_input = any(other.is_input and pair <= roots[other.name] for other in tree.nodes)
        if shares_an_input and _is_plain_output(estimate, leader) and _is_plain_output(estimate, node):
            return [KernelSketch(f"sibling of {leader.name}", functools.partial(_kernel, leader, node))]
    return []


def _kernel(leader: Node, node: Node) -> tuple[Node, ...]:
    nest = leader.nests[0]
    level = Level(leader.name, nest.of_kind(BLOCK)[0], 0)
    return (replace(node, nests=(replace(nest, work=node.nests[0].work, compute_with=level),), fast_path=None),)


def _is_plain_output(estimate: Estimate, node: Node) -> bool:
    """Halide takes far too large a region for a Func that is within shared loops."""
    is_a_host = any(other.compute for other in within(estimate, node))
    return node.is_output and not (node.nests[1:] or node.is_kept or is_a_host or estimate.tree.uses[node.name])
