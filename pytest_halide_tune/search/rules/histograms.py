"""A histogram's updates are scalar. Several rows go at once, and the bins are worked out first, in vectors.

On a GPU a block has a copy of the bins in shared memory, which its threads add to atomically.
"""

import math
from dataclasses import replace

from pytest_halide_tune.pipeline.model import Order
from pytest_halide_tune.pipeline.schedule import Level
from pytest_halide_tune.pipeline.tree import BLOCK, GUARD, ROOT, THREAD, Nest, Node, Work
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, steps
from pytest_halide_tune.search.space.wrappers import copy_for

# Neighbouring pixels often share a bin, and then each update waits for the last.
_ROWS_AT_ONCE, _LONG = 4, 256
# In loads: what is worth a pass of its own.
_COSTLY = 4
_THREADS, _SHARED_BYTES = 256, 16 << 10


def scatters(node: Node, work: Work) -> bool:
    return work.accumulates and bool(work.reduction) and len(work.pure) < len(node.args)


def is_atomic(draft: Draft, node: Node) -> bool:
    """Floats would be added in another order in each call."""
    work, whole = node.nests[-1].work, draft.estimate.whole(node)
    if not (draft.machine.gpu and draft.style.reassociates and len(node.nests) == 2 and scatters(node, work)):
        return False
    fits = work.order is Order.ANY and 4 * math.prod(whole[name] for name in node.swept) <= _SHARED_BYTES
    return fits and node.types in (("int32",), ("uint32",)) and (work.reduction[0].extent or 0) >= _THREADS


def sites(draft: Draft, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if not is_atomic(draft, node):
        return levels
    placement = draft.estimate.placement
    copies = [copy.name for copy, _ in draft.tree.wrappers_of(node.name)]
    own = (one for one in placement.sites[node.name][::-1] if one.func in copies and placement.kind(one) == BLOCK)
    return [next(own, ROOT)]


def shape(draft: Draft, frame: Frame) -> None:
    wrapper = frame.node.wrapper
    if wrapper and is_atomic(draft, counts := draft.tree[wrapper.of]) and frame.across in counts.swept:
        frame.cell = {name: frame.region[name] for name in counts.swept if name != frame.across}
        frame.cell[frame.across] = math.ceil(frame.region[frame.across] / _THREADS)
        frame.threads = (_THREADS, 1)
    if draft.machine.gpu or not scatters(frame.node, frame.work):
        return
    frame.lanes, frame.inside = 1, set()
    frame.cell = {name: frame.region[name] for name in frame.order if 1 < frame.region[name] <= SHORT_LOOP}
    if frame.across and not frame.cell and steps(frame.work) >= _LONG and not frame.node.factored:
        frame.cell = {frame.across: _ROWS_AT_ONCE}


def finish(draft: Draft, node: Node) -> None:
    """A Func that others read too gets a copy for this one."""
    work = node.nests[-1].work
    if is_atomic(draft, node) and node.compute not in (ROOT, None):
        nest = replace(Nest.plain(work), atomic=True)
        nest, thread = loops.split(nest, work.reduction[0].name, _THREADS, GUARD, "t", THREAD)
        draft.put(node.with_nest(1, loops.move(nest, thread, len(nest.loops))))
    for name in dict.fromkeys(read.source for read in work.reads) if scatters(node, work) and not node.factored else ():
        consumers = {use.consumer for use in draft.tree.uses.get(name, ())}
        if len(consumers) > 1 and draft.weight[name] >= _COSTLY and not draft.machine.gpu:
            draft.put(copy := copy_for(draft.tree[name], node.name))
            draft.weight[copy.name] = draft.weight[name]
