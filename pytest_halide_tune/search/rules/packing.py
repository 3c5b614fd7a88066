"""A product's operand is copied, if its vectors would be gathered, or its rows are far apart and are read often."""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, THREAD, VECTORIZED, Node, Read
from pytest_halide_tune.search.rules.compute_location import task_of
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import layouts, repair
from pytest_halide_tune.search.space.estimate import steps
from pytest_halide_tune.search.space.wrappers import copy_for

# Rows this far apart each take a page, and fall in few of a cache's sets.
_FAR_BYTES = 2048
_PANEL_BYTES = 512 << 10
_LEAST_STEPS = 32
_LEAST_REUSE = 8


def finish(sketch: Sketch, node: Node) -> None:
    work = node.nests[-1].work
    if node.compute is None or node.swept or not (work.accumulates and work.pure[1:]) or steps(work) < _LEAST_STEPS:
        return
    across = _across(sketch, node)
    for read in work.reads:
        is_alone = sum(other.source == read.source for other in work.reads) == 1 and read.count == 1
        moving = set().union(*read.variables)
        is_reused = across in moving and not moving >= set(work.pure) and moving - set(work.pure)
        if is_alone and is_reused and read.source in sketch.tree.by_name and None not in read.coordinates:
            _pack(sketch, node, read, across)


def _across(sketch: Sketch, node: Node) -> str:
    spans, nest = sketch.estimate.spans(node.name, len(node.nests) - 1), node.nests[-1]
    return next((spans[name].variables[0] for name in nest.of_kind(VECTORIZED, THREAD)), nest.work.pure[0])


def _pack(sketch: Sketch, node: Node, read: Read, across: str) -> None:
    source = sketch.tree[read.source]
    along = next(arg.name for arg, names in zip(source.args, read.variables, strict=True) if across in names)
    copy = copy_for(source, node.name).with_innermost(along)
    trial = sketch.trying(copy)
    task = ROOT if sketch.machine.gpu else task_of(sketch, node, node.compute)
    panels = [level for level in repair.legal_locations(trial.placement, copy.name) if level == task != ROOT]
    level: Level = next((level for level in panels if trial.size_in_bytes(copy.name, level) <= _PANEL_BYTES), ROOT)
    row_bytes = trial.whole(source)[along] * source.bits // 8
    is_reread = level != ROOT and sketch.estimate.trips(node.compute or ROOT) >= _LEAST_REUSE * trial.trips(level)
    is_narrower = 2 * trial.region(copy.name, level)[along] <= trial.whole(source)[along]
    if along != source.storage[0].name or (row_bytes >= _FAR_BYTES and is_reread and is_narrower):
        sketch.put(layouts.placed(trial, copy, level))
