"""The schedules that a search holds between rounds, and those that wait to be tried."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.record import ScoredSchedule, SearchRecord, Trial
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.strategy.proposals import Move, Neighbourhood
from pytest_halide_tune.store.objects import Code

_FAMILIES = 5
# A schedule that builds in half the time gets twice the edits. This weight makes that worth about 2% of its score.
_QUICKNESS = 0.03
# Builds that are quicker than this earn no more.
_QUICK_SECONDS = 0.7


@dataclass(frozen=True)
class Mutant:
    parent: ScoredSchedule
    estimate: Estimate
    # None for one that joins earlier changes.
    moves: tuple[Move, ...] = ()
    # Set for a whole new start.
    family: str = ""


class Population:
    def __init__(self, editor: Editor, record: SearchRecord, transferred_trials: Sequence[Trial] = ()) -> None:
        self.editor = editor
        # From other searches.
        self.transferred_trials = transferred_trials
        self.record = record
        self.queue: list[Mutant] = []
        # Wrong outputs, and builds that were stopped. Other failures are to be expected of edits.
        self.failed_candidates: list[FailedCandidate] = []
        self.verified: set[Code] = set()
        # What the last round was timed against.
        self.last_anchor: Recipe | None = None
        self.is_scored_on_a_part = False
        self._seen = set(record.seen)
        # By a member's key: what stands for it in a race, and what is left to try on it.
        self._builds: dict[str, Build] = {}
        self._neighbourhoods: dict[str, Neighbourhood] = {}

    @property
    def heads(self) -> list[ScoredSchedule]:
        """The best of each family to build on, best first."""

        def worth(member: ScoredSchedule) -> float:
            return member.score + _QUICKNESS * math.log(max(member.build_seconds, _QUICK_SECONDS))

        return sorted(
            {member.family: member for member in sorted(self.record.members, key=worth)[::-1]}.values(), key=worth
        )

    @property
    def built(self) -> list[ScoredSchedule]:
        return [member for member in self.record.members if self.build_of(member)]

    def build_of(self, member: ScoredSchedule) -> Build | None:
        return self._builds.get(key_of(member.recipe))

    def code_of(self, member: ScoredSchedule) -> Code:
        return self._builds[key_of(member.recipe)].candidate.code

    def note_build(self, recipe: Recipe, build: Build) -> None:
        self._builds[key_of(recipe)] = build

    def neighbourhood(self, member: ScoredSchedule) -> Neighbourhood:
        if (key := key_of(member.recipe)) not in self._neighbourhoods:
            assert member.tree
            self._neighbourhoods[key] = Neighbourhood(self.estimate(member.tree))
        return self._neighbourhoods[key]

    def estimate(self, tree: Tree) -> Estimate:
        return Estimate(tree, self.editor.machine)

    def recipe_of(self, child: Mutant) -> Recipe:
        return self.editor.recipe(child.parent.recipe, child.estimate.tree)

    def is_new(self, recipe: Recipe) -> bool:
        return key_of(recipe) not in self._seen

    def note_tried(self, recipe: Recipe) -> None:
        self._seen.add(key_of(recipe))
        self.record.seen.append(key_of(recipe))

    def keep_best(self, members: list[ScoredSchedule]) -> None:
        """The runner-up and the last leader stay too, since the leader may only have been lucky, or may be wrong."""
        ranked = self.record.members = sorted(members, key=lambda member: member.score)
        kept = [
            *ranked[:2],
            *self.heads[:_FAMILIES],
            *(member for member in ranked if member.recipe == self.last_anchor),
        ]
        self.record.members = [member for member in ranked if any(member is other for other in kept)]
        alive = {key_of(member.recipe) for member in kept}
        self._neighbourhoods = {
            key: neighbourhood for key, neighbourhood in self._neighbourhoods.items() if key in alive
        }

    def drop(self, member: ScoredSchedule) -> None:
        self.record.members = [other for other in self.record.members if other is not member]

    def fail(self, child: Mutant, failure: Failure) -> None:
        record, is_stopped = self.record, failure.kind is FailureKind.TIMEOUT
        record.trials += [Trial(child.parent.family, move.kind, move.funcs, None) for move in child.moves]
        record.stats.stopped += is_stopped
        record.stats.failed += not is_stopped
        if is_stopped or failure.kind is FailureKind.WRONG:
            self.failed_candidates.append(FailedCandidate(self.recipe_of(child), failure))
        if failure.kind is FailureKind.MISFIT:
            fitting = child.parent.tree if child.parent.tree != child.estimate.tree else None
            cures = repair.with_safe_tails(child.estimate.tree, fitting)[:1]
            self.queue += [replace(child, estimate=self.estimate(tree)) for tree in cures]


def key_of(value: object) -> str:
    return digest.short(digest.of_values(value))
