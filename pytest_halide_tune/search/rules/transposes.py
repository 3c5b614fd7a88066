"""A transpose goes by square blocks, which are loaded as vectors and shuffled in registers.

On a GPU they go through shared memory, so that both the reads and the writes are coalesced.
"""

from dataclasses import replace
from typing import NamedTuple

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
_LEAST_ROWS = 32
# On a GPU a block's side is a warp. Its rows are stored one longer, so that a column lies in different banks.
_ROWS_FOR_A_THREAD = 4


class _Transpose(NamedTuple):
    reader: Node
    source: Node
    # The reader's variable that goes along the source's rows, and the source's that goes along the reader's.
    down: str
    along: str


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if not (found := _turning(sketch, node)):
        return levels
    if None in levels and (host := _host_of(sketch, node)) and _transposed(sketch, host) == found:
        return [None]
    if sketch.machine.gpu:
        return [ROOT]
    # A scan is best computed in strips, by the tasks of its own consumer.
    is_apart = scans.is_scan(found.source)
    return [
        level
        for level in levels
        if level and not (is_apart and PARALLEL in sketch.estimate.placement.within(node.name, level))
    ]


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    if not (found := _transposed(sketch, structure.node)) or found.down == structure.across:
        return
    if min(structure.region[structure.across], structure.region[found.down]) < (WARP if sketch.machine.gpu else _SIDE):
        return
    structure.order.sort(key=lambda name: name != found.down)
    if sketch.machine.gpu:
        structure.cell, structure.threads = {found.down: _ROWS_FOR_A_THREAD}, (WARP, WARP // _ROWS_FOR_A_THREAD)
        return
    structure.lanes, structure.cell = _SIDE, {found.down: _SIDE}
    if found.source.is_input and found.down in structure.tile:
        # A task uses all of each cache line that it loads.
        structure.tile[found.down] = max(structure.tile[found.down], _LEAST_ROWS)


def finish(sketch: Sketch, node: Node) -> None:
    if not (host := _host_of(sketch, node)) or not (found := _transposed(sketch, host)) or found.reader != node:
        return
    if sketch.machine.gpu:
        if host.compute == ROOT:
            _through_shared_memory(sketch, host, found)
    elif sketch.estimate.extent_of(host.name, 0, UNROLLED) == _SIDE:
        _through_registers(sketch, host, found)


def _through_registers(sketch: Sketch, host: Node, found: _Transpose) -> None:
    nest, source = host.nests[0], found.source
    level = Level(host.name, nest.names[loops.innermost_after(nest, VECTORIZED, UNROLLED)])
    for is_turned in (False, True):
        block = copy_for(source, found.reader.name)
        names = [arg.name for arg in block.args]
        region = dict.fromkeys(names, 1) | dict.fromkeys((names[0], found.along), _SIDE)
        structure = LoopStructure(
            block, 0, region, False, names, across=names[0], lanes=_SIDE, cell={found.along: _SIDE}
        )
        storage = sorted(block.storage, key=lambda dimension: is_turned and dimension.name != found.along)
        sketch.put(source := replace(block, compute=level, nests=(on_a_cpu(structure),), storage=tuple(storage)))


def _through_shared_memory(sketch: Sketch, host: Node, found: _Transpose) -> None:
    tile, level = copy_for(found.source, found.reader.name), Level(host.name, host.nests[0].of_kind(BLOCK)[0])
    trial, first = sketch.trying(tile), tile.storage[0]
    if trial.region(tile.name, level)[first.name] == WARP and trial.volume(tile.name, level) <= WARP**2:
        tile = layouts.placed(trial, tile, level)
        sketch.put(replace(tile, storage=(replace(first, alignment=str(WARP + 1)), *tile.storage[1:])))


def _host_of(sketch: Sketch, node: Node) -> Node | None:
    """The stored Func whose loops compute it, if there is just one."""
    if node.compute:
        return node
    hosts = [sketch.tree[name] for name, _ in sketch.estimate.copies(node.name)] if _turning(sketch, node) else []
    return hosts[0] if len(hosts) == 1 else None


def _transposed(sketch: Sketch, node: Node) -> _Transpose | None:
    """It may be done by a Func that only this one needs, and only at its own coordinates."""
    waiting, seen = [node], {node.name}
    for func in waiting:
        if found := _turning(sketch, func):
            return found
        for read in func.nests[0].work.reads if len(func.nests) == 1 else ():
            source = sketch.tree.by_name.get(read.source)
            if source and source.name not in seen and not source.compute and source.args == node.args:
                seen.add(source.name)
                is_own = all(use.consumer in seen for use in sketch.tree.uses[source.name])
                waiting += [source] * (is_own and sketch.tree.is_pointwise(source.name))
    return None


def _turning(sketch: Sketch, node: Node) -> _Transpose | None:
    if len(node.nests) > 1 or len(node.args) < 2 or node.wrapper:
        return None
    reads, first = node.nests[0].work.reads, node.args[0].name
    for read in (read for read in reads if read.source in sketch.tree.by_name and read.count == 1):
        row, *others = read.variables or [set()]
        is_alone = sum(other.source == read.source for other in reads) == 1
        if is_alone and len(row) == 1 and first not in row and {first} in others and row <= {*node.nests[0].work.pure}:
            source = sketch.tree[read.source]
            return _Transpose(node, source, min(row), source.args[1 + others.index({first})].name)
    return None
