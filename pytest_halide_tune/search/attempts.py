"""Builds and verifies the autoschedulers' answers in parallel, within a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.space.repair import with_safe_tails
from pytest_halide_tune.verify.subject import Subject, Verified

_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE_OF_BUDGET = 0.75
# Even with the manual schedule to fall back on, the first answer gets so long.
_SECONDS_FOR_AN_ANSWER = 10.0


@dataclass(frozen=True)
class Allowance:
    seconds: float
    # No probe starts later than this.
    probe_seconds: float
    has_fallback: bool = False
    # For verifying one. Past it, a call is too slow to be of any use.
    patience: float = float("inf")


class Attempts:
    """The budget stops nothing until there is a correct candidate, and never stops an incumbent."""

    def __init__(self, subject: Subject, allowance: Allowance, incumbents: Sequence[Recipe]) -> None:
        self._subject = subject
        self._allowance = allowance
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
        fallback, seconds = plan.cheaper(recipe), self._allowance.seconds
        first = self._attempt(recipe, seconds * (_BEAM_SHARE_OF_BUDGET if fallback else 1))
        results = [first]
        if fallback and isinstance(first, Setback) and first.failure.kind in _EXHAUSTED:
            results.append(self._attempt(fallback, seconds))
        self._done += 1
        self._say()
        return results

    def _attempt(self, recipe: Recipe, seconds: float) -> Verified | Setback:
        def is_past(limit: float) -> bool:
            spent = self._clock() - self._start
            can_stop = self._has_an_answer or (self._allowance.has_fallback and spent > _SECONDS_FOR_AN_ANSWER)
            return spent > limit and can_stop and recipe not in self._incumbents

        if is_past(min(seconds, self._allowance.probe_seconds) if recipe.is_probe else seconds):
            return Setback(recipe, Failure(FailureKind.BUDGET, "not started, since the search's budget was spent"))
        if isinstance(build := self._subject.build(recipe, lambda: is_past(seconds)), Failure):
            return Setback(recipe, build)
        result = self._verified(build, lambda: is_past(self._allowance.seconds))
        if isinstance(result, Setback) and result.failure.kind is FailureKind.MISFIT and not recipe.is_probe:
            result = self._repaired(build, lambda: is_past(2 * self._allowance.seconds)) or result
        self._has_an_answer |= isinstance(result, Verified)
        return result

    def _verified(self, build: Build, give_up: Callable[[], bool]) -> Verified | Setback:
        clock, recipe = self._subject.context.executor.own_clock, build.candidate.recipe
        deadline = clock() + (float("inf") if recipe in self._incumbents else self._allowance.patience)
        result = self._subject.verified(build, lambda: give_up() or clock() > deadline)
        if isinstance(result, Setback) and result.failure.kind is FailureKind.BUDGET and clock() > deadline:
            return Setback(
                recipe, Failure(FailureKind.BUDGET, "stopped, since it runs far slower than the manual schedule")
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
