"""Proposes edits of the best schedules so far, and joins the changes that have paid."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.differences import with_differences
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.record import SearchStats, Trial
from pytest_halide_tune.search.mutators import partitioning
from pytest_halide_tune.search.space import repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import Machine
from pytest_halide_tune.search.space.placement import Placement
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.search.strategy.batches import Gain
from pytest_halide_tune.search.strategy.neighbourhood import Edit, Move, Neighbourhood
from pytest_halide_tune.search.strategy.population import Population, key_of
from pytest_halide_tune.search.strategy.priors import MutatorPriors
from pytest_halide_tune.search.strategy.proposal import Built, Kind, Member, Proposal

# As a log ratio: a family this much slower than the leader is edited 1/e times as often.
_TEMPERATURE = 0.2
# The temperature falls once fewer builds than this are left.
_PLENTY_OF_BUILDS = 150
# The share of a predicted gain that is believed.
_BELIEVED = 0.8
_SLOW_BUILD_SECONDS = 1.5
# On the CPU, reporting its stages would weigh on a shorter call.
_LEAST_SECONDS_TO_PROFILE = 2e-4


class LocalSearch:
    """`recipe_of` gives the recipe for a tree, which is an edit of the given recipe's."""

    def __init__(
        self,
        population: Population,
        stats: SearchStats,
        machine: Machine,
        recipe_of: Callable[[Recipe, Tree], Recipe],
        seed: int,
        most_edits: int,
        builders: int,
    ) -> None:
        # Nothing is built past this time.
        self.end = math.inf
        # Wrong outputs, and builds that were stopped. Other failures are to be expected of edits.
        self.failed_candidates: list[FailedCandidate] = []
        self._population, self._stats, self._machine, self._recipe_of = population, stats, machine, recipe_of
        self._edits_left, self._builders = most_edits - stats.tried, builders
        self._rng = Random(f"{seed} {len(population.seen)}")
        self._queue: list[Proposal] = []
        self._neighbourhoods: dict[Member, Neighbourhood] = {}
        self._edits: dict[Member, Iterator[Edit]] = {}
        self._exhausted: set[Member] = set()

    @property
    def build_seconds(self) -> float:
        """Of an edit of the leader. An autoscheduler's own build took its search too."""
        heads = self._population.heads
        is_plain = any(member.recipe.edited or member.recipe.is_manual for member in heads[:1])
        return min((member.build_seconds for member in (heads[:1] if is_plain else heads)), default=0.0)

    def builds_left(self, now: float) -> float:
        return min(self._edits_left, (self.end - now) * self._builders / max(self.build_seconds, 0.3))

    def offer(self, origin: Recipe, tree: Tree) -> None:
        """A whole new schedule, which founds a family."""
        self._queue.append(self._proposal(origin, key_of(tree), None, Estimate(tree, self._machine)))

    def offer_leaner_code(self) -> None:
        """Halide copies loops to keep boundary conditions out of them, and most of a slow build is those copies."""
        for member in self._population.heads[:1]:
            if member.tree and member.build_seconds > _SLOW_BUILD_SECONDS and not member.recipe.by_rules:
                lean = partitioning.lean(Estimate(member.tree, self._machine))
                self._queue += [self._edit_of(member, Estimate(lean, self._machine))] * (lean != member.tree)

    def ask(self, now: float) -> Proposal | None:
        population = self._population
        if self._edits_left <= 0 or now + self.build_seconds > self.end:
            return None
        for member in (*population.members[:1], *population.heads):
            if not (member.built or member.is_building):
                return self._rebuild(member)
        while proposal := self._queue.pop(0) if self._queue else self._draw(now):
            if (parent := proposal.parent) and self._lacks_a_build(parent):
                self._queue.insert(0, proposal)
                return self._rebuild(parent)
            if (key := key_of(proposal.recipe)) not in population.seen:
                population.seen.add(key)
                self._edits_left -= 1
                return proposal
        return None

    def tell(self, proposal: Proposal, result: Built | Failure, now: float) -> None:
        is_spent = isinstance(result, Failure) and result.kind is FailureKind.BUDGET
        if proposal.kind is Kind.EDIT:
            self._stats.tried += not is_spent
            if isinstance(result, Failure) and not is_spent:
                self.fail(proposal, result)
        elif member := proposal.parent:
            member.is_building = False
            if isinstance(result, Built):
                member.built, member.tree, member.build_seconds = result, member.tree or result.tree, result.seconds
            elif member.built and not is_spent:
                self._exhausted.add(member)
            elif not is_spent:
                self._population.note(member, result)

    def is_overdue(self, proposal: Proposal, now: float) -> bool:
        return now > self.end

    def fail(self, proposal: Proposal, failure: Failure) -> None:
        trials = tuple(Trial(proposal.family, move.kind, move.funcs, None) for move in proposal.moves)
        self._population.trials += trials
        self._population.note(Member(proposal.recipe, proposal.family, math.inf, trials=trials), failure)
        self._stats.stopped += (is_stopped := failure.kind is FailureKind.TIMEOUT)
        self._stats.failed += not is_stopped
        if is_stopped or failure.kind is FailureKind.WRONG:
            self.failed_candidates.append(FailedCandidate(proposal.recipe, failure))
        if failure.kind is FailureKind.MISFIT and proposal.estimate:
            # All its new splits are guarded at once: a build for each lesser cure costs more than it finds.
            parent = proposal.parent
            for tree in repair.with_safe_tails(proposal.estimate.tree, parent.tree if parent else None)[-1:]:
                cured = Estimate(tree, self._machine)
                self._queue.append(self._proposal(proposal.recipe, proposal.family, parent, cured, proposal.moves))

    def join(self, heads: Sequence[Member], gains: Sequence[Gain]) -> None:
        """Puts a batch's gains on what were their families' `heads`, which may be later than their parents.

        Gains in separate stages add up, so their sum can be built on at once. Others may not, and are only tried.
        """
        self._edits.clear()
        alive = self._population.members
        self._neighbourhoods = {member: known for member, known in self._neighbourhoods.items() if member in alive}
        for head in heads:
            own = sorted((gain for gain in gains if gain.parent.family == head.family), key=lambda gain: -gain.saving)
            if not (own and head.tree):
                continue
            before, separate, overlapping = Estimate(head.tree, self._machine), list[Gain](), list[Gain]()
            for gain in own:
                since = credit_assignment.parts(Placement(gain.parent.tree or head.tree), before.placement)
                if not any(gain.part.roots & part.roots for part in (*since, *(other.part for other in separate))):
                    separate.append(gain)
                    continue
                rivals = (*since, *(other.part for other in (*separate, *overlapping)))
                overlapping += [gain] * all({*gain.part.differences}.isdisjoint(part.differences) for part in rivals)
            if separate and (summed := _joined(before, separate)):
                self._predict(head, summed.tree, sum(gain.saving for gain in separate))
            for count in dict.fromkeys((len(overlapping), 1)) if overlapping else ():
                if joined := _joined(before, [*separate, *overlapping[:count]]):
                    self._queue.append(self._edit_of(head, joined))

    def _predict(self, head: Member, tree: Tree, saving: float) -> None:
        if (key := key_of(recipe := self._recipe_of(head.recipe, tree))) not in self._population.seen:
            self._population.seen.add(key)
            score = head.score + _BELIEVED * math.log(max(0.05, 1 - saving))
            self._population.keep_best(Member(recipe, head.family, score, tree, head.build_seconds, None, head.shares))

    def _draw(self, now: float) -> Proposal | None:
        temperature = _TEMPERATURE * min(max(self.builds_left(now) / _PLENTY_OF_BUILDS, 0.25), 1)
        while heads := [member for member in self._population.heads if member.tree and member not in self._exhausted]:
            # Equally fast families get equal time, not equally many builds.
            nearness = (math.exp((heads[0].score - member.score) / temperature) for member in heads)
            weights = [near / max(member.build_seconds, 0.1) for near, member in zip(nearness, heads, strict=True)]
            (parent,) = self._rng.choices(heads, weights)
            if edit := next(self._edits_of(parent), None):
                return self._edit_of(parent, edit.estimate, edit.moves)
            self._exhausted.add(parent)
        return None

    def _edits_of(self, parent: Member) -> Iterator[Edit]:
        assert parent.tree
        if parent not in self._neighbourhoods:
            self._neighbourhoods[parent] = Neighbourhood(Estimate(parent.tree, self._machine))
        if parent not in self._edits:
            priors = MutatorPriors(self._population.trials, parent.family)
            self._edits[parent] = self._neighbourhoods[parent].propose(parent.shares, priors, self._rng)
        return self._edits[parent]

    def _lacks_a_build(self, member: Member) -> bool:
        if member.is_building or member in self._exhausted:
            return False
        return member.built is None or bool(self._roots_to_time(member.tree) and not member.built.roots)

    def _rebuild(self, member: Member) -> Proposal:
        """An autoscheduler's answer is replayed, since it may take minutes to give it again."""
        member.is_building = True
        recipe = self._recipe_of(member.recipe, member.tree) if member.tree else member.recipe
        return Proposal(Kind.REBUILD, recipe, member.family, member, roots=self._roots_to_time(member.tree))

    def _edit_of(self, parent: Member, estimate: Estimate, moves: tuple[Move, ...] = ()) -> Proposal:
        return self._proposal(parent.recipe, parent.family, parent, estimate, moves)

    def _proposal(
        self, origin: Recipe, family: str, parent: Member | None, estimate: Estimate, moves: tuple[Move, ...] = ()
    ) -> Proposal:
        recipe, usual = self._recipe_of(origin, estimate.tree), parent.build_seconds if parent else self.build_seconds
        return Proposal(Kind.EDIT, recipe, family, parent, estimate, moves, self._roots_to_time(estimate.tree), usual)

    def _roots_to_time(self, tree: Tree | None) -> tuple[str, ...]:
        roots = tree.roots if tree else ()
        is_short = any(math.exp(member.score) < _LEAST_SECONDS_TO_PROFILE for member in self._population.members[:1])
        return roots if roots[1:] and (self._machine.gpu or not is_short) else ()


def _joined(before: Estimate, gains: Sequence[Gain]) -> Estimate | None:
    tree = before.tree
    for gain in gains:
        tree = with_differences(tree, gain.child, gain.part.differences)
    joined = repair.repaired(tree, before)
    return joined if joined and validity.faults(joined) <= validity.faults(before) else None
