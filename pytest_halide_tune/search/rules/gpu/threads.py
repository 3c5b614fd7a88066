"""How the families share a tile out among a block's threads."""

from collections.abc import Sequence

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, THREAD, UNROLLED, Nest, Node
from pytest_halide_tune.search.space import loops


def block_of(root: Node) -> Level:
    return Level(root.name, root.nests[0].of_kind(BLOCK)[0])


def dealt(nest: Nest, tile: Sequence[str], threads: int, rows: int, tail: str, row_suffix: str) -> Nest:
    """Neighbouring threads take neighbouring columns, and each takes a run of rows, which is its innermost loop."""
    nest, thread = loops.split(nest, tile[0], threads, tail, "t", THREAD)
    nest, outer = loops.move(loops.mark(nest, tile[0], UNROLLED), tile[0], 0), [thread]
    if tile[1:]:
        nest, row = loops.split(nest, tile[1], rows, tail, row_suffix, UNROLLED)
        nest, outer = loops.move(loops.mark(nest, tile[1], THREAD), row, 0), [thread, tile[1]]
    for name in outer:
        nest = loops.move(nest, name, len(nest.loops))
    return nest
