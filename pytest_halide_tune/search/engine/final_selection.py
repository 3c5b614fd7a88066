"""The end of a search: prunes the best edit, races it against the best starts, and says how the winner differs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import Change, FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.engine import pruning
from pytest_halide_tune.search.engine.evaluator import Evaluator
from pytest_halide_tune.search.engine.screening import FINAL, PRECISE, screen
from pytest_halide_tune.search.strategy.knobs import Knobs
from pytest_halide_tune.search.strategy.population import Population
from pytest_halide_tune.search.strategy.proposal import Member
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import Verified

# The last batch, verifying the winner and the last race take about this many calls, and these seconds more.
_CLOSING = (36, 1.0)
# The largest share of the budget that is set aside for pruning.
_PRUNING_SHARE = 0.1
# After a search that stopped gaining, pruning may take this share of the time that that took.
_PRUNING_RATIO = 0.5
# As a log ratio. A start that is further behind is not in the last race.
_PLAYOFF_REACH = 0.25
# Nor is any whose verified call took this many times the best, and these seconds more.
_OUT_OF_REACH = (3, 0.05)
# As a log ratio. Swapping the baseline's recipe for its equal would only make the gate race unlike code.
_INCUMBENT_ADVANTAGE = 0.03
# A tie with manual is no reason to leave it.
_MANUAL_ADVANTAGE = 0.015


class FinalSelection:
    """Its timings choose; they are never used to judge."""

    def __init__(self, evaluator: Evaluator, transfers: bool, spent: Callable[[], float]) -> None:
        self.failed_candidates: list[FailedCandidate] = []
        self._evaluator, self._transfers, self._spent = evaluator, transfers, spent
        self._prepared, self._editor = evaluator.prepared, evaluator.editor
        self._builders = evaluator.prepared.context.executor.workers
        self._reserve: tuple[Member | None, float] = (None, 0.0)

    def reserve(self, population: Population) -> float:
        """Seconds that choosing will take."""
        if (leader := population.members[0]) is not self._reserve[0]:
            manual = self._start_of(leader.recipe)
            changes = pruning.count_changes(manual, leader.tree) if manual and leader.tree else 0
            for_pruning = min(_PRUNING_SHARE * self._evaluator.settings.budget, changes * self._to_undo(leader))
            self._reserve = (leader, _closing_seconds(leader) + for_pruning)
        return self._reserve[1]

    def ranked_starts(self, population: Population) -> list[tuple[Verified, float]]:
        starts = sorted(population.starts, key=lambda start: start.score)
        return [(start.verified, start.score) for start in starts if start.verified]

    def choose(self, population: Population) -> Verified | None:
        self._prepared.context.say("choosing among the best")
        best = min((member.score for member in population.members), default=0.0)
        rivals = [
            start
            for index, (start, score) in enumerate(self.ranked_starts(population))
            if not index
            or (index < 3 and score < best + _PLAYOFF_REACH)
            or start.candidate.recipe in (MANUAL, *self._evaluator.incumbents)
        ]
        edited = next(filter(None, map(self._finished, population.members)), None)
        scores = self._race([*filter(None, [edited]), *rivals])
        ranked = sorted(scores, key=lambda pair: pair[1] - self._advantage(pair[0].candidate.recipe))
        return (
            self._explained(ranked[0][0], {rival.candidate.code: score for rival, score in scores}) if ranked else None
        )

    def _advantage(self, recipe: Recipe) -> float:
        return _INCUMBENT_ADVANTAGE if recipe in self._evaluator.incumbents else _MANUAL_ADVANTAGE * (recipe == MANUAL)

    def _race(self, finalists: Sequence[Verified]) -> list[tuple[Verified, float]]:
        """Each that ran, with the log of its time over the first's. The likeliest winner should be that."""
        least, (ratio, spare) = min((rival.verification.seconds for rival in finalists), default=0), _OUT_OF_REACH
        # The first has been measured, and one call that was held up while it was verified must not undo that.
        limit = max([ratio * least + spare, *(first.verification.seconds for first in finalists[:1])])
        racing = [finalist for finalist in finalists if finalist.verification.seconds <= limit]
        entries = [Entry(code, is_trusted=True) for code in dict.fromkeys(rival.candidate.code for rival in racing)]
        times = screen(self._prepared, entries, self._transfers, FINAL) if entries[1:] else {}
        scores = []
        for finalist in sorted(finalists, key=lambda finalist: finalist not in racing):
            unraced = ScreenResult(math.log(finalist.verification.seconds / racing[0].verification.seconds), 0)
            if not isinstance(found := times.get(finalist.candidate.code, unraced), Failure):
                scores.append((finalist, found.log_ratio))
                continue
            self.failed_candidates.append(FailedCandidate(finalist.candidate.recipe, found))
            if finalist is racing[0]:
                return self._race([other for other in finalists if other.candidate.code != finalist.candidate.code])
        return scores

    def _start_of(self, recipe: Recipe) -> Tree | None:
        return self._editor.as_generated(recipe) if recipe.is_manual else None

    def _to_undo(self, member: Member) -> float:
        """Seconds to build it without one change, and to time that."""
        return member.build_seconds / self._builders + max(
            PRECISE.seconds_each, PRECISE.least_rounds * math.exp(member.score)
        )

    def _finished(self, member: Member) -> Verified | None:
        """Pruned if it began as manual, built as it would ship, and verified."""
        recipe, changes, manual = member.recipe, tuple[Change, ...](), self._start_of(member.recipe)
        end = self._evaluator.settings.budget - _closing_seconds(member) / 2
        if self._evaluator.settings.fills_the_budget:
            end = min(end, (1 + _PRUNING_RATIO) * self._spent())
        # One more build undoes all that gain nothing.
        builds = int((end - self._spent() - member.build_seconds) / self._to_undo(member)) - 1
        if manual and member.tree and recipe.edited and builds > 0:
            start, screener = recipe.bare, self._evaluator.screener
            pruner = pruning.Pruner(self._editor, screener, start, manual, lambda: self._spent() > end)
            pruned = pruner.prune(recipe, member.tree, builds, may_drop=recipe not in self._evaluator.incumbents)
            recipe, changes = pruned.recipe, pruned.changes
        for other in plan.distinct([recipe, member.recipe]):
            if isinstance(result := self._prepared.attempt(other), Verified):
                return replace(result, candidate=replace(result.candidate, changes=changes if other == recipe else ()))
            if result.failure.kind is FailureKind.WRONG:
                self.failed_candidates.append(result)
        return None

    def _explained(self, tuned: Verified, scores: Mapping[Code, float]) -> Verified:
        candidate, recipe, changes = tuned.candidate, tuned.candidate.recipe, tuned.candidate.changes
        manual = self._start_of(recipe) if recipe.edited and not changes else None
        if manual and (tree := self._editor.tree_of(recipe)):
            changes = pruning.unmeasured(manual, tree)
        if text := recipe.knobs and Knobs.of(self._prepared.builder, {}).describe(recipe.knobs):
            own = scores.get(self._evaluator.manual.candidate.code) if self._evaluator.manual else None
            gain = None if recipe.edited or own is None else round(math.exp(own - scores[candidate.code]), 3)
            changes = (Change(f"the knobs: {text}", gain), *changes)
        return replace(tuned, candidate=replace(candidate, changes=changes))


def _closing_seconds(leader: Member) -> float:
    calls, spare = _CLOSING
    return leader.build_seconds + calls * math.exp(leader.score) + spare
