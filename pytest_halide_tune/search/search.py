"""Spends a variant's budget: autoschedulers first, then edits of what they found. Keeps the best of each."""

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.build import weights_file
from pytest_halide_tune.build.builder import files_named_by
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import FailureKind, TuneError
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.search import edits, plan, prebuilt, selection
from pytest_halide_tune.search.attempts import Attempts
from pytest_halide_tune.search.climb import Climb, Climber
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.subject import Subject, Verified

# When edits are to follow. They find more in a second than a beam search does.
_AUTOSCHEDULERS_SHARE = 0.5
# A search that goes on must still fetch what the autoschedulers found, however little is left.
_SECONDS_FOR_CACHED = 5.0


@dataclass(frozen=True)
class Findings:
    """What a finished search found, as the cache keeps it."""

    # The best recipe of each autoscheduler, fastest first.
    best: tuple[Recipe, ...]
    correct: tuple[Recipe, ...]
    setbacks: tuple[Setback, ...]
    progress: tuple[tuple[float, float], ...] = ()

    def tried(self, recipe: Recipe) -> bool:
        spent = [one.recipe for one in self.setbacks if one.failure.kind is not FailureKind.BUDGET]
        return recipe in self.correct or recipe in spent


@dataclass(frozen=True)
class SearchResult:
    # The tuned candidate, then the contenders.
    finalists: tuple[Verified, ...] = ()
    correct: tuple[Recipe, ...] = ()
    setbacks: tuple[Setback, ...] = ()
    # Seconds of search, each with the best time by then over the autoschedulers' best.
    progress: tuple[tuple[float, float], ...] = ()
    notes: tuple[str, ...] = ()


def search(
    subject: Subject, settings: SearchSettings, incumbent: Recipe | None, include_transfers: bool
) -> SearchResult:
    """`incumbent` is the baseline's recipe. Without it, an unlucky search would look like a regression."""
    context = subject.context
    if not settings.autoschedulers:
        return SearchResult()
    planned = plan.recipes(settings, context.device)
    # The baseline's recipe runs even if its autoscheduler was not asked for.
    asked = [*planned, *([incumbent] if incumbent and incumbent.scheduler not in settings.autoschedulers else [])]
    pipelines = context.executor.map(subject.key, [one for one in asked if not one.is_probe])
    can_edit = context.builder.pipelines.reader(subject.tree, subject.variant.path) is not None
    task = [
        [sorted(set(pipelines)), can_edit, context.device_kind],
        [case.workload.shape for case in (subject.raced, *subject.required)],
        [subject.tolerance, include_transfers, settings.autoschedulers, settings.params],
    ]
    for recipe in planned:
        if path := recipe.params.get("weights_path"):
            weights_file.read(Path(os.path.relpath(subject.tree.locate(path))), recipe.scheduler)
    files = [files_named_by(recipe, subject.tree) for recipe in planned]
    if missing := [name for named in files for name, content in named.items() if content is None]:
        raise TuneError(f"There is no file {missing[0]}.")
    key = [task, settings, files, context.device.hardware.parallelism, context.builder.limits, context.runner.limits]
    climb = context.store.cache.get(Climb, task) or Climb()
    incumbents = [recipe for recipe in (incumbent, climb.chosen) if recipe]
    if (findings := context.store.cache.get(Findings, key)) and all(map(findings.tried, incumbents)):
        again = context.executor.map(subject.attempt, findings.best)
        if len(finalists := tuple(one for one in again if isinstance(one, Verified))) == len(again):
            return SearchResult(finalists, findings.correct, findings.setbacks, findings.progress)

    if climb.plan != (plan_digest := digest.of_values(planned, files, settings.seed)):
        climb.plan, climb.seconds, climb.edits = plan_digest, 0.0, 0
    result = _search_afresh(subject, settings, incumbents, include_transfers, climb, task)
    if result.finalists:
        best = tuple(one.candidate.recipe for one in result.finalists)
        context.store.cache.put(key, Findings(best, result.correct, result.setbacks, result.progress))
    return result


def _search_afresh(
    subject: Subject, settings: SearchSettings, incumbents: list[Recipe], transfers: bool, climb: Climb, task: object
) -> SearchResult:
    context, start = subject.context, subject.context.executor.clock()
    spent_before = climb.seconds

    def spent() -> float:
        return spent_before + context.executor.clock() - start

    share = _AUTOSCHEDULERS_SHARE if settings.edits else 1
    budget = max(share * (settings.budget - spent_before), min(share * settings.budget, _SECONDS_FOR_CACHED))
    inline = plan.needs_inlining(settings.autoschedulers, subject.model)
    recipes = plan.recipes(settings, context.device, inline=inline)
    recipes, notes = prebuilt.substitute(context, subject.variant, settings, recipes)
    results = Attempts(subject, budget, incumbents).run(recipes)
    verified = [result for result in results if isinstance(result, Verified)]
    setbacks = [result for result in results if isinstance(result, Setback)]
    context.say(f"racing {len(verified)} candidates to choose one")
    leaders, crashed = selection.rank(subject, verified, incumbents, transfers)
    setbacks += crashed
    if not leaders:
        return SearchResult(setbacks=tuple(setbacks))

    def save() -> None:
        climb.seconds = spent()
        context.store.cache.put(task, climb)

    def out_of_time() -> bool:
        return spent() > settings.budget

    wants_edits = climb.edits < settings.edits and not out_of_time()
    model = subject.model(leaders[0].candidate.recipe.scheduler) if wants_edits else None
    if isinstance(model, Model) and model.is_whole:
        editor = edits.Editor(model, context.device.is_gpu, edits.vector_bits(context.device.target))
        climber = Climber(subject, editor, climb, settings.seed, transfers)
        climber.start_from(_best_of_each(leaders))
        before = (climb.progress[-1][0] if climb.progress else 0.0) - spent_before
        climb.progress.append((before + spent(), climber.gain))
        while climber.step(settings.edits - climb.edits, out_of_time):
            climb.progress.append((before + spent(), climber.gain))
            save()
            context.say(f"editing the best schedules, {climb.edits} tried, {1 / climber.gain:.2f}x as fast")
        setbacks += climber.setbacks
        verified += climber.best
        held = [one for one in leaders if one.candidate.recipe in incumbents]
        leaders, crashed = selection.rank(
            subject, [*held, *_best_of_each(leaders), *climber.best], incumbents, transfers
        )
        setbacks += crashed
    climb.chosen = leaders[0].candidate.recipe if leaders else None
    save()
    if spent_before:
        notes.append(
            f"The search went on from an earlier one. It has now tried {climb.edits} edits in {spent():.0f} s."
        )
    correct = tuple(one.candidate.recipe for one in verified)
    return SearchResult(_best_of_each(leaders), correct, tuple(setbacks), tuple(climb.progress), tuple(notes))


def _best_of_each(ranked: list[Verified]) -> tuple[Verified, ...]:
    best: dict[str, Verified] = {}
    for one in ranked:
        best.setdefault(one.candidate.recipe.scheduler, one)
    return tuple(best.values())
