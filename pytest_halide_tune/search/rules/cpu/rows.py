"""A softmax or a normalisation goes through a few rows at a time, so that they stay in the nearest cache."""

import functools
import math
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import GUARD, PARALLEL, SHIFT, UNROLLED, VECTORIZED, Nest, Node
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch, within
from pytest_halide_tune.search.rules.row_reductions import Rows, match, row_bytes
from pytest_halide_tune.search.rules.stencils import TASKS_FOR_A_CORE
from pytest_halide_tune.search.space import loops, rfactor
from pytest_halide_tune.search.space.estimate import Estimate, steps

# Rows at a time, each with the vectors of partial results that it has. Together they hide the latency of a step.
_SHAPES = ((4, 1), (2, 2), (1, 4), (8, 1), (4, 2))
_KEPT_BYTES = 128 << 10
# In operations. Anything cheaper is as quick to compute again as to load.
_COSTLY = 8
# In steps of the reductions. Less is not worth waking threads for.
_LITTLE_WORK = 1 << 16


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    if (found := match(estimate, node)) is None:
        return []
    costly = tuple(name for name in found.kept if found.tree[name].nests[0].work.operations >= _COSTLY)
    return [
        KernelSketch(
            f"rows by {rows} with {vectors} vectors, keeping {len(kept)}",
            functools.partial(_stage, estimate, found, rows, vectors, kept),
        )
        for kept in dict.fromkeys((costly, found.kept, ()))
        for rows, vectors in _SHAPES
        if rows <= estimate.whole(node)[found.outer[node.name][0]]
        if rows * sum(row_bytes(estimate, found, name) for name in kept) <= _KEPT_BYTES
    ]


def _stage(estimate: Estimate, found: Rows, rows: int, vectors: int, kept: tuple[str, ...]) -> tuple[Node, ...]:
    root, level = _root(estimate, found, rows)
    nodes = {node.name: node.inlined() for node in within(estimate, found.root) if not node.needs_storage}
    for node in (found.tree[name].inlined() for name in found.outer if name != root.name):
        outer, stored = found.outer[node.name], replace(node, compute=level, memory="Stack")
        if node.name in found.reductions:
            lanes = estimate.machine.lanes(node)
            total, partials = rfactor.factored(
                stored, node.nests[1].work.reduction[0], vectors * lanes, keeps_inner=True
            )
            nodes[total.name] = replace(total, nests=tuple(_rows_together(nest, outer[0]) for nest in total.nests))
            nests = (
                _by_lanes(_rows_together(nest, outer[0]), partials.args[-1].name, lanes) for nest in partials.nests
            )
            nodes[partials.name] = replace(partials, nests=tuple(nests), compute=level, memory="Stack")
        elif node.name in kept:
            nodes[node.name] = stored.with_nest(0, _along_rows(estimate, node, outer))
        else:
            is_a_statistic = len(node.args) == len(outer) and not node.wrapper
            nodes[node.name] = stored if is_a_statistic else node
    return (root, *nodes.values())


def _root(estimate: Estimate, found: Rows, rows: int) -> tuple[Node, Level]:
    """Also gives the loop that does one group of rows."""
    root, (row, *others) = found.root, found.outer[found.root.name]
    nest, _ = loops.split(_along_rows(estimate, root, (row, *others)), row, rows, SHIFT, "i")
    for name in others:
        nest = loops.fuse(nest, row, name)
    groups, group = loops.spans(nest, estimate.whole(root))[row].extent, row
    if groups * rows * sum(steps(found.tree[name].nests[1].work) for name in found.reductions) >= _LITTLE_WORK:
        size = math.ceil(groups / (TASKS_FOR_A_CORE * estimate.machine.cores))
        nest, group = loops.split(nest, row, size, GUARD, "g")
        nest = loops.mark(nest, row, PARALLEL)
    return replace(root, nests=(nest,), fast_path=None), Level(root.name, group)


def _along_rows(estimate: Estimate, node: Node, outer: tuple[str, ...]) -> Nest:
    nest, across = Nest.plain(node.nests[0].work), node.args[0].name
    lanes = min(2 * estimate.machine.lanes(node), 1 << int(math.log2(estimate.whole(node)[across])))
    return nest if across in outer else loops.split(nest, across, lanes, SHIFT, "v", VECTORIZED)[0]


def _rows_together(nest: Nest, row: str) -> Nest:
    return loops.move(loops.mark(nest, row, UNROLLED), row, 0)


def _by_lanes(nest: Nest, part: str, lanes: int) -> Nest:
    nest, lane = loops.split(nest, part, lanes, GUARD, "v", VECTORIZED)
    return loops.move(loops.move(loops.mark(nest, part, UNROLLED), part, 0), lane, 0)
