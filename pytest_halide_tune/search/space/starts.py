"""Whole schedules to start from, which owe nothing to the manual one or to an autoscheduler."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Level
from pytest_halide_tune.pipeline.tree import BLOCK, PARALLEL, ROOT, SERIAL, THREAD, Node, Tree
from pytest_halide_tune.search.space import layouts, repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import Machine

# Chooses among a Func's open sites, outermost first. None is inline.
_Choice = Callable[[Estimate, Node, list[Level]], Level | None]
_MORE_WORK = 4


def plain_starts(blank: Tree, machine: Machine) -> Iterator[Tree]:
    """The cheap Funcs inline, and the rest at one depth: in a row, in registers, in a task, at the root, inline."""
    at_root = _at(blank, machine, lambda *_: ROOT)
    for choice in (_in_a_row, _innermost, _in_a_task, lambda *_: ROOT, lambda *_: None):
        start = repair.settled(_at(blank, machine, choice).tree, at_root)
        if (
            start
            and validity.is_valid(start, at_root)
            and sum(start.work.values()) < _MORE_WORK * sum(at_root.work.values())
        ):
            yield start.tree


def _at(blank: Tree, machine: Machine, choice: _Choice) -> Estimate:
    # An unguarded generator's pipeline comes with its manual schedule. An extern stage can only be at the root.
    tree = Tree(
        tuple(
            replace(node.inlined(), compute=ROOT if node.is_output or node.is_extern else None, is_kept=node.is_extern)
            for node in blank.nodes
            if not node.wrapper
        )
    )
    for node in tree.consumers_first:
        if node.is_kept or (not node.is_output and _is_cheap(tree, node)):
            continue
        estimate = Estimate(tree, machine)
        level = (
            ROOT if node.is_output else choice(estimate, node, list(repair.open_sites(estimate.placement, node.name)))
        )
        if level is not None and _repeats_itself(estimate, node, level):
            level = ROOT
        if level is not None:
            tree = tree.with_nodes([_sliding(estimate, layouts.placed(estimate, node, level))])
    return Estimate(tree, machine)


def _is_cheap(tree: Tree, node: Node) -> bool:
    """A boundary condition or a cast; or one that is called only once for each value of its one caller."""
    loads, calls = sum(read.count for read in node.nests[0].work.reads), [use.read for use in tree.uses[node.name]]
    is_read_once = all(read.count == 1 for read in calls) and len({read.coordinates for read in calls}) == 1
    is_a_table = loads == 0 and not node.is_input
    return len(node.nests) == 1 and not is_a_table and (loads <= 1 or is_read_once)


def _repeats_itself(estimate: Estimate, node: Node, level: Level) -> bool:
    """As a table or a scan would, of which every iteration needs all."""
    return estimate.trips(level) * estimate.volume(node.name, level) > 32 * estimate.volume(node.name, ROOT)


def _sliding(estimate: Estimate, node: Node) -> Node:
    sites = estimate.placement.sites[node.name]
    task = next((one for one in sites if estimate.placement.kind(one) == PARALLEL), None)
    is_worth_it = task and node.compute not in (task, ROOT) and not repair.has_whole_loops(node)
    return replace(node, store=task) if is_worth_it else node


def _in_a_task(estimate: Estimate, _: Node, sites: list[Level]) -> Level:
    return next((one for one in sites if estimate.placement.kind(one) in (PARALLEL, BLOCK)), ROOT)


def _in_a_row(estimate: Estimate, node: Node, sites: list[Level]) -> Level:
    task = _in_a_task(estimate, node, sites)
    inner = [one for one in sites[sites.index(task) + 1 :] if one.func == task.func]
    return inner[0] if inner[1:] and not estimate.machine.gpu else task


def _innermost(estimate: Estimate, node: Node, sites: list[Level]) -> Level:
    task = _in_a_task(estimate, node, sites)
    kinds = (THREAD,) if estimate.machine.gpu else (SERIAL,)
    return [task, *(one for one in sites if one.func == task.func != "" and estimate.placement.kind(one) in kinds)][-1]
