"""Reductions along rows, with all that is made of them, in one kernel: a softmax, or a normalisation.

A block takes a few whole rows. It keeps them in shared memory if several stages read them, and its threads share each
reduction by `rfactor`. Or, on CUDA, a warp takes a row, and its lanes add up their shares by shuffles, with no barrier.
"""

import functools
import math
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import GUARD, LANE, SHIFT, THREAD, UNROLLED, Nest, Node
from pytest_halide_tune.search.rules.gpu.threads import block_of
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch
from pytest_halide_tune.search.rules.row_reductions import LONGEST_FOR_A_BLOCK, Rows, match, row_bytes
from pytest_halide_tune.search.space import layouts, loops, rfactor
from pytest_halide_tune.search.space.estimate import Estimate, steps
from pytest_halide_tune.search.space.machine import SHARED_BYTES, WARP

_THREADS = 256
# In a block. With more, what does not vary by row, such as a gain, is loaded less often.
_ROWS = (8, 4, 2, 1)


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    if (found := match(estimate, node)) is None:
        return []
    extents = estimate.whole(node)
    count, first = math.prod(extents[name] for name in found.outer[node.name]), extents[found.outer[node.name][0]]
    lengths = (steps(found.tree[name].nests[1].work) for name in found.reductions)
    is_short = max(*lengths, math.prod(extents.values()) // count) <= LONGEST_FOR_A_BLOCK
    kept_bytes = sum(row_bytes(estimate, found, name) for name in found.kept)
    fitting = [rows for rows in _ROWS if rows <= first and count / rows >= estimate.machine.card.sms / 2]
    fitting = fitting or [1] * is_short
    choices = [(rows, True) for rows in fitting if found.kept and rows * kept_bytes <= 0.8 * SHARED_BYTES]
    by_blocks = [
        KernelSketch(
            f"rows by {rows}{' in shared memory' * keeps}", functools.partial(_kernel, estimate, found, rows, keeps)
        )
        for rows, keeps in (*choices, *((rows, False) for rows in fitting))
    ]
    # Halide can't shuffle wider values.
    has_shuffles = estimate.machine.card.is_cuda and all(found.tree[name].bits <= 32 for name in found.reductions)
    by_warps = [
        KernelSketch(f"rows by {rows} warps", functools.partial(_kernel_of_warps, estimate, found, rows))
        for rows in fitting[:2] * has_shuffles
    ]
    return by_blocks + by_warps


def _kernel(estimate: Estimate, found: Rows, rows: int, keeps: bool) -> tuple[Node, ...]:
    root, tree, outer = found.root, found.tree, found.outer
    nest, row = loops.split(Nest.plain(root.nests[0].work), outer[root.name][0], rows, SHIFT, "i")
    nest = layouts.on_blocks(
        _on_threads(estimate, nest, root, outer[root.name], row), [*outer[root.name]], estimate.whole(root)
    )
    nodes = [replace(root, nests=(nest,), fast_path=None), *_stale_copies(estimate, found)]
    block = block_of(nodes[0])
    for node in (tree[name].inlined() for name in outer if name != root.name):
        row, lanes = outer[node.name][0], _THREADS // rows
        if node.name in found.reductions:
            total, partials = rfactor.factored(node, node.nests[1].work.reduction[0], lanes, keeps_inner=True)
            nests = tuple(_on_threads(estimate, stage, total, outer[node.name], row) for stage in total.nests)
            nodes += [replace(total, nests=nests, compute=block), _by_lanes(partials, row, block)]
        elif keeps and node.name in found.kept:
            nest = _on_threads(estimate, node.nests[0], node, outer[node.name], row)
            nodes.append(replace(node, nests=(nest,), compute=block))
        else:
            nodes.append(node)
    return tuple(nodes)


def _kernel_of_warps(estimate: Estimate, found: Rows, rows: int) -> tuple[Node, ...]:
    root, outer = found.root, found.outer[found.root.name]
    nest, row = loops.split(Nest.plain(root.nests[0].work), outer[0], rows, SHIFT, "t", THREAD)
    inner = [arg.name for arg in root.args if arg.name not in outer]
    nest, lane = loops.split(nest, inner[0], WARP, GUARD, "l") if inner else loops.split(nest, row, 1, GUARD, "l")
    nest = loops.move(loops.mark(nest, lane, LANE), lane, nest.names.index(row) - 1)
    nodes = [replace(root, nests=(layouts.on_blocks(nest, [*outer], estimate.whole(root)),), fast_path=None)]
    nodes += _stale_copies(estimate, found)
    for node in (found.tree[name].inlined() for name in found.outer if name != root.name):
        if node.name not in found.reductions:
            nodes.append(node)
            continue
        total, partials = rfactor.factored(node, node.nests[1].work.reduction[0], WARP, keeps_inner=True)
        # The total's one value lives in the first lane.
        for func, name in ((total, found.outer[node.name][0]), (partials, partials.args[-1].name)):
            nests = tuple(loops.move(loops.mark(stage, name, LANE), name, len(stage.loops)) for stage in func.nests)
            nodes.append(replace(func, nests=nests, compute=Level(root.name, row)))
    return tuple(nodes)


def _stale_copies(estimate: Estimate, found: Rows) -> list[Node]:
    """Those that held the partial results which the kernel replaces. Inline, they are dropped."""
    return [node.inlined() for node in estimate.tree.nodes if node.wrapper and node.name not in found.tree.by_name]


def _on_threads(estimate: Estimate, nest: Nest, node: Node, outer: tuple[str, ...], row: str) -> Nest:
    """All the threads go along a row, and each does every row. With one value in a row, a thread takes a row."""
    inner = [arg.name for arg in node.args if arg.name not in outer]
    if not inner:
        return loops.move(loops.mark(nest, row, THREAD), row, len(nest.loops))
    for name in inner[1:] if estimate.whole(node)[inner[0]] < _THREADS else ():
        nest = loops.fuse(nest, inner[0], name)
    nest, thread = loops.split(nest, inner[0], _THREADS, GUARD, "t", THREAD)
    return loops.move(loops.move(loops.mark(nest, row, UNROLLED), row, 0), thread, len(nest.loops))


def _by_lanes(partials: Node, row: str, block: Level) -> Node:
    """A row of lanes is stored a little longer, so that the threads that add them up read from different banks."""
    lane, nests = partials.args[-1], []
    for nest in partials.nests:
        fused = loops.fuse(nest, lane.name, row)
        nests.append(loops.move(loops.mark(fused, lane.name, THREAD), lane.name, len(fused.loops)))
    first, *others = partials.storage
    storage = (replace(first, alignment=str((lane.extent or 0) + 1)), *others)
    return replace(partials, nests=tuple(nests), compute=block, storage=storage)
