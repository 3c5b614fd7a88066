"""A sum of products keeps a tile of accumulators in registers, shaped so that each load serves many."""

import math

from pytest_halide_tune.pipeline.tree import Work
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.feeds import Feed
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import steps

_LEAST_STEPS = 5
# Enough to hide the latency of an addition.
_INDEPENDENT_SUMS = 4


def shape(draft: Draft, frame: Frame) -> None:
    found = next(filter(None, map(_accumulation, draft.feeds(frame.node))), None)
    if not found or not frame.across or math.prod(map(frame.steps, frame.order)) == 1:
        return
    if reused := _reused_along(frame, *found):
        _block(draft, frame, reused)
    elif not draft.machine.gpu:
        vectors = math.prod(frame.cell.values()) * math.ceil(frame.lanes / draft.machine.lanes(frame.node))
        more = min(math.ceil(_INDEPENDENT_SUMS / vectors), frame.region[frame.across] // frame.step(frame.across))
        frame.cell[frame.across] = frame.cell.get(frame.across, 1) * max(more, 1)


def _accumulation(feed: Feed) -> tuple[Feed, Work] | None:
    work = feed.node.nests[-1].work
    is_one = feed.is_private and work.accumulates and not feed.node.swept and steps(work) >= _LEAST_STEPS
    return (feed, work) if is_one else None


def _reused_along(frame: Frame, feed: Feed, work: Work) -> list[str]:
    """The variables that leave some vector operand as it is."""
    operands = [
        {origin for names in read.variables for name in names for origin in feed.moved_by.get(name, ())}
        for read in work.reads
    ]
    free = [name for name in frame.order if name != frame.across and frame.steps(name) > 1]
    return [name for name in free if any(frame.across in one and name not in one for one in operands)]


def _block(draft: Draft, frame: Frame, reused: list[str]) -> None:
    machine, region, across = draft.machine, frame.region, frame.across
    if machine.gpu:
        frame.cell = {name: _fitting(region[name], 4) for name in reused[:2]}
        return
    frame.lanes = min(frame.lanes, machine.lanes(frame.node))
    # The operands need registers too.
    vectors = _fitting(region[across] // frame.lanes, (4 if draft.style.slides else 2) if machine.registers > 16 else 2)
    frame.cell = {
        across: vectors,
        reused[0]: _fitting(region[reused[0]], min(machine.registers * 3 // 4 // vectors, 8)),
    }
    if frame.is_outermost and frame.tile != region:
        # A task goes along the variable that reuses the vector operand, which then stays in a cache.
        frame.order = [*(name for name in frame.order if name != across), across]
        others = math.prod(frame.steps(name) for name in frame.order if name != reused[0])
        frame.tile = {reused[0]: math.ceil(region[reused[0]] / math.ceil(4 * machine.cores / others))}


def _fitting(extent: int, most: int) -> int:
    """The count that wastes least: in a tail, and in loading operands."""
    counts = range(1, max(1, min(extent, most)) + 1)
    return min(counts, key=lambda count: math.ceil(extent / count) * (count + 1))
