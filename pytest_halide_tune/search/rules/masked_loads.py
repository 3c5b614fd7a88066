"""A load under a mask, as at a pooling window's edge, is inline. Vectors go along a variable that no mask depends on.

Halide gives each lane of a masked load a branch of its own, unless the lanes are next to each other in memory.
"""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.producers import Producer, feeds
from pytest_halide_tune.search.rules.sketch import Sketch


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    return [None] if node.is_masked_load and None in levels else levels


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    tree = sketch.tree
    if sketch.machine.gpu or structure.work.reduction or not any(node.is_masked_load for node in tree.nodes):
        return
    loads = [feed for feed in feeds(tree, structure.node, len(tree.nodes)) if feed.node.is_masked_load]
    masking = {name for feed in loads for own in feed.node.nests[-1].work.masked_by for name in feed.moved_by[own]}
    if structure.across not in masking or all(_is_dense(feed, structure.across) for feed in loads):
        return
    lanes = sketch.machine.lanes(loads[0].node)
    if free := [name for name in structure.order if name not in masking and structure.region[name] >= lanes]:
        structure.across, structure.lanes, structure.cell = free[0], lanes, {}
        if structure.tile != structure.region:
            structure.tile = {name: structure.region[name] for name in structure.order if name in masking}


def _is_dense(feed: Producer, across: str) -> bool:
    own = {name for name, origins in feed.moved_by.items() if across in origins}
    moved = [
        (axis, footprint)
        for read in feed.node.nests[-1].work.reads
        if len(read.coordinates) >= len(feed.node.args)
        for axis, footprint in enumerate(read.coordinates)
        if footprint is None or own & read.variables[axis]
    ]
    return all(not axis and footprint and {factor for _, factor in footprint.terms} == {1} for axis, footprint in moved)
