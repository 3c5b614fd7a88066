"""Builds and verifies the first answers in parallel, within a budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.space.repair import with_safe_tails
from pytest_halide_tune.search.strategy.budget import Budget
from pytest_halide_tune.verify.gpu_limits import exceeded_limit, resources_of
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE_OF_BUDGET = 0.75
# Even with the manual schedule to fall back on, the first answer gets this long.
_SECONDS_FOR_AN_ANSWER = 10.0

# Verifying an answer may take as long as this many calls of the best so far, plus the seconds below.
_PATIENT_CALLS = 8
_PATIENT_SECONDS = 4.0
_PATIENT_SECONDS_ON_A_GPU = 12.0
# An autoscheduler gets no more probes once this many of its answers have failed or are far behind.
_FAIR_TRIAL = 3
# Far behind is this many times the best call.
_FAR_BEHIND = 1.5


class FirstCandidates:
    """The budget stops nothing until there is a correct candidate, and never stops an incumbent."""

    def __init__(self, prepared: PreparedVariant, budget: Budget, incumbents: Sequence[Recipe]) -> None:
        self._prepared = prepared
        self._budget = budget
        self._incumbents = incumbents
        self._clock = prepared.context.executor.clock
        self._start = self._clock()
        # The seconds from the start to the first correct answer.
        self.first_answer: float | None = None
        # By where they began: the seconds of a call of each answer. Infinite for one that failed.
        self._calls: dict[str, list[float]] = defaultdict(list, {MANUAL.origin: [budget.fallback or math.inf]})
        self._done = self._total = 0

    def run(self, planned: Sequence[Recipe]) -> list[Verified | FailedCandidate]:
        recipes = plan.distinct([*self._incumbents, *planned])
        self._total = len(recipes)
        self._say()
        return [result for results in self._prepared.context.executor.map(self._try, recipes) for result in results]

    def _try(self, recipe: Recipe) -> list[Verified | FailedCandidate]:
        if (
            self._budget.stops_lagging_probes
            and recipe.is_probe
            and recipe not in self._incumbents
            and self._lags(recipe)
        ):
            self._total -= 1
            return []
        fallback, seconds = plan.cheaper(recipe), self._budget.seconds
        first = self._attempt(recipe, seconds * (_BEAM_SHARE_OF_BUDGET if fallback else 1))
        results = [first]
        if fallback and isinstance(first, FailedCandidate) and first.failure.kind in _EXHAUSTED:
            results.append(self._attempt(fallback, seconds))
        self._done += 1
        self._say()
        return results

    @property
    def _best_call(self) -> float:
        return min(seconds for some in list(self._calls.values()) for seconds in some)

    def _lags(self, recipe: Recipe) -> bool:
        own = self._calls[recipe.origin]
        return len(own) >= _FAIR_TRIAL and min(own) > _FAR_BEHIND * self._best_call

    def _attempt(self, recipe: Recipe, seconds: float) -> Verified | FailedCandidate:
        def is_past(limit: float) -> bool:
            spent = self._clock() - self._start
            can_stop = self.first_answer is not None or (
                self._budget.fallback is not None and spent > _SECONDS_FOR_AN_ANSWER
            )
            return spent > limit and can_stop and recipe not in self._incumbents

        if is_past(min(seconds, self._budget.probe_seconds) if recipe.is_probe else seconds):
            return FailedCandidate(
                recipe, Failure(FailureKind.BUDGET, "not started, since the search's budget was spent")
            )
        if isinstance(build := self._prepared.build(recipe, lambda: is_past(seconds)), Failure):
            return FailedCandidate(recipe, build)
        result = self._verified(build, lambda: is_past(self._budget.seconds))
        if isinstance(result, FailedCandidate) and result.failure.kind is FailureKind.MISFIT and not recipe.is_probe:
            result = self._repaired(build, lambda: is_past(2 * self._budget.seconds)) or result
        self._calls[recipe.origin].append(result.verification.seconds if isinstance(result, Verified) else math.inf)
        if isinstance(result, Verified) and self.first_answer is None:
            self.first_answer = self._clock() - self._start
        return result

    def _verified(self, build: Build, give_up: Callable[[], bool]) -> Verified | FailedCandidate:
        context, recipe = self._prepared.context, build.candidate.recipe
        is_spared = recipe in self._incumbents
        if self._budget.skips_sure_losers and not is_spared:
            used = resources_of(context, build.candidate.code, self._prepared.raced.workload)
            if failure := exceeded_limit(used):
                return FailedCandidate(recipe, failure)
        spare = _PATIENT_SECONDS_ON_A_GPU if context.device.is_gpu else _PATIENT_SECONDS
        deadline = context.executor.own_clock() + (
            spare if self._budget.stops_slow_ones and not is_spared else math.inf
        )

        def is_too_slow() -> bool:
            return context.executor.own_clock() > deadline + _PATIENT_CALLS * self._best_call

        result = self._prepared.verified(build, lambda: give_up() or is_too_slow())
        if isinstance(result, FailedCandidate) and result.failure.kind is FailureKind.BUDGET and is_too_slow():
            return FailedCandidate(
                recipe, Failure(FailureKind.BUDGET, "stopped, since it runs far slower than the best so far")
            )
        return result

    def _repaired(self, build: Build, give_up: Callable[[], bool]) -> Verified | None:
        """Autoschedulers round sizes up, and take the inputs to be large enough."""
        editor = Editor(self._prepared)
        for tree in with_safe_tails(build.tree) if build.tree else ():
            if isinstance(
                result := self._prepared.attempt(editor.recipe(build.candidate.recipe, tree), give_up), Verified
            ):
                return result
        return None

    def _say(self) -> None:
        self._prepared.context.say(f"building and verifying candidates, {self._done} of {self._total} done")
