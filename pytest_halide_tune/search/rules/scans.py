"""A scan or a recursive filter runs many lines at once, and its consumer takes it in strips of whole lines."""

import math

from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate

# A strip of this many vectors hides the latency of a step.
_NARROW = 4
# Strips that overlap need this many.
_WIDE = 16


def is_scan(node: Node) -> bool:
    return any(nest.work.reduction and not nest.work.accumulates for nest in node.nests) and bool(node.swept)


def prepare(sketch: Sketch, node: Node) -> None:
    """The lines lie side by side in memory."""
    lines = lines_of(sketch.estimate, node)
    if lines and not node.is_output and node.storage[0].name != lines:
        sketch.put(node.with_innermost(lines))


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    feed = next(
        (producer for producer in sketch.feeds(structure.node) if lines_of(sketch.estimate, producer.node)), None
    )
    if feed is None or sketch.machine.gpu or 4 * sketch.volume(feed.node) < sketch.volume(structure.node):
        return
    lines = [name for name in structure.order if name in feed.moved_by.get(lines_of(sketch.estimate, feed.node), ())]
    whole = {name for arg in feed.node.swept for name in feed.moved_by.get(arg, ())}.intersection(structure.order)
    if feed.node.name == structure.node.name and structure.work.reduction:
        structure.inside = set(lines)
    if structure.is_outermost and lines and lines[0] not in whole and structure.tile != structure.region:
        width = sketch.machine.lanes(feed.node) * (_WIDE if _overlaps(sketch, structure, lines[0]) else _NARROW)
        share = math.ceil(structure.region[lines[0]] / sketch.machine.cores)
        structure.tile = {name: structure.region[name] for name in whole} | {lines[0]: min(width, share)}


def _overlaps(sketch: Sketch, structure: LoopStructure, name: str) -> bool:
    """Whether neighbouring values of the variable read some of the same things."""
    return any(
        (len(names) > 1 or (reach and reach.high > reach.low))
        and any(name in feed.moved_by.get(variable, ()) for variable in names)
        for feed in sketch.feeds(structure.node)
        for nest in feed.node.nests
        for read in nest.work.reads
        for names, reach in zip(read.variables, read.coordinates, strict=True)
    )


def lines_of(estimate: Estimate, node: Node) -> str:
    """The argument that tells a scan's lines apart. Empty if it has none, or is no scan."""
    region = estimate.whole(node)
    long = (loop.name for loop in node.args if loop.name not in node.swept and region[loop.name] > SHORT_LOOP)
    return next(long, "") if is_scan(node) else ""
