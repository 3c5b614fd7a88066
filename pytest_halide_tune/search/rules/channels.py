"""A short dimension is unrolled if its values share work or memory. Otherwise each is a plane of its own."""

from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Bound
from pytest_halide_tune.pipeline.tree import ROOT
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.feeds import Feed
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import SHORT_LOOP

# Below it, a plane at a time saves less than the extra parallel loops cost.
_LARGE_BYTES = 16 << 20
_MAIN_SHARE = 0.1


def shape(draft: Draft, frame: Frame) -> None:
    stored = [one.name for one in frame.node.storage]
    for name in frame.order:
        if name == frame.across or not 1 < frame.region[name] <= SHORT_LOOP:
            continue
        is_interleaved = stored.index(name) < stored.index(frame.across)
        is_shared = any(frame.across in one.variables and name not in one.variables for one in draft.feeds(frame.node))
        chooses = any(
            name in one.moved_by.get(case, ())
            for one in draft.feeds(frame.node)
            for case in one.node.nests[0].work.cases
        )
        if chooses and frame.node.is_output:
            # Only then does the compiler know which expression each channel takes.
            frame.node = replace(frame.node, bounds=(Bound(name, "0", str(frame.region[name]), "", ""),))
        # Unrolling is slow to compile, so for this it is kept to a Func whose tasks hold the others.
        mixes = frame.is_outermost and draft.load[frame.node.name] > _MAIN_SHARE * draft.whole_load
        mixes = mixes and any(_mixes(one, name) for one in draft.feeds(frame.node))
        if is_interleaved or is_shared or chooses or mixes:
            frame.cell[name] = frame.region[name]
        elif draft.estimate.size_in_bytes(frame.node.name, ROOT) > _LARGE_BYTES:
            frame.planes.add(name)


def _mixes(feed: Feed, channel: str) -> bool:
    """It reads one Func at its own channel and at a fixed one, such as alpha. A plane would need all between them."""
    reads = [read for nest in feed.node.nests for read in nest.work.reads]
    places = [(read.source, at, one) for read in reads for at, one in enumerate(read.coordinates) if one]
    own = {(source, at) for source, at, one in places if any(channel in feed.moved_by.get(v, ()) for v, _ in one.terms)}
    return any((source, at) in own for source, at, one in places if not one.terms)
