"""Pointwise work moves 128 bits at a time, and each thread does several rows if they share what they load."""

import math
from dataclasses import replace
from functools import partial

from pytest_halide_tune.schedule.tree import Footprint, Node, Read
from pytest_halide_tune.search.rules import loop_structure
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch, within
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.space import fast_paths
from pytest_halide_tune.search.space.estimate import Estimate, Region
from pytest_halide_tune.search.space.machine import WARP

# Halide has wide loads only for four values of 32 bits.
_LANES = 4
# Likeliest first. A thread's rows share the work of finding their addresses.
_ROWS = (4, 2, 8, 1)


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    region, inner = estimate.whole(node), list(within(estimate, node))
    if node.nests[1:] or not node.args or any(other.compute or other.nests[1:] for other in inner):
        return []
    order = [dimension.name for dimension in node.storage]
    reads = [(func, read) for func in (node, *inner) for read in func.nests[0].work.reads]
    if region[order[0]] % _LANES or region[order[0]] < WARP or not all(_is_in_step(*pair) for pair in reads):
        return []
    if not (estimate.machine.card.is_cuda and (fast_path := fast_paths.for_rows_of(estimate, node, _LANES))):
        return []
    card, vectors = estimate.machine.card, math.prod(region.values()) // _LANES
    # A bias is loaded once for all of a thread's rows, as long as that leaves threads to fill the card.
    shares_loads = any(
        read.coordinates[:1] and read.variables[0] == {func.args[0].name} and len(read.coordinates) < len(func.args)
        for func, read in reads
    )
    most = min(vectors / (card.sms * card.warps_per_sm * WARP / 4), region[order[1]]) if order[1:] else 1
    counts = [rows for rows in (sorted(_ROWS, reverse=True) if shares_loads else _ROWS) if rows <= max(most, 1)]
    return [
        KernelSketch(f"pointwise in {rows} rows", partial(_kernel, replace(node, fast_path=fast_path), region, rows))
        for rows in counts
    ]


def _is_in_step(func: Node, read: Read) -> bool:
    """Whether a vector of the Func reads a whole vector, or one value."""
    across = func.args[0].name if func.args else ""
    moved = [(position, read.coordinates[position]) for position, names in enumerate(read.variables) if across in names]
    return None not in read.coordinates and moved in ([], [(0, Footprint(((across, 1),)))])


def _kernel(node: Node, region: Region, rows: int) -> tuple[Node, ...]:
    order = [dimension.name for dimension in node.storage]
    structure = LoopStructure(node, 0, region, True, order, across=order[0], lanes=_LANES)
    structure.cell = dict.fromkeys(order[1:2], rows)
    return (node.with_nest(0, loop_structure.as_a_kernel(structure)),)
