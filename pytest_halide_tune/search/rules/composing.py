"""Applies the rules to each Func in turn, from the outputs back.

A rule may rewrite a Func before it is placed (`prepare`), narrow where it may go (`locations`), amend the loops of each
of its stages (`shape`), and add Funcs around it afterwards (`finish`).
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level, StorageDimension
from pytest_halide_tune.schedule.tree import ROOT, SERIAL, Node, Tree
from pytest_halide_tune.search.rules import (
    accumulators,
    channels,
    compute_location,
    compute_with,
    contractions,
    families,
    histograms,
    load_latency,
    lookup_tables,
    loop_structure,
    masked_loads,
    outer_reductions,
    packing,
    pointwise_chains,
    pyramids,
    rfactor,
    scans,
    small_stages,
    stencils,
    transposes,
)
from pytest_halide_tune.search.rules.cpu.hoisting import hoisted
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.rules.sketch_params import SKETCH_PARAMS, SketchParams
from pytest_halide_tune.search.space import layouts, repair, validity
from pytest_halide_tune.search.space.estimate import Estimate, steps
from pytest_halide_tune.search.space.machine import Machine

_PREPARING = (rfactor, scans)
_LOCATING = (
    masked_loads,
    lookup_tables,
    compute_with,
    pyramids,
    outer_reductions,
    rfactor,
    histograms,
    transposes,
    pointwise_chains,
)
_SHAPING = (
    stencils,
    channels,
    masked_loads,
    contractions,
    scans,
    outer_reductions,
    histograms,
    rfactor,
    small_stages,
    pyramids,
    transposes,
)
_FINISHING = (histograms, rfactor, transposes, packing, compute_with, load_latency)
_STACK_BYTES = 16 << 10
# In steps of a reduction.
_HEAVY = 40


def starts(blank: Tree, machine: Machine) -> Iterator[Tree]:
    """Distinct whole schedules, likeliest first. They owe nothing to a schedule that `blank` has."""
    seen = set()
    # Where much is done for each pixel, a tile's working set matters more than its edges do.
    is_heavy = any(
        len(nest.work.pure) > 1 and steps(nest.work) >= _HEAVY for node in blank.nodes for nest in node.nests
    )
    for params in sorted(
        SKETCH_PARAMS, key=lambda params: not (is_heavy and params is SKETCH_PARAMS[1] and not machine.gpu)
    ):
        plain = hoisted(compose(blank, machine, params), machine)
        # Halide refuses the families' rfactors where it can't prove a reduction associative.
        for tree in (_with_families(plain, machine), plain) if params.reassociates else (plain,):
            if tree not in seen and not validity.faults(Estimate(tree, machine)):
                seen.add(tree)
                yield tree
                break


def _with_families(tree: Tree, machine: Machine) -> Tree:
    estimate = Estimate(tree, machine)
    for name in (node.name for node in tree.consumers_first):
        for sketch in families.sketches(estimate, estimate.tree[name]) if name in estimate.tree.by_name else ():
            made = repair.repaired(estimate.tree.with_nodes(sketch.nodes()), estimate)
            if made and validity.faults(made) <= validity.faults(estimate):
                estimate = made
                break
    return estimate.tree


def compose(blank: Tree, machine: Machine, params: SketchParams) -> Tree:
    sketch = Sketch(blank, machine, params)
    for name in sketch.turns():
        for preparing in _PREPARING:
            preparing.prepare(sketch, sketch.tree[name])
        location = _site(sketch, sketch.tree[name])
        if copy := accumulators.copy_of(sketch, sketch.tree[name], location.compute):
            sketch.put(replace(copy, compute=ROOT))
            sketch.put(sketch.tree[name], _at(sketch, copy, location))
            location = _site(sketch, sketch.tree[name], within=copy.name)
        sketch.put(_at(sketch, sketch.tree[name], location))
        for finishing in _FINISHING:
            finishing.finish(sketch, sketch.tree[name])
    return sketch.tree


def _site(sketch: Sketch, node: Node, within: str = "") -> compute_location.ComputeLocation:
    levels = compute_location.open_levels(sketch, node)
    for narrowing in _LOCATING if levels[1:] or node.needs_storage else ():
        levels = narrowing.locations(sketch, node, levels)
    if within:
        inside = [level for level in compute_location.open_levels(sketch, node) if level != ROOT]
        levels = [level for level in levels if level != ROOT] or inside
    return compute_location.best_location(sketch, node, levels)


def _at(sketch: Sketch, node: Node, location: compute_location.ComputeLocation) -> Node:
    estimate, level = sketch.estimate, location.compute
    if level is None:
        return replace(node, nests=tuple(map(layouts.with_a_short_reduction_unrolled, node.nests)))
    if estimate.placement.gpu_depth(node.name, level) != SERIAL:
        return layouts.placed(estimate, node, level)
    task = compute_location.task_of(sketch, node, level)
    for stage in range(len(node.nests)):
        outline = _frame(sketch, node, stage, location, task)
        node = outline.node.with_nest(
            stage, (loop_structure.as_a_kernel if sketch.machine.gpu else loop_structure.on_a_cpu)(outline)
        )
    if sketch.machine.gpu or level == ROOT:
        return replace(node, compute=level)
    is_small = not location.store and estimate.size_in_bytes(node.name, level) <= _STACK_BYTES
    # Halide can't hoist from a loop that several stages have.
    is_in_one_stage = sum(level.loop in nest.names for nest in sketch.tree[level.func].nests) == 1
    is_hoisted = not (location.store or is_small) and task not in (ROOT, level) and is_in_one_stage
    return replace(
        node,
        compute=level,
        store=location.store,
        hoist=task if is_hoisted else None,
        memory="Stack" if is_small else "Auto",
        storage=_aligned(sketch, node, level),
    )


def _aligned(sketch: Sketch, node: Node, level: Level) -> tuple[StorageDimension, ...]:
    """Each long row starts on a whole vector."""
    lanes, region = sketch.machine.lanes(node), sketch.estimate.region(node.name, level)
    return tuple(
        replace(dimension, alignment=str(lanes))
        if not at and node.storage[1:] and region[dimension.name] > 4 * lanes
        else dimension
        for at, dimension in enumerate(node.storage)
    )


def _frame(
    sketch: Sketch, node: Node, stage: int, location: compute_location.ComputeLocation, task: Level
) -> LoopStructure:
    order = [dimension.name for dimension in node.storage if dimension.name in node.nests[stage].work.pure]
    outline = LoopStructure(node, stage, sketch.estimate.region(node.name, location.compute), task == ROOT, order)
    outline.is_in_registers = compute_location.is_in_registers(sketch, node, location.compute or ROOT)
    if location.store:
        # Only the new rows of a window are computed.
        stored = sketch.estimate.region(node.name, location.store)
        outline.region = {name: extent if extent == stored[name] else 1 for name, extent in outline.region.items()}
    for rule in _SHAPING:
        rule.shape(sketch, outline)
    return outline
