"""A long reduction to a few values is factored: into a private result for each task, and then one for each lane."""

import math

from pytest_halide_tune.pipeline.schedule import Level
from pytest_halide_tune.pipeline.tree import ROOT, Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.rules.siting import task_of
from pytest_halide_tune.search.rules.stencils import TASKS_FOR_A_CORE
from pytest_halide_tune.search.space import factoring
from pytest_halide_tune.search.space.estimate import steps

# With so many values, a reduction has enough to share out as it is.
_MANY_VALUES, _MANY_ON_A_GPU = 1024, 4096
# The first is in loads.
_WORK_FOR_A_TASK, _STEPS_FOR_A_THREAD = 1 << 18, 16
_VECTORS_OF_SUMS, _THREADS = 4, 1024


def prepare(draft: Draft, node: Node) -> None:
    if not factoring.is_open(draft.tree, node):
        return
    machine, work, region = draft.machine, node.nests[1].work, draft.estimate.whole(node)
    values, inner, outer = math.prod(region.values()), work.reduction[0], work.reduction[-1]
    lanes = _THREADS if machine.gpu else _VECTORS_OF_SUMS * machine.lanes(node)
    is_along_rows = any(inner.name in read.variables[0] for read in work.reads if read.coordinates)
    has_vectors = any(work.pure[0] in read.variables[0] for read in work.reads if read.coordinates and work.pure)
    tasks = min(
        _MANY_ON_A_GPU // values if machine.gpu else TASKS_FOR_A_CORE * machine.cores,
        steps(work) // _STEPS_FOR_A_THREAD
        if machine.gpu
        else int(values * draft.fused_weight(node) // _WORK_FOR_A_TASK),
        outer.extent or 0,
    )
    is_few = values < (_MANY_ON_A_GPU if machine.gpu else _MANY_VALUES)
    takes_lanes = is_along_rows and not (has_vectors or node.swept) and (inner.extent or 0) >= 2 * lanes
    if machine.gpu and takes_lanes and is_few and not node.factored:
        draft.put(*reversed(factoring.factored(node, inner, lanes, keeps_inner=True)))
    elif is_few and tasks > 1 and not node.factored:
        size = math.ceil((outer.extent or 0) / tasks)
        draft.put(*reversed(factoring.factored(node, outer, size, keeps_inner=False)))
    elif takes_lanes and not machine.gpu:
        draft.put(*reversed(factoring.factored(node, inner, lanes, keeps_inner=True)))


def sites(draft: Draft, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if node.factored and _is_for_tasks(draft.tree[node.factored.of]) and not draft.machine.gpu:
        return [task_of(draft, node)]
    return [ROOT] if _is_for_tasks(node) else levels


def shape(draft: Draft, frame: Frame) -> None:
    if _is_for_tasks(frame.node) and not draft.machine.gpu:
        part = frame.node.args[-1].name
        frame.tile = {name: extent for name, extent in frame.region.items() if name != part}
        frame.inside.discard(part)
        frame.planes.discard(part)
        frame.cell.pop(part, None)
        frame.across = "" if frame.across == part else frame.across


def _is_for_tasks(node: Node) -> bool:
    return node.factored is not None and node.factored.kept == node.factored.split.outer
