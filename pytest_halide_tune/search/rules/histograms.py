"""A histogram's updates are scalar. Several rows go at once, and the bins are worked out first, in vectors."""

from pytest_halide_tune.pipeline.tree import Node, Work
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, steps
from pytest_halide_tune.search.space.wrappers import copy_for

# Neighbouring pixels often share a bin, and then each update waits for the last.
_ROWS_AT_ONCE, _LONG = 4, 256
# In loads: what is worth a pass of its own.
_COSTLY = 4


def scatters(node: Node, work: Work) -> bool:
    return work.accumulates and bool(work.reduction) and len(work.pure) < len(node.args)


def shape(draft: Draft, frame: Frame) -> None:
    if draft.machine.gpu or not scatters(frame.node, frame.work):
        return
    frame.lanes, frame.inside = 1, set()
    frame.cell = {name: frame.region[name] for name in frame.order if 1 < frame.region[name] <= SHORT_LOOP}
    if frame.across and not frame.cell and steps(frame.work) >= _LONG and not frame.node.factored:
        frame.cell = {frame.across: _ROWS_AT_ONCE}


def finish(draft: Draft, node: Node) -> None:
    """A Func that others read too gets a copy for this one."""
    work = node.nests[-1].work
    for name in dict.fromkeys(read.source for read in work.reads) if scatters(node, work) and not node.factored else ():
        consumers = {use.consumer for use in draft.tree.uses.get(name, ())}
        if len(consumers) > 1 and draft.weight[name] >= _COSTLY and not draft.machine.gpu:
            draft.put(copy := copy_for(draft.tree[name], node.name))
            draft.weight[copy.name] = draft.weight[name]
