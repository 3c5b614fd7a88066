"""Builds and verifies recipes in parallel, within a budget."""

from collections.abc import Sequence

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.search import plan
from pytest_halide_tune.verify.subject import Subject, Verified

_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE_OF_BUDGET = 0.75


class Attempts:
    """The budget stops nothing until there is a correct candidate, and never stops an incumbent."""

    def __init__(self, subject: Subject, budget: float, incumbents: Sequence[Recipe]) -> None:
        self._subject = subject
        self._budget = budget
        self._incumbents = incumbents
        self._clock = subject.context.executor.clock
        self._start = self._clock()
        self._has_an_answer = False
        self._done = self._total = 0

    def run(self, planned: Sequence[Recipe]) -> list[Verified | Setback]:
        recipes = plan.distinct([*self._incumbents, *planned])
        self._total = len(recipes)
        self._say()
        return [result for results in self._subject.context.executor.map(self._try, recipes) for result in results]

    def _try(self, recipe: Recipe) -> list[Verified | Setback]:
        fallback = plan.cheaper(recipe)
        first = self._attempt(recipe, _BEAM_SHARE_OF_BUDGET if fallback else 1)
        results = [first]
        if fallback and isinstance(first, Setback) and first.failure.kind in _EXHAUSTED:
            results.append(self._attempt(fallback, 1))
        self._done += 1
        self._say()
        return results

    def _attempt(self, recipe: Recipe, share: float) -> Verified | Setback:
        def give_up() -> bool:
            spent = self._clock() - self._start > share * self._budget
            return spent and self._has_an_answer and recipe not in self._incumbents

        if give_up():
            return Setback(recipe, Failure(FailureKind.BUDGET, "not started, since the search's budget was spent"))
        result = self._subject.attempt(recipe, give_up)
        self._has_an_answer |= isinstance(result, Verified)
        return result

    def _say(self) -> None:
        self._subject.context.say(f"building and verifying candidates, {self._done} of {self._total} done")
