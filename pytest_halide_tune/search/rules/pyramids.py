"""A pyramid's levels are stored. Upsampling's loads are dense only if vectors start where its cells do."""

from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Bound, Level
from pytest_halide_tune.pipeline.tree import Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame

_LARGEST_DIVISOR = 4


def sites(draft: Draft, node: Node, levels: list[Level | None]) -> list[Level | None]:
    """Inline, a smaller level would have the larger one read again, and its code would multiply with each level."""
    work = node.nests[0].work
    terms = (term for read in work.reads if read.count > 1 for one in read.coordinates if one for term in one.terms)
    is_smaller = any(name in work.pure and abs(factor) > 1 for name, factor in terms)
    is_reread = sum(draft.estimate.copies(node.name).values()) > 1
    return [one for one in levels if one] if is_smaller and is_reread else levels


def shape(draft: Draft, frame: Frame) -> None:
    node = frame.node
    divisors = {name: one for feed in draft.feeds(node)[:6] for name, one in feed.divisors.items()}
    divisor = divisors.get(frame.across, 1)
    if _LARGEST_DIVISOR < divisor < frame.lanes and not frame.lanes % divisor and not draft.machine.gpu:
        # A whole vector then lies in one cell of the grid.
        frame.lanes = divisor
    if draft.machine.gpu or frame.stage or not 1 < divisor <= _LARGEST_DIVISOR or frame.lanes % divisor:
        return
    # An output's bounds are the caller's to choose.
    if not node.is_output and frame.steps(frame.across) > 1:
        frame.node = replace(node, bounds=(Bound(frame.across, "", "", str(divisor), "0"),))
