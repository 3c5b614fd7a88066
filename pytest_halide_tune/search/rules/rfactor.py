"""A long reduction is factored: into a private result for each task or block, and one for each lane or thread."""

import math

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, ROOT, Node
from pytest_halide_tune.search.rules.compute_location import task_of
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.rules.stencils import TASKS_FOR_A_CORE
from pytest_halide_tune.search.space import layouts, rfactor
from pytest_halide_tune.search.space.estimate import steps
from pytest_halide_tune.search.space.machine import WARP

# A reduction with this many output values has enough parallelism without rfactor.
_MANY_VALUES = 1024
_MANY_ON_A_GPU = 4096
# In loads.
_WORK_FOR_A_TASK = 1 << 18
_STEPS_FOR_A_THREAD = 16
_VECTORS_OF_SUMS = 4
_BUSY_THREADS = 1 << 16
# In a block.
_THREADS = 256


def prepare(sketch: Sketch, node: Node) -> None:
    if not (sketch.params.reassociates and rfactor.is_open(sketch.tree, node)):
        return
    work, values = node.nests[1].work, sketch.volume(node)
    inner, outer = work.reduction[0], work.reduction[-1]
    if sketch.machine.gpu:
        # Neighbouring threads must read neighbouring values, so lanes come first.
        # A warp is the most partial results that one thread adds up.
        lanes, tasks = _THREADS if values < _THREADS else WARP, min(_THREADS, steps(work) // _STEPS_FOR_A_THREAD)
        tasks = min(tasks, steps(work) // (_STEPS_FOR_A_THREAD * _THREADS)) if node.swept else tasks
        # Once they fill the card, more partial results only lengthen the sum that follows.
        tasks = tasks if node.swept else min(tasks, max(math.isqrt(steps(work)), _BUSY_THREADS // values))
        is_shared_out = values >= _MANY_ON_A_GPU or _is_for_tasks(node)
    else:
        lanes, tasks = _VECTORS_OF_SUMS * sketch.machine.lanes(node), TASKS_FOR_A_CORE * sketch.machine.cores
        tasks = min(tasks, int(sketch.load[node.name] // _WORK_FOR_A_TASK))
        tasks -= tasks % sketch.machine.cores if tasks > sketch.machine.cores else 0
        is_shared_out = values >= _MANY_VALUES or node.factored is not None
    takes_lanes = _wants_lanes(sketch, node, lanes)
    takes_tasks = not is_shared_out and min(tasks, outer.extent or 0) > 1
    if takes_lanes and (not node.factored if sketch.machine.gpu else not takes_tasks):
        sketch.put(*reversed(rfactor.factored(node, inner, lanes, keeps_inner=True)))
    elif takes_tasks:
        size = math.ceil((outer.extent or 0) / tasks)
        sketch.put(*reversed(rfactor.factored(node, outer, size, keeps_inner=False)))


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if node.factored and _is_for_tasks(sketch.tree[node.factored.of]) and not sketch.machine.gpu:
        return [task_of(sketch, node)]
    if sketch.machine.gpu and node.factored and not _is_for_tasks(node):
        # A warp for each value, if the block has room for their sums. A thread would read along a row by itself.
        blocks: list[Level | None] = [
            level for level in levels if level and sketch.estimate.placement.gpu_depth(node.name, level) == BLOCK
        ]
        return blocks[:1] if blocks and node.args[-1].extent == WARP else [ROOT]
    return [ROOT] if _is_for_tasks(node) else levels


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    if sketch.machine.gpu and any(
        _will_take_warps(sketch, producer.node) for producer in sketch.feeds(structure.node)[:2] if producer.is_private
    ):
        structure.threads, structure.cell = (_THREADS // WARP, 1), {}
    if _is_for_tasks(structure.node) and not sketch.machine.gpu:
        part = structure.node.args[-1].name
        structure.tile = {name: extent for name, extent in structure.region.items() if name != part}
        structure.inside.discard(part)
        structure.planes.discard(part)
        structure.cell.pop(part, None)
        structure.across = "" if structure.across == part else structure.across


def _is_for_tasks(node: Node) -> bool:
    return node.factored is not None and node.factored.kept == node.factored.split.outer


def finish(sketch: Sketch, node: Node) -> None:
    is_for_warps = node.factored and node.compute and node.args[-1].extent == WARP and not _is_for_tasks(node)
    if is_for_warps and node.compute and sketch.estimate.placement.gpu_depth(node.name, node.compute) == BLOCK:
        sketch.put(layouts.placed(sketch.estimate, node, node.compute, block=[WARP, _THREADS // WARP]))


def _will_take_warps(sketch: Sketch, node: Node) -> bool:
    work = node.nests[-1].work
    if not (sketch.params.reassociates and work.accumulates and work.pure and work.reduction) or node.swept:
        return False
    source = sketch.tree.by_name.get(work.reads[0].source) if work.reads else None
    if source and source.factored:
        return source.args[-1].extent == WARP and not _is_for_tasks(source)
    return (
        rfactor.is_open(sketch.tree, node)
        and not node.factored
        and _wants_lanes(sketch, node, WARP)
        and sketch.volume(node) >= _THREADS
    )


def _wants_lanes(sketch: Sketch, node: Node, lanes: int) -> bool:
    """Whether it goes along long rows, and has no variable of its own that does. Lanes reorder its steps."""
    work = node.nests[1].work
    reducing = {loop.name for loop in work.reduction}
    streamed = (read for read in work.reads if not reducing.isdisjoint(set().union(*read.variables)))
    along = {name for read in streamed for name in sketch.tree.along_rows(read)}
    is_long = work.order is Order.ANY and (work.reduction[0].extent or 0) >= 2 * lanes
    return is_long and work.reduction[0].name in along and not (node.swept or along.intersection(work.pure[:1]))
