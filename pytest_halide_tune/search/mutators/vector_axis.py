"""Vectorizes a Func along another variable, where that makes dense loads of its gathers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.schedule.tree import GUARD, ROOT, SHIFT, VECTORIZED, Nest, Node, Read, Tree
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space import layouts, loops, repair, validity
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate
from pytest_halide_tune.search.space.wrappers import copy_for

# Of narrow vectors, which would otherwise each pay for a loop's step and their addresses.
_UNROLLED = 8


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if estimate.machine.gpu or node.is_output or node.needs_storage:
        return
    tree, stage = estimate.tree, len(node.nests) - 1
    for read in estimate.gathers(node.name, stage):
        if (source := tree.by_name.get(read.source)) and not (source.is_kept or any(tree.wrappers_of(source.name))):
            for name in [name for name in read.dense if name in node.nests[stage].work.pure][:2]:
                yield Mutation(f"vectors along {name}", 8, partial(_along, estimate, node, read, name), is_outer=True)


def with_fewer_gathers(estimate: Estimate) -> Tree | None:
    """The one such change that is estimated to save the most. None if none saves anything."""
    tree = estimate.tree
    offers = (option for node in tree.nodes if tree.uses[node.name] for option in options(estimate, node))
    changed = (repair.repaired(tree.with_nodes(option.edit()), estimate) for option in offers)
    work = {child.tree: sum(child.work.values()) for child in changed if child and validity.is_valid(child, estimate)}
    best = min(work, key=work.__getitem__, default=None)
    return best if best and work[best] < sum(estimate.work.values()) else None


def _along(estimate: Estimate, node: Node, read: Read, name: str) -> tuple[Node, ...]:
    """Both are stored with that variable innermost. The Func moves outwards until it has a whole vector to do."""
    wanted = min(estimate.machine.lanes(node), estimate.whole(node)[name])
    path = estimate.placement.paths[node.name]
    levels = [level for level in repair.legal_locations(estimate.placement, node.name) if level in path]
    level = next((level for level in reversed(levels) if estimate.region(node.name, level)[name] >= wanted), ROOT)
    across, node = estimate.across(node.name, len(node.nests) - 1), _innermost(node, name)
    node = layouts.placed(estimate, node, level)
    if wanted <= SHORT_LOOP and level != ROOT:
        steps = min(_UNROLLED, estimate.region(node.name, level)[across])
        nests = (
            _narrow(nest, name, wanted, across, steps, GUARD if at else SHIFT) for at, nest in enumerate(node.nests)
        )
        node = replace(node, nests=tuple(nests))
    source = estimate.tree[read.source]
    axis = source.args[read.dense[name]].name
    if source.is_input or source.is_output:
        source = copy_for(source, node.name)
    if source.compute and source.storage[0].name == axis:
        return (node,)
    source = _innermost(source, axis)
    if source.compute and wanted <= SHORT_LOOP:
        return node, source
    trial = Estimate(estimate.tree.with_nodes([node, source]), estimate.machine)
    is_outside = source.compute in trial.placement.paths[node.name]
    return node, layouts.placed(trial, source, source.compute if source.compute and is_outside else level)


def _innermost(node: Node, name: str) -> Node:
    plain = tuple(replace(dimension, alignment="") for dimension in node.storage)
    return replace(node, storage=plain).with_innermost(name)


def _narrow(nest: Nest, name: str, lanes: int, across: str, steps: int, tail: str) -> Nest:
    nest = loops.unroll_innermost(Nest.plain(nest.work), across, steps, tail)
    nest, lane = loops.split(nest, name, lanes, tail, "v", VECTORIZED)
    return loops.move(nest, lane, 0)
