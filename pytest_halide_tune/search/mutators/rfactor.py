"""Splits a long reduction into partial ones, by `rfactor`, which threads or vectors can share."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.ir.model import Loop, Order
from pytest_halide_tune.schedule.tree import GUARD, PARALLEL, ROOT, VECTORIZED, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space import layouts, loops, rfactor
from pytest_halide_tune.search.space.estimate import Estimate

# With this many values to compute, a reduction has enough to share out as it is.
_MANY_VALUES = 1024


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if node.compute != ROOT or not rfactor.is_open(estimate.tree, node):
        return
    work = node.nests[1].work
    if math.prod(estimate.region(node.name)[name] for name in work.pure) >= _MANY_VALUES:
        return
    inner, outer = work.reduction[0], work.reduction[-1]
    lanes = 1024 if estimate.machine.gpu else 4 * estimate.machine.lanes(node)
    if (inner.extent or 0) >= lanes and len(work.pure) == len(node.args) and work.order is Order.ANY:
        yield Mutation("rfactor into lanes", 4, partial(_factored, estimate, node, inner, lanes, True), is_outer=True)
    if (size := (outer.extent or 0) // (256 if estimate.machine.gpu else 8 * estimate.machine.cores)) >= 1:
        yield Mutation("rfactor into tasks", 4, partial(_factored, estimate, node, outer, size, False), is_outer=True)


def _factored(estimate: Estimate, node: Node, loop: Loop, factor: int, keeps_inner: bool) -> tuple[Node, ...]:
    total, partials = rfactor.factored(node, loop, factor, keeps_inner=keeps_inner)
    partials, var = replace(partials, compute=ROOT), partials.args[-1].name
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
