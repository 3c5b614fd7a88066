"""Computes a Func at another level, at the root, or inline."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import PARALLEL, ROOT, SERIAL, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, becoming
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import Estimate

_LARGE_BYTES = 4 << 20


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if node.is_output or node.is_input:
        return
    placement = estimate.placement
    if node.compute is not None and not node.needs_storage:
        is_read_once = sum(use.read.count for use in estimate.tree.uses[node.name]) == 1
        yield Mutation("inline", 3 if is_read_once or node.wrapper else 1.5, becoming(node.inlined()))
    sites = _distinct(estimate, node, list(repair.legal_locations(placement, node.name)))
    here = placement.paths[node.name]
    for level in (level for level in sites if level != node.compute):
        distance = abs(sum(level in here for level in sites) - 1 - sites.index(level))
        prior = (1.5 if node.compute else 3 / len(sites)) / (max(1, distance) if node.compute else 1)
        # A Func that leaves the root saves a trip through memory, and the allocation of all of it.
        prior *= 2 if node.compute == ROOT and estimate.size_in_bytes(node.name) > _LARGE_BYTES else 1
        label = "the root" if level == ROOT else f"{level.func} {level.loop}"
        origin = "from" if node.compute else "store"
        yield Mutation(
            f"{origin} {node.compute and node.compute.loop} at {label}",
            prior,
            partial(_at, estimate, node, level, False),
            is_outer=True,
        )
        if not estimate.machine.gpu and placement.kind(level) == SERIAL and level != ROOT:
            yield Mutation(
                f"{origin} {node.compute and node.compute.loop} sliding at {label}",
                prior / 2,
                partial(_at, estimate, node, level, True),
            )


def _distinct(estimate: Estimate, node: Node, sites: list[Level]) -> list[Level]:
    """A loop of one iteration is no other place than the one around it."""
    by_trips = {
        (estimate.trips(level), estimate.placement.gpu_depth(node.name, level)): level for level in reversed(sites)
    }
    return [level for level in sites if level in by_trips.values() or level == node.compute]


def _at(estimate: Estimate, node: Node, level: Level, slides: bool) -> tuple[Node, ...]:
    moved, placement = repair.moved(estimate, node, level), estimate.placement
    path = placement.locations[node.name][: placement.locations[node.name].index(level) + 1]
    task = next((level for level in reversed(path) if placement.kind(level) == PARALLEL), ROOT)
    if estimate.machine.gpu or level == task or repair.has_whole_loops(moved):
        return (replace(moved, store=None, hoist=None),)
    return (replace(moved, store=task, hoist=None) if slides else replace(moved, store=None, hoist=task),)
