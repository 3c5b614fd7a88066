"""Builds and verifies the first answers in parallel, within a budget."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.allowance import Allowance
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.space.repair import with_safe_tails
from pytest_halide_tune.verify.resources import objection, resources_of
from pytest_halide_tune.verify.subject import Subject, Verified

_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE_OF_BUDGET = 0.75
# Even with the manual schedule to fall back on, the first answer gets so long.
_SECONDS_FOR_AN_ANSWER = 10.0

# For verifying an answer: so many calls of the best so far, and so many seconds on the CPU or on a GPU.
_PATIENT_CALLS, _PATIENT_SECONDS, _PATIENT_SECONDS_ON_A_GPU = 8, 4.0, 12.0
# So many answers must each have failed, or have taken so many times as long as the best.
_FAIR_TRIAL, _FAR_BEHIND = 3, 1.5


class Attempts:
    """The budget stops nothing until there is a correct candidate, and never stops an incumbent."""

    def __init__(self, subject: Subject, allowance: Allowance, incumbents: Sequence[Recipe]) -> None:
        self._subject = subject
        self._allowance = allowance
        self._incumbents = incumbents
        self._clock = subject.context.executor.clock
        self._start = self._clock()
        # The seconds from the start to the first correct answer.
        self.first_answer: float | None = None
        # By where they began: the seconds of a call of each answer. Infinite for one that failed.
        self._calls: dict[str, list[float]] = defaultdict(list, {MANUAL.origin: [allowance.fallback or math.inf]})
        self._done = self._total = 0

    def run(self, planned: Sequence[Recipe]) -> list[Verified | Setback]:
        recipes = plan.distinct([*self._incumbents, *planned])
        self._total = len(recipes)
        self._say()
        return [result for results in self._subject.context.executor.map(self._try, recipes) for result in results]

    def _try(self, recipe: Recipe) -> list[Verified | Setback]:
        if self._allowance.is_thrifty and recipe.is_probe and recipe not in self._incumbents and self._lags(recipe):
            self._total -= 1
            return []
        fallback, seconds = plan.cheaper(recipe), self._allowance.seconds
        first = self._attempt(recipe, seconds * (_BEAM_SHARE_OF_BUDGET if fallback else 1))
        results = [first]
        if fallback and isinstance(first, Setback) and first.failure.kind in _EXHAUSTED:
            results.append(self._attempt(fallback, seconds))
        self._done += 1
        self._say()
        return results

    @property
    def _best_call(self) -> float:
        return min(one for some in list(self._calls.values()) for one in some)

    def _lags(self, recipe: Recipe) -> bool:
        own = self._calls[recipe.origin]
        return len(own) >= _FAIR_TRIAL and min(own) > _FAR_BEHIND * self._best_call

    def _attempt(self, recipe: Recipe, seconds: float) -> Verified | Setback:
        def is_past(limit: float) -> bool:
            spent = self._clock() - self._start
            can_stop = self.first_answer is not None or (
                self._allowance.fallback is not None and spent > _SECONDS_FOR_AN_ANSWER
            )
            return spent > limit and can_stop and recipe not in self._incumbents

        if is_past(min(seconds, self._allowance.probe_seconds) if recipe.is_probe else seconds):
            return Setback(recipe, Failure(FailureKind.BUDGET, "not started, since the search's budget was spent"))
        if isinstance(build := self._subject.build(recipe, lambda: is_past(seconds)), Failure):
            return Setback(recipe, build)
        result = self._verified(build, lambda: is_past(self._allowance.seconds))
        if isinstance(result, Setback) and result.failure.kind is FailureKind.MISFIT and not recipe.is_probe:
            result = self._repaired(build, lambda: is_past(2 * self._allowance.seconds)) or result
        self._calls[recipe.origin].append(result.verification.seconds if isinstance(result, Verified) else math.inf)
        if isinstance(result, Verified) and self.first_answer is None:
            self.first_answer = self._clock() - self._start
        return result

    def _verified(self, build: Build, give_up: Callable[[], bool]) -> Verified | Setback:
        context, recipe = self._subject.context, build.candidate.recipe
        is_spared = recipe in self._incumbents
        if self._allowance.is_choosy and not is_spared:
            used = resources_of(context, build.candidate.code, self._subject.raced.workload)
            if failure := objection(used):
                return Setback(recipe, failure)
        spare = _PATIENT_SECONDS_ON_A_GPU if context.device.is_gpu else _PATIENT_SECONDS
        deadline = context.executor.own_clock() + (
            spare if self._allowance.is_impatient and not is_spared else math.inf
        )

        def is_too_slow() -> bool:
            return context.executor.own_clock() > deadline + _PATIENT_CALLS * self._best_call

        result = self._subject.verified(build, lambda: give_up() or is_too_slow())
        if isinstance(result, Setback) and result.failure.kind is FailureKind.BUDGET and is_too_slow():
            return Setback(
                recipe, Failure(FailureKind.BUDGET, "stopped, since it runs far slower than the best so far")
            )
        return result

    def _repaired(self, build: Build, give_up: Callable[[], bool]) -> Verified | None:
        """Autoschedulers round sizes up, and take the inputs to be large enough."""
        editor = Editor(self._subject)
        for tree in with_safe_tails(build.tree) if build.tree else ():
            if isinstance(
                result := self._subject.attempt(editor.recipe(build.candidate.recipe, tree), give_up), Verified
            ):
                return result
        return None

    def _say(self) -> None:
        self._subject.context.say(f"building and verifying candidates, {self._done} of {self._total} done")
