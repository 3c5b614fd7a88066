"""A sum of products keeps a tile of accumulators in registers, shaped so that each load serves many."""

import math

from pytest_halide_tune.schedule.tree import Work
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.producers import Producer
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.estimate import steps

_LEAST_STEPS = 5
# Enough to hide the latency of an addition.
_INDEPENDENT_SUMS = 4


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    found = next(filter(None, map(_accumulation, sketch.feeds(structure.node))), None)
    if not found or not structure.across or math.prod(map(structure.steps, structure.order)) == 1:
        return
    if reused := _reused_along(structure, *found):
        _block(sketch, structure, reused, _shares_an_operand(structure, *found))
    elif not sketch.machine.gpu:
        vectors = math.prod(structure.cell.values()) * math.ceil(structure.lanes / sketch.machine.lanes(structure.node))
        more = min(
            math.ceil(_INDEPENDENT_SUMS / vectors),
            structure.region[structure.across] // structure.step(structure.across),
        )
        structure.cell[structure.across] = structure.cell.get(structure.across, 1) * max(more, 1)


def _accumulation(feed: Producer) -> tuple[Producer, Work] | None:
    work = feed.node.nests[-1].work
    is_one = feed.is_private and work.accumulates and not feed.node.swept and steps(work) >= _LEAST_STEPS
    return (feed, work) if is_one else None


def _operands(feed: Producer, work: Work) -> list[set[str]]:
    """For each, the variables that move it."""
    return [
        {origin for names in read.variables for name in names for origin in feed.moved_by.get(name, ())}
        for read in work.reads
    ]


def _shares_an_operand(structure: LoopStructure, feed: Producer, work: Work) -> bool:
    pairs = zip(work.reads, _operands(feed, work), strict=True)
    return any(moved and structure.across not in moved and None not in read.coordinates for read, moved in pairs)


def _reused_along(structure: LoopStructure, feed: Producer, work: Work) -> list[str]:
    """The variables that leave some vector operand as it is."""
    operands = _operands(feed, work)
    free = [name for name in structure.order if name != structure.across and structure.steps(name) > 1]
    return [name for name in free if any(structure.across in operand and name not in operand for operand in operands)]


def _block(sketch: Sketch, structure: LoopStructure, reused: list[str], is_outer_product: bool) -> None:
    machine, region, across = sketch.machine, structure.region, structure.across
    if machine.gpu:
        sides = [across, reused[0]] if is_outer_product else reused[:2]
        structure.cell = {name: _fitting(region[name], 4) for name in sides}
        return
    structure.lanes = min(structure.lanes, machine.lanes(structure.node))
    # The operands need registers too.
    vectors = _fitting(
        region[across] // structure.lanes, (4 if sketch.params.slides else 2) if machine.registers > 16 else 2
    )
    structure.cell = {
        across: vectors,
        reused[0]: _fitting(region[reused[0]], min(machine.registers * 3 // 4 // vectors, 8)),
    }
    if structure.is_outermost and structure.tile != region:
        # A task goes along the variable that reuses the vector operand, which then stays in a cache.
        structure.order = [*(name for name in structure.order if name != across), across]
        others = math.prod(structure.steps(name) for name in structure.order if name != reused[0])
        structure.tile = {reused[0]: math.ceil(region[reused[0]] / math.ceil(4 * machine.cores / others))}


def _fitting(extent: int, most: int) -> int:
    """The count that wastes least: in a tail, and in loading operands."""
    counts = range(1, max(1, min(extent, most)) + 1)
    return min(counts, key=lambda count: math.ceil(extent / count) * (count + 1))
