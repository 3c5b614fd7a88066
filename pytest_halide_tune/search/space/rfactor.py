"""What `rfactor` makes of a reduction: partial results, and their total."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.ir.model import Loop, Order
from pytest_halide_tune.schedule.tree import (
    GUARD,
    Footprint,
    Nest,
    Node,
    Read,
    RFactor,
    Split,
    Tree,
    Work,
    plain_storage,
)
from pytest_halide_tune.search.space import loops

_LONG = 512


def is_open(tree: Tree, node: Node) -> bool:
    """Whether it has one update, a long accumulation that is not factored yet. Halide checks that it is associative."""
    if node.wrapper or len(node.nests) != 2 or any(node.name in other.made_from for other in tree.nodes):
        return False
    work = node.nests[1].work
    return (
        work.accumulates
        and work.order is not Order.FIXED
        and math.prod(loop.extent or 1 for loop in work.reduction) >= _LONG
    )


def factored(node: Node, loop: Loop, factor: int, *, keeps_inner: bool) -> tuple[Node, Node]:
    """The total and the partial results, which are yet to be placed. One part of the split loop tells them apart."""
    nest, name = node.nests[1], f"{node.name}_intm"
    outer, inner, var = (loops.fresh(nest, loop.name, suffix) for suffix in ("o", "i", "part"))
    parts = Loop(outer, math.ceil((loop.extent or 1) / factor)), Loop(inner, factor, True)
    left, kept = parts if keeps_inner else parts[::-1]
    meaning = ((outer if keeps_inner else var, factor), (var if keeps_inner else inner, 1))
    args, names = (*node.args, Loop(var, kept.extent)), tuple(arg.name for arg in node.args)
    partial_work = Work(
        (*nest.work.pure, var),
        tuple(left if other == loop else other for other in nest.work.reduction),
        tuple(_substituted(read, loop.name, meaning) for read in nest.work.reads),
        accumulates=True,
        operations=nest.work.operations,
        order=nest.work.order,
    )
    made = RFactor(node.name, 1, Split("split", loop.name, outer, inner, factor, GUARD), kept.name, var)
    storage = plain_storage((args[-1], *node.args) if keeps_inner else args)
    nests = Nest.plain(Work((*names, var))), Nest.plain(partial_work)
    partials = Node(name, args, nests, node.bits, factored=made, storage=storage, types=node.types)
    read = Read(name, tuple(Footprint(((name, 1),)) for name in (*names, kept.name)))
    total = node.with_nest(
        1, Nest.plain(Work(names, (kept,), (read,), accumulates=True, operations=1, order=nest.work.order))
    )
    return total, partials


def unfactored(total: Node, partials: Node) -> Node:
    """Undoes `factored`."""
    assert partials.factored
    split, var, work = partials.factored.split, partials.factored.var, partials.nests[1].work
    left = split.outer if partials.factored.kept == split.inner else split.inner
    whole = (
        Loop(split.old, (loop.extent or 1) * (partials.args[-1].extent or 1)) if loop.name == left else loop
        for loop in work.reduction
    )
    outer, inner = (left, var) if left == split.outer else (var, left)
    reads = (_substituted(_substituted(read, outer, ()), inner, ((split.old, 1),)) for read in work.reads)
    return total.with_nest(
        1, Nest.plain(replace(work, pure=work.pure[:-1], reduction=tuple(whole), reads=tuple(reads)))
    )


def _substituted(read: Read, variable: str, meaning: tuple[tuple[str, int], ...]) -> Read:
    def terms(reach: Footprint) -> Iterator[tuple[str, int]]:
        for name, factor in reach.terms:
            yield from ((part, factor * scale) for part, scale in meaning) if name == variable else [(name, factor)]

    return replace(
        read,
        coordinates=tuple(
            footprint and replace(footprint, terms=tuple(terms(footprint))) for footprint in read.coordinates
        ),
    )
