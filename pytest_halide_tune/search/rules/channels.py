"""A short dimension is unrolled if its values share work or memory. Otherwise each is a plane of its own."""

from pytest_halide_tune.pipeline.tree import ROOT
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.space.estimate import SHORT_LOOP

# Below it, a plane at a time saves less than the extra parallel loops cost.
_LARGE_BYTES = 16 << 20


def shape(draft: Draft, frame: Frame) -> None:
    stored = [one.name for one in frame.node.storage]
    for name in frame.order:
        if name == frame.across or not 1 < frame.region[name] <= SHORT_LOOP:
            continue
        is_interleaved = stored.index(name) < stored.index(frame.across)
        is_shared = any(frame.across in one.variables and name not in one.variables for one in draft.feeds(frame.node))
        if is_interleaved or is_shared:
            frame.cell[name] = frame.region[name]
        elif draft.estimate.size_in_bytes(frame.node.name, ROOT) > _LARGE_BYTES:
            frame.planes.add(name)
