"""The end of a search: prunes the best edit, races it against the best starts, and says how the winner differs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.compile.candidate import Change, FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.measure.screen import MeasureOptions
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.cropped_screening import Screener
from pytest_halide_tune.search.database.record import ScoredSchedule
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.ranking import Ranking, rank
from pytest_halide_tune.search.screening import FINAL, PRECISE
from pytest_halide_tune.search.strategy import pruning
from pytest_halide_tune.search.strategy.knobs import Knobs
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# About this many calls go into the last race.
_CALLS_TO_CHOOSE = 20
# The largest share of the budget that is set aside for pruning.
_PRUNING_SHARE = 0.2
# Pruning may run past the budget by this share of it.
_OVERRUN = 0.08
# As a log ratio. A start that is further behind is not in the last race.
_PLAYOFF_REACH = 0.25


@dataclass(frozen=True)
class FinalSelection:
    prepared: PreparedVariant
    editor: Editor
    screener: Screener
    # None if the search may not use it.
    manual: Verified | None
    incumbents: Sequence[Recipe]
    transfers: bool
    budget: float
    spent: Callable[[], float]
    # It adds to them.
    failed_candidates: list[FailedCandidate]

    def rank(self, verified: Sequence[Verified], options: MeasureOptions) -> Ranking:
        distinct = {digest.of_values(other.candidate.recipe): other for other in verified}
        ranking = rank(self.prepared, list(distinct.values()), self.incumbents, self.transfers, options)
        self.failed_candidates.extend(ranking.failed_candidates)
        return ranking

    def reserve(self, starts: Ranking, members: Sequence[ScoredSchedule]) -> float:
        """Seconds that choosing will take, and pruning."""
        if not members:
            return 0.0
        leader = members[0]
        builds, manual = 1.0, self._start_of(leader.recipe)
        if manual and leader.tree:
            builds += (1 + pruning.count_changes(manual, leader.tree)) / self.prepared.context.executor.workers
        calls = (_CALLS_TO_CHOOSE + PRECISE.least_rounds * builds) * starts.seconds * math.exp(leader.score)
        return min(_PRUNING_SHARE * self.budget, builds * leader.build_seconds + calls + 2)

    def _start_of(self, recipe: Recipe) -> Tree | None:
        return self.editor.as_generated(recipe) if recipe.is_manual else None

    def choose(self, starts: Ranking, members: Sequence[ScoredSchedule]) -> Verified | None:
        self.prepared.context.say("choosing among the best")
        rivals = [
            verified
            for index, (verified, score) in enumerate(starts.ranked)
            if not index
            or (index < 3 and score < _PLAYOFF_REACH + min([0, *(member.score for member in members)]))
            or verified.candidate.recipe in (MANUAL, *self.incumbents)
        ]
        edited = next(filter(None, map(self._finished, members)), None)
        ranking = self.rank([*filter(None, [edited]), *rivals], FINAL)
        scores = {verified.candidate.code: score for verified, score in ranking.ranked}
        return self._explained(ranking.ranked[0][0], scores) if ranking.ranked else None

    def _finished(self, member: ScoredSchedule) -> Verified | None:
        """Pruned if it began as manual, built as it would ship, and verified."""
        recipe, changes, manual = member.recipe, tuple[Change, ...](), self._start_of(member.recipe)
        if manual and member.tree and recipe.edited:
            until = max(self.budget * (1 + _OVERRUN), self.spent() + 1.5 * member.build_seconds)
            rounds = (until - self.spent()) / max(member.build_seconds + 0.2, 0.5)
            builds = int(self.prepared.context.executor.workers * (rounds - 1.5))
            start = Recipe(recipe.scheduler, knobs=recipe.knobs)
            pruner = pruning.Pruner(
                self.prepared, self.editor, self.screener, start, manual, lambda: self.spent() > until
            )
            pruned = pruner.prune(recipe, member.tree, builds, may_drop=recipe not in self.incumbents)
            recipe, changes = pruned.recipe, pruned.changes
        for other in plan.distinct([recipe, member.recipe]):
            if isinstance(result := self.prepared.attempt(other), Verified):
                return replace(result, candidate=replace(result.candidate, changes=changes if other == recipe else ()))
            if result.failure.kind is FailureKind.WRONG:
                self.failed_candidates.append(result)
        return None

    def _explained(self, tuned: Verified, scores: Mapping[Code, float]) -> Verified:
        candidate, recipe = tuned.candidate, tuned.candidate.recipe
        changes = candidate.changes
        if (
            recipe.edited
            and not changes
            and (manual := self._start_of(recipe))
            and (tree := self.editor.tree_of(recipe))
        ):
            changes = pruning.unmeasured(manual, tree)
        if text := recipe.knobs and Knobs.of(self.prepared, {}).describe(recipe.knobs):
            own = self.manual.candidate.code if self.manual else None
            is_measured = own is not None and own in scores and candidate.code in scores
            whole = math.exp(scores[own] - scores[candidate.code]) if own and is_measured else None
            changes = (Change(f"the knobs: {text}", None if recipe.edited or not whole else round(whole, 3)), *changes)
        return replace(tuned, candidate=replace(candidate, changes=changes))
