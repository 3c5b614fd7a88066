"""A Func with updates is computed in pieces within a copy of itself, unless it is in such a piece already.

Its accumulators then stay in a cache or in registers, and its stages share one parallel loop or kernel.
"""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, Node
from pytest_halide_tune.search.rules import histograms
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.wrappers import copy_for

_LEAST_VALUES = 4096


def copy_of(sketch: Sketch, node: Node, level: Level | None) -> Node | None:
    """The copy that is to stand at the level in its place."""
    if (
        level != ROOT
        or node.is_output
        or not node.args
        or not node.nests[1:]
        or any(sketch.tree.wrappers_of(node.name))
    ):
        return None
    if sketch.machine.gpu:
        is_counted = histograms.is_atomic(sketch, node) or histograms.is_private(sketch, node)
        is_wanted = not node.needs_storage or (node.factored and not node.swept) or is_counted
    else:
        is_wanted = not node.needs_storage and sketch.volume(node) >= _LEAST_VALUES
    consumers = dict.fromkeys(use.consumer for use in sketch.tree.uses[node.name])
    return copy_for(node, *consumers) if is_wanted else None
