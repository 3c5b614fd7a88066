"""Applies the rules to each Func in turn, from the outputs back.

A rule may rewrite a Func before it is placed (`prepare`), narrow where it may go (`sites`), amend the frame of each of
its stages (`shape`), and add Funcs around it afterwards (`finish`).
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Level, StorageDimension
from pytest_halide_tune.pipeline.tree import ROOT, SERIAL, Node, Tree
from pytest_halide_tune.search.rules import (
    accumulators,
    channels,
    contractions,
    frame,
    histograms,
    packing,
    pyramids,
    scans,
    siblings,
    siting,
    stencils,
    sweeps,
    tables,
    totals,
    transposes,
    trifles,
)
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame
from pytest_halide_tune.search.rules.style import STYLES, Style
from pytest_halide_tune.search.space import layouts, validity
from pytest_halide_tune.search.space.estimate import Estimate, steps
from pytest_halide_tune.search.space.machine import Machine

_PREPARING = (totals, scans)
_SITING = (tables, siblings, pyramids, sweeps, totals, histograms, transposes)
_SHAPING = (stencils, channels, contractions, scans, sweeps, histograms, totals, trifles, pyramids, transposes)
_FINISHING = (histograms, totals, transposes, packing, siblings)
_STACK_BYTES = 16 << 10
# In steps of a reduction.
_HEAVY = 40


def starts(blank: Tree, machine: Machine) -> Iterator[Tree]:
    """Distinct whole schedules, likeliest first. They owe nothing to a schedule that `blank` has."""
    seen = set()
    # Where much is done for each pixel, a tile's working set matters more than its edges do.
    is_heavy = any(len(one.work.pure) > 1 and steps(one.work) >= _HEAVY for node in blank.nodes for one in node.nests)
    for style in sorted(STYLES, key=lambda one: not (is_heavy and one is STYLES[1] and not machine.gpu)):
        if (tree := compose(blank, machine, style)) not in seen and not validity.faults(Estimate(tree, machine)):
            seen.add(tree)
            yield tree


def compose(blank: Tree, machine: Machine, style: Style) -> Tree:
    draft = Draft(blank, machine, style)
    for name in draft.turns():
        for preparing in _PREPARING:
            preparing.prepare(draft, draft.tree[name])
        site = _site(draft, draft.tree[name])
        if copy := accumulators.copy_of(draft, draft.tree[name], site.compute):
            draft.put(replace(copy, compute=ROOT))
            draft.put(draft.tree[name], _at(draft, copy, site))
            site = _site(draft, draft.tree[name], within=copy.name)
        draft.put(_at(draft, draft.tree[name], site))
        for finishing in _FINISHING:
            finishing.finish(draft, draft.tree[name])
    return draft.tree


def _site(draft: Draft, node: Node, within: str = "") -> siting.Site:
    levels = siting.open_levels(draft, node)
    for narrowing in _SITING if levels[1:] or node.needs_storage else ():
        levels = narrowing.sites(draft, node, levels)
    if within:
        inside = [one for one in siting.open_levels(draft, node) if one != ROOT]
        levels = [one for one in levels if one != ROOT] or inside
    return siting.best_site(draft, node, levels)


def _at(draft: Draft, node: Node, site: siting.Site) -> Node:
    estimate, level = draft.estimate, site.compute
    if level is None:
        return replace(node, nests=tuple(map(layouts.with_a_short_reduction_unrolled, node.nests)))
    if estimate.placement.gpu_depth(node.name, level) != SERIAL:
        return layouts.placed(estimate, node, level)
    task = siting.task_of(draft, node, level)
    for stage in range(len(node.nests)):
        outline = _frame(draft, node, stage, site, task)
        node = outline.node.with_nest(stage, (frame.as_a_kernel if draft.machine.gpu else frame.on_a_cpu)(outline))
    if draft.machine.gpu or level == ROOT:
        return replace(node, compute=level)
    is_small = not site.store and estimate.size_in_bytes(node.name, level) <= _STACK_BYTES
    # Halide can't hoist from a loop that several stages have.
    is_in_one_stage = sum(level.loop in nest.names for nest in draft.tree[level.func].nests) == 1
    is_hoisted = not (site.store or is_small) and task not in (ROOT, level) and is_in_one_stage
    return replace(
        node,
        compute=level,
        store=site.store,
        hoist=task if is_hoisted else None,
        memory="Stack" if is_small else "Auto",
        storage=_aligned(draft, node, level),
    )


def _aligned(draft: Draft, node: Node, level: Level) -> tuple[StorageDimension, ...]:
    """Each long row starts on a whole vector."""
    lanes, region = draft.machine.lanes(node), draft.estimate.region(node.name, level)
    return tuple(
        replace(one, alignment=str(lanes)) if not at and node.storage[1:] and region[one.name] > 4 * lanes else one
        for at, one in enumerate(node.storage)
    )


def _frame(draft: Draft, node: Node, stage: int, site: siting.Site, task: Level) -> Frame:
    order = [one.name for one in node.storage if one.name in node.nests[stage].work.pure]
    outline = Frame(node, stage, draft.estimate.region(node.name, site.compute), task == ROOT, order)
    outline.is_in_registers = siting.is_in_registers(draft, node, site.compute or ROOT)
    if site.store:
        # Only the new rows of a window are computed.
        stored = draft.estimate.region(node.name, site.store)
        outline.region = {name: extent if extent == stored[name] else 1 for name, extent in outline.region.items()}
    for rule in _SHAPING:
        rule.shape(draft, outline)
    return outline
