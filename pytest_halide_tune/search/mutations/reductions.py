"""Splits a long reduction into partial ones, by `rfactor`, which threads or vectors can share."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.pipeline.model import Loop
from pytest_halide_tune.pipeline.tree import (
    GUARD,
    PARALLEL,
    ROOT,
    VECTORIZED,
    Factored,
    Nest,
    Node,
    Reach,
    Read,
    Split,
    Work,
    plain_storage,
)
from pytest_halide_tune.search.mutations.option import Option
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate

_LONG = 512
# With this many values to compute, a reduction has enough to share out as it is.
_MANY_VALUES = 1024


def options(estimate: Estimate, node: Node) -> Iterator[Option]:
    if node.wrapper or node.compute != ROOT or len(node.nests) != 2:
        return
    work = node.nests[1].work
    is_taken = any(node.name in one.made_from for one in estimate.tree.nodes)
    values = math.prod(estimate.region(node.name)[name] for name in work.pure)
    if is_taken or not (work.accumulates and work.reduction) or values >= _MANY_VALUES:
        return
    inner, outer = work.reduction[0], work.reduction[-1]
    if math.prod(one.extent or 1 for one in work.reduction) < _LONG:
        return
    lanes = 1024 if estimate.machine.gpu else 4 * estimate.machine.lanes(node)
    if (inner.extent or 0) >= lanes and len(work.pure) == len(node.args):
        yield Option("rfactor into lanes", 4, partial(_factored, estimate, node, inner, lanes, True), is_outer=True)
    if (size := (outer.extent or 0) // (256 if estimate.machine.gpu else 8 * estimate.machine.cores)) >= 1:
        yield Option("rfactor into tasks", 4, partial(_factored, estimate, node, outer, size, False), is_outer=True)


def _factored(estimate: Estimate, node: Node, loop: Loop, factor: int, keeps_inner: bool) -> tuple[Node, ...]:
    nest, name = node.nests[1], f"{node.name}_intm"
    outer, inner, var = (loops.fresh(nest, loop.name, suffix) for suffix in ("o", "i", "part"))
    parts = Loop(outer, math.ceil((loop.extent or 1) / factor)), Loop(inner, factor, True)
    left, kept = parts if keeps_inner else parts[::-1]
    meaning = ((outer if keeps_inner else var, factor), (var if keeps_inner else inner, 1))
    args, names = (*node.args, Loop(var, kept.extent)), tuple(arg.name for arg in node.args)
    partial_work = Work(
        (*nest.work.pure, var),
        tuple(left if one == loop else one for one in nest.work.reduction),
        tuple(_substituted(read, loop.name, meaning) for read in nest.work.reads),
        accumulates=True,
    )
    made = Factored(node.name, 1, Split("split", loop.name, outer, inner, factor, GUARD), kept.name, var)
    storage = plain_storage((args[-1], *node.args) if keeps_inner else args)
    nests = Nest.plain(Work((*names, var))), Nest.plain(partial_work)
    partials = Node(name, args, nests, node.bits, factored=made, compute=ROOT, storage=storage)
    read = Read(name, tuple(Reach(((one, 1),)) for one in (*names, kept.name)))
    total = node.with_nest(1, Nest.plain(Work(names, (kept,), (read,), accumulates=True)))
    after = Estimate(estimate.tree.with_nodes([total, partials]), estimate.machine)
    partials = layouts.placed(after, partials, ROOT)
    return layouts.placed(after, total, ROOT), partials if keeps_inner or estimate.machine.gpu else _a_task_each(
        partials, var, estimate
    )


def _a_task_each(node: Node, var: str, estimate: Estimate) -> Node:
    for stage, old in enumerate(node.nests):
        nest = Nest.plain(old.work)
        if old.work.pure[:-1]:
            nest = loops.with_inner(nest, old.work.pure[0], estimate.machine.lanes(node), GUARD, VECTORIZED)
        node = node.with_nest(stage, loops.mark(nest, var, PARALLEL))
    return node


def _substituted(read: Read, variable: str, meaning: tuple[tuple[str, int], ...]) -> Read:
    def terms(reach: Reach) -> Iterator[tuple[str, int]]:
        for name, factor in reach.terms:
            yield from ((part, factor * scale) for part, scale in meaning) if name == variable else [(name, factor)]

    return replace(read, coordinates=tuple(one and replace(one, terms=tuple(terms(one))) for one in read.coordinates))
