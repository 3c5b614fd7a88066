"""Mends what a change to one Func breaks in the others."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level, Prefetch
from pytest_halide_tune.schedule.tree import (
    BLOCK,
    GUARD,
    LANE,
    PARALLEL,
    ROOT,
    ROUND_UP,
    SERIAL,
    THREAD,
    UNROLLED,
    VECTORIZED,
    Nest,
    Node,
    Split,
    Tree,
)
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.placement import Placement

_CONCURRENT = (PARALLEL, VECTORIZED, BLOCK, THREAD, LANE)
_MOST_PASSES = 8


def repaired(tree: Tree, before: Estimate) -> Estimate | None:
    """Each Func ends up at a level that encloses its uses, as near as may be to where it was. None if that fails."""
    for _ in range(_MOST_PASSES):
        idle = [node.name for node in tree.nodes if _is_idle(tree, node)]
        estimate = Estimate(tree := tree.without(idle), before.machine)
        if any(
            _is_stranded(estimate.placement, node) and not _is_stranded(before.placement, node)
            for node in tree.nodes
            if node.is_kept
        ):
            return None
        mended = [
            new
            for node in tree.nodes
            if not node.is_kept
            and (new := _mended(estimate, _without_stale_sizes(estimate, node, before), before.placement)) != node
        ]
        if not mended:
            return estimate
        tree = tree.with_nodes(mended)
    return None


def _is_idle(tree: Tree, node: Node) -> bool:
    if node.is_kept or not node.made_from or any(node.name in other.made_from for other in tree.nodes):
        return False
    if node.wrapper is None:
        return not tree.uses[node.name]
    changes_nothing = node.compute is None and (not node.wrapper.is_clone or tree[node.wrapper.of].compute is None)
    return changes_nothing or not tree.uses[node.name]


def _without_stale_sizes(estimate: Estimate, node: Node, before: Estimate) -> Node:
    """A declared size that is too small fails an assertion, and inside an OpenCL kernel that is silent."""
    old = before.tree.by_name.get(node.name)
    if old is None or node.is_output or (node.bounds, node.storage) != (old.bounds, old.storage):
        return node
    if not (node.bounds or any(dimension.fold or dimension.bound for dimension in node.storage)):
        return node
    now, was = estimate.region(node.name), before.region(node.name)
    storage = tuple(
        dimension if now[dimension.name] == was[dimension.name] else replace(dimension, fold="", bound="")
        for dimension in node.storage
    )
    bounds = tuple(
        bound for bound in node.bounds if bound.min or not bound.extent or now[bound.name] == was[bound.name]
    )
    return replace(node, storage=storage, bounds=bounds)


def _is_stranded(placement: Placement, node: Node) -> bool:
    return any(
        level and level not in placement.locations[node.name] for level in (node.compute, node.store, node.hoist)
    )


def legal_locations(placement: Placement, name: str) -> Iterator[Level]:
    """Where a Func can be put: outside vectors, not among a kernel's blocks or threads, and not in an inline Func."""
    for level in placement.locations[name]:
        kind = placement.kind(level)
        if kind == VECTORIZED or (level != ROOT and placement.tree[level.func].compute is None):
            return
        is_among = kind in (BLOCK, THREAD, LANE) and not _is_innermost_of_its_kind(placement, level, kind)
        if not (is_among or _is_scattered(placement, level)):
            yield level


def _is_scattered(placement: Placement, level: Level) -> bool:
    """Whether a thread takes every n-th value within it. A producer would be computed for all those between, too."""
    nests = placement.tree[level.func].nests if level != ROOT else ()
    return any(
        split.kind == "split"
        and split.inner in nest.of_kind(THREAD)
        and split.outer in within
        and split.inner not in within
        for nest in nests
        if level.loop in nest.names and (within := nest.names[: nest.names.index(level.loop)])
        for split in nest.splits
    )


def _is_innermost_of_its_kind(placement: Placement, level: Level, kind: str) -> bool:
    kinds = (BLOCK,) if kind == BLOCK else (THREAD, LANE)
    nests = (nest for nest in placement.tree[level.func].nests if level.loop in nest.names)
    return all(nest.of_kind(*kinds)[:1] == [level.loop] for nest in nests)


def _mended(estimate: Estimate, node: Node, before: Placement) -> Node:
    placement = estimate.placement
    if node.compute is None or not placement.tree.uses[node.name]:
        return _with_sound_loops(placement, node)
    sites = placement.locations[node.name]
    # What Halide has already taken is not held to our narrower rules.
    is_known = before.tree.by_name.get(node.name) == node and before.paths[node.name] == placement.paths[node.name]
    is_known |= placement.is_in_a_warp(node)
    if node.compute not in (sites if is_known else legal_locations(placement, node.name)):
        open_now, was = list(legal_locations(placement, node.name)), before.paths.get(node.name, [ROOT])
        nearest = [level for level in open_now if level in was][-1]
        return moved(estimate, node, nearest if nearest != ROOT else _first_task(placement, open_now))
    if not (is_known or _suits(estimate, node, node.compute)):
        return layouts.placed(estimate, node, node.compute)
    store = node.store if can_store_at(placement, node, node.store) else None
    outermost = placement.paths[node.name].index(store or node.compute)
    hoist = (
        node.hoist
        if can_store_at(placement, node, node.hoist) and sites.index(node.hoist or ROOT) <= outermost
        else None
    )
    storage = node.storage if store == node.store else tuple(replace(dimension, fold="") for dimension in node.storage)
    return _with_sound_loops(placement, replace(node, store=store, hoist=hoist, storage=storage))


def _first_task(placement: Placement, sites: list[Level]) -> Level:
    return next((level for level in sites if placement.kind(level) in (PARALLEL, BLOCK)), ROOT)


def can_store_at(placement: Placement, node: Node, level: Level | None) -> bool:
    """Threads can't share storage that each of them fills."""
    path = placement.paths[node.name]
    return level in path and not any(
        placement.kind(other) in _CONCURRENT for other in path[path.index(level or ROOT) + 1 :]
    )


def moved(estimate: Estimate, node: Node, level: Level) -> Node:
    """It keeps its loops, and so what is computed within them, if they suit the new place."""
    if (
        node.compute is None
        or estimate.machine.gpu
        or has_whole_loops(node)
        or _is_register_tile(estimate, node, level)
    ):
        return layouts.placed(estimate, node, level)
    region = estimate.region(node.name, level)
    overshoots = any(
        split.kind == "split" and split.factor > loops.span_before(nest, index, region).extent
        for nest in node.nests
        for index, split in enumerate(nest.splits)
    )
    if overshoots or (level == ROOT != node.compute):
        return layouts.placed(estimate, node, level)
    nests = node.nests
    if PARALLEL in estimate.placement.within(node.name, level) and estimate.trips(level) >= 8 * estimate.machine.cores:
        nests = tuple(
            functools.reduce(lambda nest, loop: loops.mark(nest, loop, SERIAL), other.of_kind(PARALLEL), other)
            for other in nests
        )
    storage = tuple(replace(dimension, fold="", bound="") for dimension in node.storage)
    return replace(
        node, compute=level, nests=nests, storage=storage, bounds=tuple(bound for bound in node.bounds if bound.min)
    )


def _is_register_tile(estimate: Estimate, node: Node, level: Level) -> bool:
    return estimate.volume(node.name, level) <= layouts.REGISTER_TILE * estimate.machine.lanes(node) // 4


def has_whole_loops(node: Node) -> bool:
    """Whether it unrolls or vectorises over all that is needed of a variable, which must then be a small constant."""
    bounded = {bound.name for bound in node.bounds if bound.min and bound.extent}
    return any(
        not span.is_fixed and not bounded.issuperset(span.variables)
        for nest in node.nests
        for name, span in loops.spans(nest, {}).items()
        if name in nest.of_kind(VECTORIZED, UNROLLED)
    )


def _suits(estimate: Estimate, node: Node, level: Level) -> bool:
    if not estimate.machine.gpu:
        return True
    kinds = {loop.kind for nest in node.nests for loop in nest.loops}
    depth = estimate.placement.gpu_depth(node.name, level)
    return depth == (SERIAL if BLOCK in kinds else BLOCK if kinds & {THREAD, LANE} else THREAD) or not node.args


def _with_sound_loops(placement: Placement, node: Node) -> Node:
    nests = (
        replace(
            nest,
            compute_with=nest.compute_with
            if nest.compute_with and can_fuse(placement.tree, node, nest, nest.compute_with)
            else None,
            prefetches=tuple(
                prefetch for prefetch in nest.prefetches if _can_prefetch(placement, node, nest, prefetch)
            ),
        )
        for nest in node.nests
    )
    node, tree = replace(node, nests=tuple(nests)), placement.tree
    if node.compute != ROOT:
        return replace(node, registers=0, fast_path=None)
    if node.fast_path and (tree.shares_loops(node.name) or not tree.by_name.keys() >= {*node.fast_path.funcs}):
        return replace(node, fast_path=None)
    return node


def _can_prefetch(placement: Placement, node: Node, nest: Nest, prefetch: Prefetch) -> bool:
    source = placement.tree.by_name.get(prefetch.source)
    is_there = source is not None and source.compute in placement.paths[node.name]
    return is_there and {prefetch.at, prefetch.along} <= set(nest.names)


def can_fuse(tree: Tree, node: Node, nest: Nest, level: Level) -> bool:
    other = tree.by_name.get(level.func)
    if other is None or node.compute is None or other.compute != node.compute:
        return False
    return level.loop in nest.names and _outer_loops(nest, level) == _outer_loops(
        other.nests[max(level.stage, 0)], level
    )


def _outer_loops(nest: Nest, level: Level) -> list[object]:
    """With the splits that made them. Halide takes shared loops that were split unalike, and may leave values out."""
    shared = nest.loops[nest.names.index(level.loop) :] if level.loop in nest.names else ()
    names, found = {loop.name for loop in shared}, list[object]((loop.name, loop.kind) for loop in shared)
    for split in reversed(nest.splits):
        if names & {split.old, split.outer, split.inner}:
            names |= {split.outer, split.inner} if split.kind == "fuse" else {split.old}
            found.append((split.kind, split.old, split.outer, split.factor, split.tail))
    return found


def with_safe_tails(tree: Tree, fitting: Tree | None = None) -> list[Tree]:
    """For one that does not fit its workload: ever more of its splits guarded, from the cheapest cure on.

    Splits that it shares with a tree that does fit are left alone.
    """
    sound = {
        (node.name, node.compute, split)
        for node in (fitting.nodes if fitting else ())
        for nest in node.nests
        for split in nest.splits
    }

    def guarded(is_wanted: Callable[[Node, Split], bool]) -> Tree:
        def nest_of(node: Node, nest: Nest) -> Nest:
            splits = (
                replace(split, tail=GUARD)
                if split.tail and is_wanted(node, split) and (node.name, node.compute, split) not in sound
                else split
                for split in nest.splits
            )
            return replace(nest, splits=tuple(splits))

        editable = (node for node in tree.nodes if not node.is_kept)
        return tree.with_nodes(
            replace(node, nests=tuple(nest_of(node, nest) for nest in node.nests)) for node in editable
        )

    cures = [
        guarded(lambda node, split: split.tail == ROUND_UP),
        guarded(lambda node, split: split.tail == ROUND_UP or node.compute == ROOT),
        guarded(lambda node, split: True),
    ]
    # The generator's own bounds on an output stay whatever the tree says, so this only takes off the rules'.
    cures.append(
        cures[-1].with_nodes(replace(node, bounds=()) for node in cures[-1].nodes if node.is_output and not fitting)
    )
    return [other for other in dict.fromkeys(cures) if other != tree]
