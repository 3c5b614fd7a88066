"""Upsampling halves coordinates. Its loads are dense only if the compiler knows which coordinates are even."""

from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Bound
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame

_LARGEST_DIVISOR = 4


def shape(draft: Draft, frame: Frame) -> None:
    node = frame.node
    divisors = {name: one for feed in draft.feeds(node)[:6] for name, one in feed.divisors.items()}
    divisor = divisors.get(frame.across, 1)
    if draft.machine.gpu or frame.stage or not 1 < divisor <= _LARGEST_DIVISOR or frame.lanes % divisor:
        return
    # An output's bounds are the caller's to choose.
    if not node.is_output and frame.steps(frame.across) > 1:
        frame.node = replace(node, bounds=(Bound(frame.across, "", "", str(divisor), "0"),))
