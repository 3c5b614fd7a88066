"""A scan or a recursive filter runs many lines at once, and its consumer takes it in strips of whole lines."""

import math
from dataclasses import replace

from pytest_halide_tune.pipeline.tree import Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import SHORT_LOOP

# Of a strip, in vectors: enough to hide the latency of a step; and enough for strips that overlap.
_NARROW, _WIDE = 4, 16


def is_scan(node: Node) -> bool:
    return any(nest.work.reduction and not nest.work.accumulates for nest in node.nests) and bool(node.swept)


def prepare(draft: Draft, node: Node) -> None:
    """The lines lie side by side in memory."""
    lines = _lines(draft, node)
    if lines and not node.is_output and node.storage[0].name != lines:
        draft.put(replace(node, storage=tuple(sorted(node.storage, key=lambda one: one.name != lines))))


def shape(draft: Draft, frame: Frame) -> None:
    feed = next((one for one in draft.feeds(frame.node) if _lines(draft, one.node)), None)
    if feed is None or draft.machine.gpu or 4 * draft.volume(feed.node) < draft.volume(frame.node):
        return
    lines = [name for name in frame.order if name in feed.moved_by.get(_lines(draft, feed.node), ())]
    whole = {name for arg in feed.node.swept for name in feed.moved_by.get(arg, ())}.intersection(frame.order)
    if feed.node.name == frame.node.name and frame.work.reduction:
        frame.inside = set(lines)
    if frame.is_outermost and lines and lines[0] not in whole and frame.tile != frame.region:
        width = draft.machine.lanes(feed.node) * (_WIDE if _overlaps(draft, frame, lines[0]) else _NARROW)
        share = math.ceil(frame.region[lines[0]] / draft.machine.cores)
        frame.tile = {name: frame.region[name] for name in whole} | {lines[0]: min(width, share)}


def _overlaps(draft: Draft, frame: Frame, name: str) -> bool:
    """Whether neighbouring values of the variable read some of the same things."""
    return any(
        (len(names) > 1 or (reach and reach.high > reach.low))
        and any(name in feed.moved_by.get(one, ()) for one in names)
        for feed in draft.feeds(frame.node)
        for nest in feed.node.nests
        for read in nest.work.reads
        for names, reach in zip(read.variables, read.coordinates, strict=True)
    )


def _lines(draft: Draft, node: Node) -> str:
    """The argument that tells a scan's lines apart. Empty if it has none, or is no scan."""
    region = draft.estimate.whole(node)
    long = (one.name for one in node.args if one.name not in node.swept and region[one.name] > SHORT_LOOP)
    return next(long, "") if is_scan(node) else ""
