"""Builds and verifies a plan's recipes within the budget, and keeps the best of each autoscheduler."""

from dataclasses import dataclass

from pytest_halide_tune.build.builder import files_named_by
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.generators.sources import Sources, merged
from pytest_halide_tune.search import plan, selection
from pytest_halide_tune.search.subject import Subject, Verified
from pytest_halide_tune.task import SearchSettings

_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE_OF_BUDGET = 0.75


@dataclass(frozen=True)
class Findings:
    """What a search found, as the cache keeps it."""

    # The best recipe of each autoscheduler, fastest first.
    best: tuple[Recipe, ...]
    correct: tuple[Recipe, ...]
    setbacks: tuple[Setback, ...]
    sources: Sources

    def tried(self, recipe: Recipe) -> bool:
        spent = [one.recipe for one in self.setbacks if one.failure.kind is not FailureKind.BUDGET]
        return recipe in self.correct or recipe in spent


@dataclass(frozen=True)
class Field:
    # The tuned candidate, then the contenders.
    finalists: tuple[Verified, ...] = ()
    correct: tuple[Recipe, ...] = ()
    setbacks: tuple[Setback, ...] = ()


def search(subject: Subject, settings: SearchSettings, incumbent: Recipe | None, include_transfers: bool) -> Field:
    """`incumbent` is the baseline's recipe. Without it, an unlucky search would look like a regression."""
    rig = subject.rig
    recipes = plan.recipes(settings, rig.device)
    if not recipes:
        return Field()
    files = [files_named_by(recipe, subject.tree) for recipe in recipes]
    if missing := [name for named in files for name, content in named.items() if content is None]:
        raise TuneError(f"There is no file {missing[0]}. Halide would go on with random weights and not say so.")
    key = [
        [rig.builder.key(subject.tree, subject.variant.path), subject.variant, rig.device_kind, recipes, files],
        [trial.workload.shape for trial in (subject.raced, *subject.required)],
        [subject.tolerance, settings.budget, rig.builder.limits, rig.runner.limits, include_transfers],
    ]
    for findings in rig.store.cache.entries(Findings, key):
        if findings.sources.unchanged_in(subject.tree) and (incumbent is None or findings.tried(incumbent)):
            again = rig.executor.map(subject.attempt, findings.best)
            if len(finalists := tuple(one for one in again if isinstance(one, Verified))) == len(again):
                return Field(finalists, findings.correct, findings.setbacks)

    results = _Attempts(subject, settings.budget, incumbent).run(recipes)
    verified = [result for result in results if isinstance(result, Verified)]
    # Of recipes that give the same code, the first stands for all.
    distinct = list({one.candidate.code: one for one in reversed(verified)}.values())[::-1]
    rig.say(f"racing {len(distinct)} candidates to choose one")
    ranked, crashed = selection.rank(subject, distinct, incumbent, include_transfers)
    field = Field(
        finalists=_best_of_each(ranked, verified),
        correct=tuple(one.candidate.recipe for one in verified),
        setbacks=(*(result for result in results if isinstance(result, Setback)), *crashed),
    )
    if field.finalists:
        sources = merged(one.sources for one in verified)
        best = tuple(one.candidate.recipe for one in field.finalists)
        rig.store.cache.put(key, Findings(best, field.correct, field.setbacks, sources), slot=sources)
    return field


def _best_of_each(ranked: list[Verified], verified: list[Verified]) -> tuple[Verified, ...]:
    best: dict[str, Verified] = {}
    for leader in ranked:
        for one in verified:
            if one.candidate.code == leader.candidate.code:
                best.setdefault(one.candidate.recipe.schedule, one)
    return tuple(best.values())


class _Attempts:
    def __init__(self, subject: Subject, budget: float, incumbent: Recipe | None) -> None:
        self._subject = subject
        self._budget = budget
        self._incumbent = incumbent
        self._clock = subject.rig.executor.clock
        self._start = self._clock()
        self._has_an_answer = False
        self._done = self._total = 0

    def run(self, recipes: list[Recipe]) -> list[Verified | Setback]:
        if self._incumbent:
            recipes = [self._incumbent, *(recipe for recipe in recipes if recipe != self._incumbent)]
        self._total = len(recipes)
        self._say()
        return [result for results in self._subject.rig.executor.map(self._try, recipes) for result in results]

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
            return spent and self._has_an_answer and recipe != self._incumbent

        if give_up():
            return Setback(recipe, Failure(FailureKind.BUDGET, "not started, since the search's budget was spent"))
        result = self._subject.attempt(recipe, give_up)
        self._has_an_answer |= isinstance(result, Verified)
        return result

    def _say(self) -> None:
        self._subject.rig.say(f"building and verifying candidates, {self._done} of {self._total} done")
