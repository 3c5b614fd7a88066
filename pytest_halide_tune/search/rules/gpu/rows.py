"""Reductions along rows, with all that is made of them, in one kernel: a softmax, or a normalisation.

A block takes a few whole rows. It keeps them in shared memory if several stages read them, and its threads share each
reduction by `rfactor`.
"""

import functools
import math
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import GUARD, SHIFT, THREAD, UNROLLED, Footprint, Nest, Node, Tree
from pytest_halide_tune.search.rules.gpu.kernel_sketch import KernelSketch, block_of
from pytest_halide_tune.search.space import layouts, loops, rfactor
from pytest_halide_tune.search.space.estimate import Estimate, steps
from pytest_halide_tune.search.space.machine import SHARED_BYTES, WARP

_THREADS = 256
# In a block. With more, what does not vary by row, such as a gain, is loaded less often.
_ROWS = (8, 4, 2, 1)
_LEAST_LENGTH = 2 * WARP


@dataclass(frozen=True)
class _Rows:
    root: Node
    # With no partial results.
    tree: Tree
    # For the root and each Func that only it needs, consumers first: the arguments that tell the rows apart.
    outer: dict[str, tuple[str, ...]]
    reductions: tuple[str, ...]
    # The Funcs whose rows are worth keeping.
    kept: tuple[str, ...]


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    if node.nests[1:] or (found := _match(estimate, node)) is None:
        return []
    extents = estimate.whole(node)
    count, first = math.prod(extents[name] for name in found.outer[node.name]), extents[found.outer[node.name][0]]
    row_bytes = sum(_row_bytes(estimate, found, name) for name in found.kept)
    fitting = [rows for rows in _ROWS if rows <= first and count / rows >= estimate.machine.card.sms / 2]
    choices = [(rows, True) for rows in fitting if found.kept and rows * row_bytes <= 0.8 * SHARED_BYTES]
    return [
        KernelSketch(
            f"rows by {rows}{' in shared memory' * keeps}", functools.partial(_kernel, estimate, found, rows, keeps)
        )
        for rows, keeps in (*choices, *((rows, False) for rows in fitting))
    ]


def _row_bytes(estimate: Estimate, found: _Rows, name: str) -> int:
    node = found.tree[name]
    extents = (extent for arg, extent in estimate.whole(node).items() if arg not in found.outer[name])
    return math.prod(extents) * max(1, node.bits // 8) * len(node.types)


def _match(estimate: Estimate, root: Node) -> _Rows | None:
    if root.is_input or not any(node.nests[1:] for node in estimate.tree.nodes):
        return None
    tree = _without_lanes(estimate.tree, root)
    names = [arg.name for arg in root.args]
    for inner in range(len(names)):
        outer = _along(tree, root, tuple(names[inner:]))
        reductions = tuple(name for name in outer if tree[name].nests[1:])
        if reductions and all(_is_along_a_row(tree[name], outer[name]) for name in reductions):
            return _Rows(root, tree, outer, reductions, _forks(tree, outer))
    return None


def _without_lanes(tree: Tree, root: Node) -> Tree:
    """With no partial results for lanes: the kernel makes its own."""
    for node in tree.nodes:
        made = node.factored
        if not made or made.kept != made.split.inner or node.name in root.made_from:
            continue
        if not any(other.factored and other.factored.of == node.name for other in tree.nodes):
            tree = tree.without([node.name]).with_nodes([rfactor.unfactored(tree[made.of], node)])
    return tree


def _along(tree: Tree, root: Node, rows: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """The Funcs of which each of the root's rows needs just one row, and that nothing else needs."""
    outer = {root.name: rows}
    for node in tree.consumers_first:
        uses = tree.uses[node.name]
        if node.name == root.name or node.is_output or node.is_kept or len(node.args) < len(rows):
            continue
        if uses and all(
            use.consumer in outer
            and use.read.coordinates[-len(rows) :] == tuple(Footprint(((name, 1),)) for name in outer[use.consumer])
            for use in uses
        ):
            outer[node.name] = tuple(arg.name for arg in node.args[-len(rows) :])
    return outer


def _is_along_a_row(node: Node, outer: tuple[str, ...]) -> bool:
    work = node.nests[-1].work
    if len(node.nests) != 2 or work.pure != outer or node.swept or not (work.accumulates and work.order is Order.ANY):
        return False
    # A product reads no row of its own for each value.
    own = (read for read in work.reads if set().union(*read.variables) >= set(outer))
    along = {name for read in own for name in read.variables[0]}
    return steps(work) >= _LEAST_LENGTH and work.reduction[0].name in along and (work.reduction[0].extent or 0) >= WARP


def _forks(tree: Tree, outer: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The Funcs that several stages need, as late as nothing before them is needed in another way."""
    root, *others = outer
    hosts, forks = {root: {root}}, []
    for node in map(tree.__getitem__, others):
        hosts[node.name] = set().union(*(hosts[use.consumer] for use in tree.uses[node.name]))
        sources = {read.source for read in node.nests[0].work.reads if read.source in outer}
        is_last = all(use.consumer == node.name for source in sources for use in tree.uses[source])
        is_a_fork = len(hosts[node.name]) > 1 and is_last and len(node.args) > len(outer[node.name])
        if node.nests[1:] or is_a_fork:
            hosts[node.name] = {node.name}
        forks += [node.name] * is_a_fork
    return tuple(forks)


def _kernel(estimate: Estimate, found: _Rows, rows: int, keeps: bool) -> tuple[Node, ...]:
    root, tree, outer = found.root, found.tree, found.outer
    nest, row = loops.split(Nest.plain(root.nests[0].work), outer[root.name][0], rows, SHIFT, "i")
    nest = layouts.on_blocks(
        _on_threads(estimate, nest, root, outer[root.name], row), [*outer[root.name]], estimate.whole(root)
    )
    nodes = [replace(root, nests=(nest,), fast_path=None)]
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
    """A row of lanes is stored one longer, so that the threads that add them up read from different banks."""
    lane, nests = partials.args[-1], []
    for nest in partials.nests:
        fused = loops.fuse(nest, lane.name, row)
        nests.append(loops.move(loops.mark(fused, lane.name, THREAD), lane.name, len(fused.loops)))
    padded = replace(partials.storage[0], alignment=str((lane.extent or 0) + 1))
    return replace(partials, nests=tuple(nests), compute=block, storage=(padded, *partials.storage[1:]))
