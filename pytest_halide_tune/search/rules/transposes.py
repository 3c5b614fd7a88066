"""A transpose goes by square blocks, which are loaded as vectors and shuffled in registers.

On a GPU they go through shared memory, so that both the reads and the writes are coalesced.
"""

from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, PARALLEL, ROOT, UNROLLED, VECTORIZED, Node
from pytest_halide_tune.search.rules import scans
from pytest_halide_tune.search.rules.loop_structure import LoopStructure, on_a_cpu
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.machine import WARP
from pytest_halide_tune.search.space.wrappers import copy_for

# Larger blocks compile to worse shuffles.
_SIDE = 8
# On a GPU a block's side is a warp. Its rows are stored one longer, so that a column lies in different banks.
_ROWS_FOR_A_THREAD = 4


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if not (found := _transposed(sketch, node)):
        return levels
    if sketch.machine.gpu:
        return [ROOT]
    # A scan is best computed in strips, by the tasks of its own consumer.
    is_apart = scans.is_scan(found[0])
    return [
        level
        for level in levels
        if level and not (is_apart and PARALLEL in sketch.estimate.placement.within(node.name, level))
    ]


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    found = _transposed(sketch, structure.node)
    if found and sketch.machine.gpu and min(structure.region[structure.across], structure.region[found[1]]) >= WARP:
        structure.cell, structure.threads = {found[1]: _ROWS_FOR_A_THREAD}, (WARP, WARP // _ROWS_FOR_A_THREAD)
        structure.order.sort(key=lambda name: name != found[1])
    elif (
        found
        and not sketch.machine.gpu
        and min(structure.region[structure.across], structure.region[found[1]]) >= _SIDE
    ):
        structure.lanes, structure.cell = _SIDE, {found[1]: _SIDE}
        structure.order.sort(key=lambda name: name != found[1])


def finish(sketch: Sketch, node: Node) -> None:
    found, nest = _transposed(sketch, node), node.nests[0]
    if found and sketch.machine.gpu and node.compute == ROOT:
        _through_shared_memory(sketch, node, found[0])
    if (
        not found
        or sketch.machine.gpu
        or node.compute is None
        or sketch.estimate.extent_of(node.name, 0, UNROLLED) != _SIDE
    ):
        return
    level = Level(node.name, nest.names[loops.innermost_after(nest, VECTORIZED, UNROLLED)])
    (read,) = (read for read in nest.work.reads if read.source == found[0].name)
    along = [arg.name for arg, names in zip(found[0].args, read.variables, strict=True) if node.args[0].name in names]
    source = found[0]
    for is_turned in (False, True):
        block = copy_for(source, node.name)
        names = [arg.name for arg in block.args]
        structure = LoopStructure(
            block, 0, dict.fromkeys(names, 1) | dict.fromkeys((names[0], along[0]), _SIDE), False, names
        )
        structure.across, structure.lanes, structure.cell = names[0], _SIDE, {along[0]: _SIDE}
        storage = sorted(block.storage, key=lambda dimension: is_turned and dimension.name != along[0])
        sketch.put(source := replace(block, compute=level, nests=(on_a_cpu(structure),), storage=tuple(storage)))


def _through_shared_memory(sketch: Sketch, node: Node, source: Node) -> None:
    tile, level = copy_for(source, node.name), Level(node.name, node.nests[0].of_kind(BLOCK)[0])
    trial, first = sketch.trying(tile), tile.storage[0]
    if trial.region(tile.name, level)[first.name] == WARP and trial.volume(tile.name, level) <= WARP**2:
        tile = layouts.placed(trial, tile, level)
        sketch.put(replace(tile, storage=(replace(first, alignment=str(WARP + 1)), *tile.storage[1:])))


def _transposed(sketch: Sketch, node: Node) -> tuple[Node, str] | None:
    """The Func that it reads down the columns of, and its own variable that goes along that one's rows."""
    if len(node.nests) > 1 or len(node.args) < 2 or node.wrapper:
        return None
    reads, first = node.nests[0].work.reads, node.args[0].name
    for read in (read for read in reads if read.source in sketch.tree.by_name and read.count == 1):
        row, *others = read.variables or [set()]
        is_alone = sum(other.source == read.source for other in reads) == 1
        if (
            is_alone
            and len(row) == 1
            and first not in row
            and {first} in others
            and row <= set(node.nests[0].work.pure)
        ):
            return sketch.tree[read.source], min(row)
    return None
