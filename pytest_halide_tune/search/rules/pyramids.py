"""A pyramid's levels are stored. Upsampling's loads are dense only if vectors start where its cells do."""

from dataclasses import replace

from pytest_halide_tune.ir.schedule import Bound, Level
from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch

_LARGEST_DIVISOR = 4
_MANY_COPIES = 4


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    """Inline, a smaller level would have the larger one read again, and its code would multiply with each level."""
    work = node.nests[0].work
    terms = (
        term
        for read in work.reads
        if read.count > 1
        for footprint in read.coordinates
        if footprint
        for term in footprint.terms
    )
    is_smaller = any(name in work.pure and abs(factor) > 1 for name, factor in terms)
    is_reread = sum(sketch.estimate.copies(node.name).values()) > 1
    is_stored = (is_smaller and is_reread) or (sketch.machine.gpu and _is_upsampled_again(sketch, node))
    return [level for level in levels if level] if is_stored else levels


def _is_upsampled_again(sketch: Sketch, node: Node) -> bool:
    """By a Func that is inline many times over. Calls that round differently never merge, so the code would double."""
    return any(
        sketch.tree[use.consumer].compute is None
        and any(footprint and footprint.divisor > 1 for footprint in use.read.coordinates)
        and max(sketch.estimate.copies(use.consumer).values(), default=0) >= _MANY_COPIES
        for use in sketch.tree.uses[node.name]
    )


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    node = structure.node
    divisors = {name: divisor for feed in sketch.feeds(node)[:6] for name, divisor in feed.divisors.items()}
    divisor = divisors.get(structure.across, 1)
    if _LARGEST_DIVISOR < divisor < structure.lanes and not structure.lanes % divisor and not sketch.machine.gpu:
        # A whole vector then lies in one cell of the grid.
        structure.lanes = divisor
    if sketch.machine.gpu or structure.stage or not 1 < divisor <= _LARGEST_DIVISOR or structure.lanes % divisor:
        return
    # An output's bounds are the caller's to choose.
    if not node.is_output and structure.steps(structure.across) > 1:
        structure.node = replace(node, bounds=(Bound(structure.across, "", "", str(divisor), "0"),))
