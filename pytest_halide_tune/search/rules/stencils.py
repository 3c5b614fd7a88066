"""The loop structure that the other rules amend: vectors along rows, and tasks that are strips or tiles."""

import math

from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, cost

TASKS_FOR_A_CORE = 8
_LEAST_ROWS = 8
_MOST_LAYERS = 32
# A longer chain of stencils compiles and runs well only in tiles, whose sizes are constants.
_LONG_CHAIN = 7
_COLUMNS_FOR_A_CHAIN = 512
# In loads. Less is not worth waking threads for.
_LITTLE_WORK = 1 << 20
_COSTLY = 32


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    region, params, node = structure.region, sketch.params, structure.node
    if not structure.order:
        return
    long = [name for name in structure.order if region[name] > SHORT_LOOP] or structure.order[:1]
    structure.order.sort(key=lambda name: name not in long)
    structure.across, natural = long[0], sketch.machine.lanes(node)
    if sketch.machine.gpu:
        structure.cell |= dict.fromkeys(long[1:2], params.rows)
        return
    width = region[structure.across]
    # A costly expression has enough to do at once as it is, and more would spill.
    vectors = max(
        1,
        params.vectors // (2 if sketch.weight[node.name] * natural > _COSTLY * sketch.machine.vector_bits // 32 else 1),
    )
    structure.lanes = min(natural * (vectors if width >= 4 * vectors * natural else 1), 1 << int(math.log2(width)))
    if structure.is_in_registers:
        structure.cell = {name: structure.steps(name) for name in structure.order}
    elif structure.is_outermost:
        structure.cell |= {name: params.rows for name in long[1:2] if not structure.stage}
        _share_out(sketch, structure, long)


def _share_out(sketch: Sketch, structure: LoopStructure, long: list[str]) -> None:
    region = structure.region
    only_starts = not structure.stage and len(structure.node.nests) > 1
    if (
        math.prod(region.values()) * (cost(structure.work) + 1 if only_starts else sketch.fused_weight(structure.node))
        < _LITTLE_WORK
    ):
        structure.tile = dict(region)
        return
    # Layers that are made from one image are made together, row by row.
    layers = [name for name in long[2:] if region[name] <= _MOST_LAYERS and _shares_an_image(sketch, structure, name)]
    long = [name for name in long if name not in layers]
    structure.order.sort(key=lambda name: (name != long[0], name not in layers))
    wanted = TASKS_FOR_A_CORE * sketch.machine.cores
    if not long[1:]:
        structure.tile = {long[0]: math.ceil(region[long[0]] / wanted)}
        return
    (columns, most), least = sketch.params.tile, _LEAST_ROWS
    if sum(_is_a_stencil(producer.node) for producer in sketch.feeds(structure.node)) > _LONG_CHAIN:
        columns, most = min(columns, _COLUMNS_FOR_A_CHAIN), 2 * most
    across = math.ceil(region[long[0]] / columns)
    down = math.ceil(wanted / across / math.prod(region[name] for name in long[2:]))
    rows = min(max(math.ceil(region[long[1]] / down), min(least, region[long[1]] // sketch.machine.cores)), most)
    structure.tile = {long[0]: math.ceil(region[long[0]] / across), long[1]: rows}
    structure.tile |= {name: region[name] for name in layers}


def _shares_an_image(sketch: Sketch, structure: LoopStructure, name: str) -> bool:
    layer = sketch.volume(structure.node) / structure.region[name]
    return any(
        name not in producer.variables and sketch.volume(producer.node) >= layer
        for producer in sketch.feeds(structure.node)
    )


def _is_a_stencil(node: Node) -> bool:
    return any(read.count > 1 for nest in node.nests for read in nest.work.reads)
