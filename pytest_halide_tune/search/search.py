"""The search for one variant, unless the cache has what it found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import FailureKind, TuneError
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.compile.candidate import Change, FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import files_named_by
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.search.engine.tuning_task import TuningTask
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.strategy.knobs import Knobs
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# Every run calls the generator with this many of the knobs' settings, to see whether it has changed.
_MOST_WATCHED = 32


@dataclass(frozen=True)
class CachedSearch:
    """What a finished search found, as the cache keeps it."""

    # The tuned recipe, and then the contenders.
    best: tuple[Recipe, ...]
    correct: tuple[Recipe, ...]
    failed_candidates: tuple[FailedCandidate, ...]
    progress: tuple[tuple[float, float], ...]
    # Of the first.
    changes: tuple[Change, ...]

    def tried(self, recipe: Recipe) -> bool:
        spent = [failed.recipe for failed in self.failed_candidates if failed.failure.kind is not FailureKind.BUDGET]
        return recipe in (*self.best, *self.correct, *spent)


def search(
    prepared: PreparedVariant,
    settings: SearchSettings,
    manual: Verified | None,
    incumbent: Recipe | None,
    transfers: bool,
    start: float | None = None,
) -> SearchResult:
    """`incumbent` is the baseline's recipe. Without it, an unlucky search would look like a regression.

    The budget counts from `start`, by the executor's clock.
    """
    context, clock = prepared.context, prepared.context.executor.clock
    began = clock() if start is None else start
    if not settings.searches:
        return SearchResult()
    manual = manual if settings.uses_manual else None
    planned = plan.recipes(settings, context.device)
    # The baseline's recipe runs even if its autoscheduler was not asked for.
    is_unasked = (
        incumbent and incumbent.scheduler not in settings.autoschedulers and not (manual and incumbent.is_manual)
    )
    asked = [*planned, *([incumbent] if incumbent and is_unasked else []), *([MANUAL] if manual else [])]
    if manual and settings.knobs:
        knobs = Knobs.of(prepared.builder, settings.knobs)
        asked += map(knobs.recipe, knobs.singles[:_MOST_WATCHED])
    pipelines = context.executor.map(prepared.builder.key, [recipe for recipe in asked if not recipe.is_probe])
    task = [
        [sorted(set(pipelines)), context.device_kind, manual is None, bool(settings.edits), settings.knobs],
        [case.workload.shape for case in (prepared.raced, *prepared.required)],
        [prepared.tolerance, transfers, settings.autoschedulers, settings.params],
    ]
    for recipe in planned:
        if path := recipe.params.get("weights_path"):
            weights_file.read(Path(os.path.relpath(prepared.tree.locate(path))), recipe.scheduler)
    files = [files_named_by(recipe, prepared.tree) for recipe in planned]
    if missing := [name for named in files for name, content in named.items() if content is None]:
        raise TuneError(f"There is no file {missing[0]}.")
    key = [task, settings, files, context.device.hardware.parallelism, context.builder.limits, context.runner.limits]
    database, task_key = Database(context.store.search_database), digest.of_values(task)
    record = database.record(task_key)
    findings = context.store.cache.get(CachedSearch, key)
    if not (settings.uses_manual or (incumbent and incumbent.is_manual)):
        # From scratch, one that began as manual won only because it was the baseline's, which it no longer is.
        record.chosen = None if record.chosen and record.chosen.is_manual else record.chosen
        findings = None if findings and findings.best[0].is_manual else findings
    incumbents = [recipe for recipe in (incumbent, record.chosen) if recipe]
    if findings and all(map(findings.tried, incumbents)):
        again = context.executor.map(
            lambda recipe: manual if manual and recipe == MANUAL else prepared.attempt(recipe), findings.best
        )
        if len(finalists := [result for result in again if isinstance(result, Verified)]) == len(again):
            tuned = replace(finalists[0], candidate=replace(finalists[0].candidate, changes=findings.changes))
            # What the search found may have become the baseline since.
            correct = (*findings.correct, *(recipe for recipe in incumbents if recipe in findings.best))
            found = (tuned, *finalists[1:]), correct, findings.failed_candidates, findings.progress
            return SearchResult(*found, task=task_key, cache_key=key)

    if record.plan != (plan_digest := digest.of_values(planned, files, settings.seed)):
        record.plan, record.seconds, record.stats, record.progress = plan_digest, 0.0, SearchStats(), []
    result = TuningTask(
        prepared, settings, manual, incumbents, transfers, lambda: clock() - began, database, task_key, record
    ).run()
    if result.finalists:
        best, changes = (
            tuple(verified.candidate.recipe for verified in result.finalists),
            result.finalists[0].candidate.changes,
        )
        context.store.cache.put(
            key, CachedSearch(best, result.correct, result.failed_candidates, result.progress, changes)
        )
    return replace(result, cache_key=key)


def overrule(cache: Cache, result: SearchResult, finalists: Sequence[Verified]) -> None:
    """The gate has preferred other finalists. A run that changes nothing must then get those too."""
    if findings := cache.get(CachedSearch, result.cache_key):
        best, correct = tuple(verified.candidate.recipe for verified in finalists), findings.correct + findings.best
        cache.put(result.cache_key, replace(findings, best=best, correct=correct, changes=()))
