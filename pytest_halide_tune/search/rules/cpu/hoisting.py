"""Tiles that need much of the heap share their storage, many to a task.

glibc may hand what a tile frees back to the system, and the next tile then faults on every page. The quick
timing of slow edits leaves those faults out.
"""

from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import PARALLEL, Nest, Tree
from pytest_halide_tune.search.rules.stencils import TASKS_FOR_A_CORE
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate, Region
from pytest_halide_tune.search.space.machine import Machine

# glibc always keeps this much.
_KEPT_BYTES = 128 << 10


def hoisted(tree: Tree, machine: Machine) -> Tree:
    estimate, tasks = Estimate(tree, machine), TASKS_FOR_A_CORE * machine.cores
    for root in (tree[name] for name in tree.roots if len(tree[name].nests) == 1):
        for loop in root.nests[0].of_kind(PARALLEL):
            tile = Level(root.name, loop)
            within = [node for node in tree.nodes if node.compute and tile in estimate.placement.paths[node.name]]
            on_the_heap = [node for node in within if node.memory != "Stack"]
            is_large = sum(estimate.size_in_bytes(node.name) for node in on_the_heap) > _KEPT_BYTES
            if is_large and (nest := _in_fewer_tasks(root.nests[0], estimate.region(root.name), tasks)):
                task = Level(root.name, nest.of_kind(PARALLEL)[0])
                tree = tree.with_nodes([root.with_nest(0, nest), *(replace(node, hoist=task) for node in on_the_heap)])
    return tree


def _in_fewer_tasks(nest: Nest, region: Region, least: int) -> Nest | None:
    """A task is whole rows of tiles: Halide loses the bounds of a loop that is fused twice and then split."""
    rows = loops.unfused(nest, nest.of_kind(PARALLEL)[0])
    (task,) = rows.of_kind(PARALLEL)
    if (together := loops.spans(rows, region)[task].extent // least) > 1:
        return layouts.in_larger_tasks(rows, task, together)
    return rows if together and rows != nest else None
