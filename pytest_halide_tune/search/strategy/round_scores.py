"""Times one round's edits with the best so far, credits each change, and joins those that paid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.measure.screen import Entry
from pytest_halide_tune.schedule.differences import with_differences
from pytest_halide_tune.schedule.tree import ROOT, Tree
from pytest_halide_tune.search.cropped_screening import Screener
from pytest_halide_tune.search.database.record import LEAST_GAIN, ScoredSchedule, Trial
from pytest_halide_tune.search.screening import QUICK, ScreenResult
from pytest_halide_tune.search.space import repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.placement import Placement
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.search.strategy.credit_assignment import Part
from pytest_halide_tune.search.strategy.population import Mutant, Population, key_of

# As a log ratio. The best of many noisy times is too low, so a schedule must gain this much to lead, and its error.
_DOUBT = 0.008
# The latest race's share of a schedule's score.
_LATEST = 0.7
# The share of a predicted gain that is believed.
_BELIEVED = 0.8


@dataclass(frozen=True)
class _Gain:
    parent: ScoredSchedule
    child: Tree
    part: Part
    # Of the parent's time.
    saving: float


def score_round(population: Population, screener: Screener, built: list[tuple[Mutant, Build]], seconds: float) -> None:
    ready, parents = population.built, [child.parent for child, _ in built]
    # Scores from a part of the output that has been given up are not to be believed.
    is_stale, population.is_scored_on_a_part = population.is_scored_on_a_part and not screener.part, bool(screener.part)
    rivals = [
        member
        for member in ready
        if is_stale or member in (*ready[:2], *parents) or member.recipe == population.last_anchor
    ]
    anchor = next((member for member in rivals if not member.is_predicted), next(iter(rivals), None))
    rivals.sort(key=lambda member: member is not anchor)
    entries = [Entry(population.code_of(member), is_trusted=True, roots=_roots(member.tree)) for member in rivals]
    for child, build in built:
        parts = _parts(population, child) if child.parent is anchor else []
        entries.append(
            Entry(
                build.candidate.code,
                tuple(tuple(part.roots) for part in parts if parts[1:]),
                roots=_roots(child.estimate.tree),
            )
        )
    times = screener.screen(entries, replace(QUICK, seconds_each=seconds / len(entries)))
    if anchor and isinstance(times[entries[0].code], Failure):
        population.drop(anchor)
        return
    base, population.last_anchor = (anchor.score, anchor.recipe) if anchor else (0.0, None)
    members, gains = [member for member in population.record.members if member not in rivals], list[_Gain]()
    for member in rivals:
        if isinstance(own := times[population.code_of(member)], ScreenResult):
            weight, latest = (
                1 if member.is_predicted or is_stale else _LATEST,
                base + own.log_ratio + own.error * (member is not anchor),
            )
            score, shares = (1 - weight) * member.score + weight * latest, _shares(member.tree, own) or member.shares
            members.append(replace(member, score=score, shares=shares, is_predicted=False))
    for child, build in built:
        if isinstance(own := times[build.candidate.code], Failure):
            population.fail(child, own)
            continue
        population.record.stats.timed += 1
        if child.parent in rivals and isinstance(before := times[population.code_of(child.parent)], ScreenResult):
            gains += _credit(
                population, replace(child, parent=replace(child.parent, score=base + before.log_ratio)), before, own
            )
        if all(build.candidate.code != population.code_of(member) for member in rivals):
            recipe, tree, score = (
                population.recipe_of(child),
                child.estimate.tree,
                base + own.log_ratio + max(_DOUBT, own.error),
            )
            members.append(
                ScoredSchedule(
                    recipe, tree, child.family or child.parent.family, score, build.seconds, _shares(tree, own)
                )
            )
            population.note_build(recipe, build)
    population.keep_best([*members, *_combinations(population, gains)])


def _roots(tree: Tree | None) -> tuple[str, ...]:
    return tuple(node.name for node in tree.nodes if node.compute == ROOT) if tree else ()


def _shares(tree: Tree | None, screened: ScreenResult) -> dict[str, float]:
    return (
        credit_assignment.shares(credit_assignment.by_root(Placement(tree), screened.stages))
        if tree and screened.stages
        else {}
    )


def _parts(population: Population, child: Mutant) -> list[Part]:
    if child.family or child.parent.tree is None:
        return []
    return credit_assignment.parts(population.neighbourhood(child.parent).parent.placement, child.estimate.placement)


def _credit(population: Population, child: Mutant, before: ScreenResult, after: ScreenResult) -> list[_Gain]:
    """Notes what each move did, and gives the parts that paid."""
    if not (parts := _parts(population, child)):
        return []
    if before.stages and after.stages:
        old = credit_assignment.by_root(population.neighbourhood(child.parent).parent.placement, before.stages)
        new = credit_assignment.by_root(child.estimate.placement, after.stages)
        found = {part: credit_assignment.gain(part.roots, old, new) for part in parts}
    else:
        whole = before.log_ratio - after.log_ratio
        roots, differences = (
            frozenset().union(*(part.roots for part in parts)),
            (d for part in parts for d in part.differences),
        )
        found = {Part(roots, tuple(differences)): (whole, 1 - math.exp(-whole))}
    # The time of a tiny stage is mostly noise.
    real = {part: gain for part, gain in found.items() if abs(gain[1]) > _DOUBT and abs(gain[0]) > after.error}
    for move in child.moves:
        logged = max((gain[0] for part, gain in real.items() if part.roots & move.roots), default=0.0)
        population.record.trials.append(Trial(child.parent.family, move.kind, move.funcs, logged))
    return [
        _Gain(child.parent, child.estimate.tree, part, saving)
        for part, (logged, saving) in real.items()
        if logged > LEAST_GAIN
    ]


def _combinations(population: Population, gains: list[_Gain]) -> Iterator[ScoredSchedule]:
    """Gains in separate stages add up, so their sum can be built on at once. Others may not, and are only tried."""
    for key in dict.fromkeys(key_of(gain.parent.recipe) for gain in gains):
        own = sorted((gain for gain in gains if key_of(gain.parent.recipe) == key), key=lambda gain: -gain.saving)
        parent, separate, overlapping = own[0].parent, list[_Gain](), list[_Gain]()
        for gain in own:
            if not any(gain.part.roots & other.part.roots for other in separate):
                separate.append(gain)
            elif not any({*gain.part.differences} & {*other.part.differences} for other in (*separate, *overlapping)):
                overlapping.append(gain)
        before = population.neighbourhood(parent).parent
        if (summed := _joined(before, separate)) and population.is_new(
            recipe := population.recipe_of(Mutant(parent, summed))
        ):
            population.note_tried(recipe)
            score = parent.score + _BELIEVED * math.log(max(0.05, 1 - sum(gain.saving for gain in separate)))
            yield replace(parent, recipe=recipe, tree=summed.tree, score=score, is_predicted=True)
        for count in dict.fromkeys((len(overlapping), 1)) if overlapping else ():
            if joined := _joined(before, [*separate, *overlapping[:count]]):
                population.queue.append(Mutant(parent, joined))


def _joined(before: Estimate, gains: list[_Gain]) -> Estimate | None:
    tree = before.tree
    for gain in gains:
        tree = with_differences(tree, gain.child, gain.part.differences)
    joined = repair.repaired(tree, before)
    return joined if joined and validity.faults(joined) <= validity.faults(before) else None
