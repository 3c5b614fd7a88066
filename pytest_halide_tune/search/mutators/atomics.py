"""Shares the steps of an integer sum or histogram out among threads, which add atomically.

Floats would be added in another order in each call, so they never are.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.schedule.tree import BLOCK, GUARD, ROOT, THREAD, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate

_TYPES = (("int32",), ("uint32",))
_THREADS = 256
# For one thread, so that it is worth starting.
_STEPS = (1, 16)


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    work = node.nests[-1].work
    if not (estimate.machine.gpu and node.types in _TYPES and work.accumulates):
        return
    if work.order is not Order.ANY or not work.reduction or node.nests[-1].atomic:
        return
    inner, *outer = work.reduction
    for count in (count for count in _STEPS if (inner.extent or 0) >= count * _THREADS):
        nest, thread = loops.split(replace(Nest.plain(work), atomic=True), inner.name, _THREADS, GUARD, "t", THREAD)
        if count > 1:
            nest, step = loops.split(nest, inner.name, count, GUARD, "i")
            nest = loops.move(nest, step, 0)
        blocks = [inner.name, *(loop.name for loop in outer[:2])]
        for name in (thread, *blocks):
            nest = loops.move(nest if name == thread else loops.mark(nest, name, BLOCK), name, len(nest.loops))
        yield Mutation(f"atomic, {count} steps a thread", 2, partial(_at_the_root, estimate, node, nest), is_outer=True)


def _at_the_root(estimate: Estimate, node: Node, update: Nest) -> tuple[Node, ...]:
    placed = node if node.compute == ROOT else layouts.placed(estimate, node, ROOT)
    return (placed.with_nest(len(node.nests) - 1, update),)
