"""What is timed together, and what the times say of each schedule and of each change to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.record import Trial
from pytest_halide_tune.search.space.placement import Placement
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.search.strategy.credit_assignment import Part
from pytest_halide_tune.search.strategy.population import Population
from pytest_halide_tune.search.strategy.priors import LEAST_GAIN
from pytest_halide_tune.search.strategy.proposal import Built, Member, Proposal
from pytest_halide_tune.store.objects import Code

# As a log ratio. The best of many noisy times is too low, so a schedule must gain this much to lead, and its error.
_DOUBT = 0.008
# The latest batch's share of a schedule's score.
_LATEST = 0.7

Times = Mapping[Code, ScreenResult | Failure]


@dataclass(frozen=True)
class BuiltEdit:
    proposal: Proposal
    built: Built

    @cached_property
    def parts(self) -> list[Part]:
        parent, estimate = self.proposal.parent, self.proposal.estimate
        if not (parent and parent.tree and estimate):
            return []
        return credit_assignment.parts(Placement(parent.tree), estimate.placement)


@dataclass(frozen=True, eq=False)
class Batch:
    """A machine's speed drifts, so all are timed in turn with the first rival, the *anchor*, whose score is known."""

    rivals: dict[Member, Built]
    children: Sequence[BuiltEdit]
    # Its times replace the rivals' scores.
    confirms: bool = False

    @property
    def anchor(self) -> Member:
        return next(iter(self.rivals))

    @property
    def entries(self) -> list[Entry]:
        entries = [Entry(built.code, is_trusted=True, roots=built.roots) for built in self.rivals.values()]
        for child in self.children:
            parts = child.parts if child.proposal.parent is self.anchor and child.parts[1:] else ()
            entries.append(Entry(child.built.code, tuple(tuple(part.roots) for part in parts), roots=child.built.roots))
        return entries


@dataclass(frozen=True)
class Gain:
    """A part of a child that is faster than its parent's."""

    parent: Member
    child: Tree
    part: Part
    # Of the parent's time.
    saving: float


def score(population: Population, batch: Batch, times: Times, *, is_on_a_part: bool) -> list[Gain]:
    """Of all that ran. The anchor must have."""
    anchor, results = batch.anchor, {code: found for code, found in times.items() if isinstance(found, ScreenResult)}
    own = results[batch.rivals[anchor].code]
    base = anchor.score if anchor.is_measured or is_on_a_part else math.log(own.anchor_seconds)
    members, gains = [], []
    if not batch.confirms:
        population.last_anchor = anchor
    for member, built in batch.rivals.items():
        if found := results.get(built.code):
            latest = base + found.log_ratio + found.error * (member is not anchor)
            if batch.confirms or not member.is_measured:
                member.score, member.is_measured = latest, True
            # Starts are what all others are held against, and were timed with more care than edits are.
            elif not (member.verified and batch.children):
                member.score = (1 - _LATEST) * member.score + _LATEST * latest
            member.shares = _shares(member.tree, found) or member.shares
            population.note(member)
    for child in batch.children:
        proposal, built, parent = child.proposal, child.built, child.proposal.parent
        if (found := results.get(built.code)) is None:
            continue
        member = Member(proposal.recipe, proposal.family, base + found.log_ratio + max(_DOUBT, found.error), built.tree)
        member.build_seconds, member.built, member.is_measured = built.seconds, built, True
        member.shares = _shares(built.tree, found)
        if parent in batch.rivals and parent and (before := results.get(batch.rivals[parent].code)):
            gains += _credit(member, child, before, found)
            population.trials += member.trials
        population.note(member)
        members += [member] * all(built.code != other.code for other in batch.rivals.values())
    population.keep_best(*members)
    return gains


def _shares(tree: Tree | None, screened: ScreenResult) -> dict[str, float]:
    return credit_assignment.shares(credit_assignment.by_root(Placement(tree), screened.stages)) if tree else {}


def _credit(member: Member, child: BuiltEdit, before: ScreenResult, after: ScreenResult) -> list[Gain]:
    """Notes what each move did, and gives the parts that paid."""
    parent, parts = child.proposal.parent, child.parts
    if not (parts and parent and parent.tree and member.tree):
        return []
    if before.stages and after.stages:
        old = credit_assignment.by_root(Placement(parent.tree), before.stages)
        new = credit_assignment.by_root(Placement(member.tree), after.stages)
        found = {part: credit_assignment.gain(part.roots, old, new) for part in parts}
    else:
        whole, differences = before.log_ratio - after.log_ratio, sum((part.differences for part in parts), ())
        together = Part(frozenset().union(*(part.roots for part in parts)), differences)
        found = {together: (whole, 1 - math.exp(-whole))}
    # The time of a tiny stage is mostly noise.
    real = {part: gain for part, gain in found.items() if abs(gain[1]) > _DOUBT and abs(gain[0]) > after.error}
    for move in child.proposal.moves:
        logged = max((gain[0] for part, gain in real.items() if part.roots & move.roots), default=0.0)
        member.trials += (Trial(parent.family, move.kind, move.funcs, logged),)
    return [Gain(parent, member.tree, part, saving) for part, (logged, saving) in real.items() if logged > LEAST_GAIN]
