"""Finds reductions along rows, with all that is made of them, as in a softmax or a normalisation."""

import math
from dataclasses import dataclass

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.schedule.tree import Footprint, Node, Read, Tree
from pytest_halide_tune.search.space import rfactor
from pytest_halide_tune.search.space.estimate import Estimate, steps
from pytest_halide_tune.search.space.machine import WARP

# The least steps of a reduction, and of its innermost loop. On a GPU even a short row is best read by neighbours.
_LEAST_ON_A_CPU = (64, 32)
_LEAST_ON_A_GPU = (WARP // 2, WARP // 2)
# Rows of up to this length are done sooner by a block each than by further kernels that fill the card.
LONGEST_FOR_A_BLOCK = 1 << 15


@dataclass(frozen=True)
class Rows:
    root: Node
    # With no partial results.
    tree: Tree
    # For the root and each Func that only it needs, consumers first: the arguments that tell the rows apart.
    outer: dict[str, tuple[str, ...]]
    reductions: tuple[str, ...]
    # The Funcs whose rows are worth keeping.
    kept: tuple[str, ...]


def row_bytes(estimate: Estimate, found: Rows, name: str) -> int:
    node = found.tree[name]
    extents = (extent for arg, extent in estimate.whole(node).items() if arg not in found.outer[name])
    return math.prod(extents) * max(1, node.bits // 8) * len(node.types)


def match(estimate: Estimate, root: Node) -> Rows | None:
    if root.is_input or root.nests[1:] or not any(node.nests[1:] for node in estimate.tree.nodes):
        return None
    tree = _without_partials(estimate.tree, root, on_a_gpu=estimate.machine.gpu)
    names, least = [arg.name for arg in root.args], _LEAST_ON_A_GPU if estimate.machine.gpu else _LEAST_ON_A_CPU
    for inner in range(len(names)):
        outer = _along(tree, root, tuple(names[inner:]))
        reductions = tuple(name for name in outer if tree[name].nests[1:])
        if reductions and all(_is_along_a_row(tree, tree[name], outer[name], least) for name in reductions):
            return Rows(root, tree, outer, reductions, _forks(tree, outer))
    return None


def _without_partials(tree: Tree, root: Node, *, on_a_gpu: bool) -> Tree:
    """The kernel makes its own for lanes. On a GPU, it needs none for blocks unless a row is very long."""
    for node in reversed(tree.nodes):
        made = node.factored
        if not made or node.name in root.made_from or node.name == root.name:
            continue
        if not any(other.factored and other.factored.of == node.name for other in tree.nodes):
            total = rfactor.unfactored(tree[made.of], tree[node.name])
            fits_a_block = on_a_gpu and not total.factored and steps(total.nests[1].work) <= LONGEST_FOR_A_BLOCK
            if made.kept == made.split.inner or fits_a_block:
                tree = tree.without([node.name]).with_nodes([total])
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


def _is_along_a_row(tree: Tree, node: Node, outer: tuple[str, ...], least: tuple[int, int]) -> bool:
    work = node.nests[-1].work
    if len(node.nests) != 2 or work.pure != outer or node.swept or not (work.accumulates and work.order is Order.ANY):
        return False
    # A product reads no row of its own for each value.
    own = (read for read in work.reads if set().union(*read.variables) >= set(outer))
    own = (read for read in own if not _is_across_sums(read, work.reduction[0].name, outer))
    along = {name for read in own for name in tree.along_rows(read)}
    return steps(work) >= least[0] and work.reduction[0].name in along and (work.reduction[0].extent or 0) >= least[1]


def _is_across_sums(read: Read, loop: str, outer: tuple[str, ...]) -> bool:
    """Whether neighbouring values belong to different sums, as they do for lanes and for a sliding window."""
    factors = (dict(footprint.terms) for footprint in read.coordinates if footprint)
    return any(abs(own[name]) <= abs(own.get(loop, 0)) for own in factors for name in outer if name in own)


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
