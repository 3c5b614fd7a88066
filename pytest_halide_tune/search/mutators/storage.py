"""Where a Func is stored, in what memory, and in what layout."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import BLOCK, REGISTER, ROOT, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, becoming
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if node.is_output:
        return
    if not estimate.machine.gpu and node.compute != ROOT:
        yield from _levels(estimate, node)
        memory = "Auto" if node.memory == "Stack" else "Stack"
        yield Mutation(f"in {memory}", 0.8, becoming(replace(node, memory=memory)))
    if estimate.machine.gpu and node.compute and estimate.placement.gpu_depth(node.name, node.compute) == BLOCK:
        # Global memory is slower than shared, but leaves room for more blocks.
        memory = "Auto" if node.memory == "Heap" else "Heap"
        yield from [Mutation(f"in {memory}", 0.2, becoming(replace(node, memory=memory)))] * (node.memory != REGISTER)
    # An extern stage may count on the layout.
    if any(estimate.tree[use.consumer].is_extern for use in estimate.tree.uses[node.name]):
        return
    if not node.storage:
        return
    region, (first, *others) = estimate.region(node.name), node.storage
    for position, dimension in enumerate(others, 1):
        if region[dimension.name] > 1 and (position > 1 or region[dimension.name] <= SHORT_LOOP):
            for target in {0, 1} - {position}:
                order = [other for other in node.storage if other != dimension]
                order.insert(target, dimension)
                yield Mutation(f"layout {position} to {target}", 0.4, becoming(replace(node, storage=tuple(order))))
    if others and not estimate.machine.gpu and region[first.name] > 4 * estimate.machine.lanes(node):
        aligned = replace(first, alignment="" if first.alignment else str(estimate.machine.lanes(node)))
        yield Mutation(f"rows aligned to {aligned.alignment}", 0.8, becoming(replace(node, storage=(aligned, *others))))


def _levels(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    placement, unfolded = estimate.placement, tuple(replace(dimension, fold="") for dimension in node.storage)
    outer = [level for level in placement.paths[node.name][:-1] if repair.can_store_at(placement, node, level)]
    if node.store not in (None, node.compute) or node.hoist:
        yield Mutation("stored where computed", 0.5, becoming(replace(node, store=None, hoist=None, storage=unfolded)))
    for level in dict.fromkeys([*outer[:1], *outer[-1:]]):
        label = f"{level.func} {level.loop}"
        if level != node.store and not repair.has_whole_loops(node):
            yield Mutation(f"sliding from {label}", 1, becoming(replace(node, store=level, storage=unfolded)))
        if level != node.hoist and level == outer[0]:
            yield Mutation(f"hoisted to {label}", 1, becoming(replace(node, store=None, hoist=level, storage=unfolded)))
    if node.store in outer:
        now, stored = estimate.region(node.name), estimate.region(node.name, node.store)
        slid = [dimension for dimension in node.storage if stored[dimension.name] > now[dimension.name]]
        if len(slid) == 1:
            # Halide folds to a power of two by itself. The exact size takes less of a cache, and a division.
            folded = replace(slid[0], fold="" if slid[0].fold else str(now[slid[0].name]))
            storage = tuple(folded if dimension == slid[0] else dimension for dimension in node.storage)
            yield Mutation(f"folded {bool(folded.fold)}", 0.3, becoming(replace(node, storage=storage)))
