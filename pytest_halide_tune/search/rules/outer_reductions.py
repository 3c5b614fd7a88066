"""A reduction goes outside a tile's loops when each step reads a whole tile: of a large array, or of a stencil."""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, Node, Read, Work
from pytest_halide_tune.search.rules.compute_location import task_of
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.estimate import steps

_LEAST_STEPS = 16
_LONG_ROW = 128
# In loads, for each step.
_LIGHT = 24


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    if structure.stage and _sweeps(sketch, structure.node):
        structure.inside = set(structure.order)
        structure.cell.pop(structure.across, None)


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if not _sweeps(sketch, node):
        return levels
    task, work = task_of(sketch, node), node.nests[-1].work
    cuts_rows = sketch.estimate.region(node.name, task)[work.pure[0]] < _LONG_ROW
    return (
        [ROOT] if cuts_rows and _streams(sketch, node, work) else [level for level in levels if level in (ROOT, task)]
    )


def _sweeps(sketch: Sketch, node: Node) -> bool:
    work = node.nests[-1].work
    if sketch.machine.gpu or node.swept or not (work.accumulates and work.pure) or steps(work) < _LEAST_STEPS:
        return False
    return _streams(sketch, node, work) or (not sketch.params.slides and _repeats_a_stencil(sketch, node, work))


def _streams(sketch: Sketch, node: Node, work: Work) -> bool:
    """Whether it does little with each value of an array, whose rows lie along its own."""
    is_light = (
        sketch.weight[node.name] <= _LIGHT * steps(work) and sketch.estimate.whole(node)[work.pure[0]] >= _LONG_ROW
    )
    return is_light and any(
        _is_read_once(read, work) and work.pure[0] in sketch.tree.along_rows(read) for read in work.reads
    )


def _is_read_once(read: Read, work: Work) -> bool:
    reducing = {loop.name for loop in work.reduction}
    # A step of the reduction goes to a row of its own, or a long way along one.
    is_apart = all(
        names <= reducing or all(abs(factor) >= _LEAST_STEPS for name, factor in reach.terms if name in reducing)
        for names, reach in zip(read.variables, read.coordinates, strict=True)
        if reach
    )
    return is_apart and set().union(*read.variables) >= set(work.variables)


def _repeats_a_stencil(sketch: Sketch, node: Node, work: Work) -> bool:
    """Whether each step needs an image of its own, made from neighbouring values of another such image."""
    reducing = {loop.name for loop in work.reduction}
    return any(
        not feed.is_private
        and feed.variables >= set(work.pure[:2])
        and any(names and names <= reducing for names in feed.moved_by.values())
        for feed in sketch.feeds(node)[1:]
        if all(feed.node.name != read.source for read in work.reads)
    )
