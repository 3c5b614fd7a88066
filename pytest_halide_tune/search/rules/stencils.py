"""The frame that the other rules amend: vectors along rows, and tasks that are strips or tiles."""

import math

from pytest_halide_tune.pipeline.tree import Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, cost

TASKS_FOR_A_CORE = 8
_LEAST_ROWS, _MOST_LAYERS = 8, 32
# A longer chain of stencils compiles and runs well only in tiles, whose sizes are constants.
_LONG_CHAIN, _COLUMNS_FOR_A_CHAIN = 7, 512
# In loads. Less is not worth waking threads for.
_LITTLE_WORK = 1 << 20
_COSTLY = 32


def shape(draft: Draft, frame: Frame) -> None:
    region, style, node = frame.region, draft.style, frame.node
    if not frame.order:
        return
    long = [name for name in frame.order if region[name] > SHORT_LOOP] or frame.order[:1]
    frame.order.sort(key=lambda name: name not in long)
    frame.across, natural = long[0], draft.machine.lanes(node)
    if draft.machine.gpu:
        frame.cell |= dict.fromkeys(long[1:2], style.rows)
        return
    width = region[frame.across]
    # A costly expression has enough to do at once as it is, and more would spill.
    vectors = max(
        1, style.vectors // (2 if draft.weight[node.name] * natural > _COSTLY * draft.machine.vector_bits // 32 else 1)
    )
    frame.lanes = min(natural * (vectors if width >= 4 * vectors * natural else 1), 1 << int(math.log2(width)))
    if frame.is_in_registers:
        frame.cell = {name: frame.steps(name) for name in frame.order}
    elif frame.is_outermost:
        frame.cell |= {name: style.rows for name in long[1:2] if not frame.stage}
        _share_out(draft, frame, long)


def _share_out(draft: Draft, frame: Frame, long: list[str]) -> None:
    region = frame.region
    only_starts = not frame.stage and len(frame.node.nests) > 1
    if (
        math.prod(region.values()) * (cost(frame.work) + 1 if only_starts else draft.fused_weight(frame.node))
        < _LITTLE_WORK
    ):
        frame.tile = dict(region)
        return
    # Layers that are made from one image are made together, row by row.
    layers = [name for name in long[2:] if region[name] <= _MOST_LAYERS and _shares_an_image(draft, frame, name)]
    long = [name for name in long if name not in layers]
    frame.order.sort(key=lambda name: (name != long[0], name not in layers))
    wanted = TASKS_FOR_A_CORE * draft.machine.cores
    if not long[1:]:
        frame.tile = {long[0]: math.ceil(region[long[0]] / wanted)}
        return
    (columns, most), least = draft.style.tile, _LEAST_ROWS
    if sum(_is_a_stencil(one.node) for one in draft.feeds(frame.node)) > _LONG_CHAIN:
        columns, most = min(columns, _COLUMNS_FOR_A_CHAIN), 2 * most
    across = math.ceil(region[long[0]] / columns)
    down = math.ceil(wanted / across / math.prod(region[name] for name in long[2:]))
    rows = min(max(math.ceil(region[long[1]] / down), min(least, region[long[1]] // draft.machine.cores)), most)
    frame.tile = {long[0]: math.ceil(region[long[0]] / across), long[1]: rows}
    frame.tile |= {name: region[name] for name in layers}


def _shares_an_image(draft: Draft, frame: Frame, name: str) -> bool:
    layer = draft.volume(frame.node) / frame.region[name]
    return any(name not in one.variables and draft.volume(one.node) >= layer for one in draft.feeds(frame.node))


def _is_a_stencil(node: Node) -> bool:
    return any(read.count > 1 for nest in node.nests for read in nest.work.reads)
