"""Spends one variant's budget: sets its strategy up, has the engine run that, and chooses the winner."""

import itertools
import math
from collections.abc import Callable

from pytest_halide_tune.common.units import counted
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.database import prebuilt
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.database.record import SearchRecord, TransferRecord
from pytest_halide_tune.search.database.transfer import TransferRecords
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.engine.cropped_screening import Screener
from pytest_halide_tune.search.engine.engine import Engine
from pytest_halide_tune.search.engine.evaluator import Evaluator
from pytest_halide_tune.search.engine.final_selection import FinalSelection
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.strategy.autoschedulers import Autoschedulers, allowances
from pytest_halide_tune.search.strategy.early_stopping import EarlyStopping
from pytest_halide_tune.search.strategy.initial_schedules import InitialSchedules
from pytest_halide_tune.search.strategy.knobs import Knobs, KnobSettings
from pytest_halide_tune.search.strategy.local_search import LocalSearch
from pytest_halide_tune.search.strategy.population import Population
from pytest_halide_tune.search.strategy.proposal import Kind, Source
from pytest_halide_tune.search.strategy.strategy import Strategy
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# As a log ratio: an autoscheduler has paid if its own answer came this near the winner.
_NEAR = 0.15
# The rules' initial schedules get at most this share of the builds.
_STARTS_SHARE = 0.2
# Beside a manual schedule, they get at most this many.
_STARTS_BESIDE_MANUAL = 4
_QUICK_BUILD_SECONDS = 0.6
_KNOBS_SHARE = 0.5
# A search waits for a gain for at least one edit for each this many seconds of its budget.
_BUDGET_FOR_AN_EDIT = 10
# A commit waits for the disk, which takes as long as proposing an edit.
_SAVE_SECONDS = 1.0


class TuningTask:
    """`spent` is this run's part of the budget so far."""

    def __init__(
        self,
        prepared: PreparedVariant,
        settings: SearchSettings,
        manual: Verified | None,
        incumbents: list[Recipe],
        transfers: bool,
        spent: Callable[[], float],
        database: Database,
        key: str,
        record: SearchRecord,
    ) -> None:
        context, self._spent_before = prepared.context, record.seconds
        self._prepared, self._settings, self._manual, self._record = prepared, settings, manual, record
        self._database, self._key = database, key
        self._generator = f"{prepared.variant.generator} on {context.device.backend.value}"
        self._spent: Callable[[], float] = lambda: self._spent_before + spent()
        self._notes: list[str] = []
        self._editor = editor = Editor(prepared)
        self._others = TransferRecords(database, self._generator, context.device.name, key, sees_manual=bool(manual))
        self._initial = None
        if settings.autoschedulers and record.stats.tried < settings.edits:
            self._initial = InitialSchedules(editor, self._others, settings.autoschedulers[0], sees_manual=bool(manual))
        self._population = Population(database.measurements(key), self._initial.trials if self._initial else ())
        self._evaluator = Evaluator(
            prepared, editor, Screener(prepared, transfers), settings, manual, incumbents, record.stats
        )
        self._selection = FinalSelection(self._evaluator, transfers, self._spent)
        self._local_search = LocalSearch(
            self._population,
            record.stats,
            editor.machine,
            editor.recipe,
            settings.seed,
            settings.edits,
            context.executor.workers,
        )
        # Set once edits have begun.
        self._early_stopping: EarlyStopping | None = None
        self._has_stopped = False

    def run(self) -> SearchResult:
        record, population = self._record, self._population
        record.stats.spend("preparing", self._spent() - self._spent_before)
        self._autoschedulers, knobs = self._plan_autoschedulers(), self._plan_knobs()
        self._evaluator.best_call = lambda: self._autoschedulers.best_call
        starts: dict[Kind, Source] = {Kind.AUTOSCHEDULER: self._autoschedulers, Kind.KNOBS: knobs}
        strategy = Strategy(population, record.stats, starts, self._local_search, self._may_edit)
        if self._manual:
            strategy.add_start(MANUAL.origin, self._evaluator.as_built(self._manual))
        engine = Engine(strategy, self._evaluator, self._prepared.context.executor, self._spent)
        engine.run(self._note_progress, self._save_news)
        self._save()

        tuned = None
        if not self._autoschedulers.disagree_with_manual:
            with self._evaluator.spending("choosing", in_parallel=False):
                tuned = self._selection.choose(population)
            record.chosen = tuned.candidate.recipe if tuned else None
        record.stats.first_answer = record.stats.first_answer or self._autoschedulers.first_answer
        self._save()
        if tuned and self._initial:
            self._save_transfer_record(tuned.candidate.recipe, self._initial)
        self._note_the_ending()
        contenders = {tuned.candidate.recipe.origin: tuned} if tuned else {}
        for start, _ in self._selection.ranked_starts(population) if tuned else ():
            if start.candidate.recipe.is_autoscheduled:
                contenders.setdefault(start.candidate.recipe.origin, start)
        sources = (knobs, self._autoschedulers, self._local_search, strategy, self._selection)
        return SearchResult(
            tuple(contenders.values()),
            tuple(self._autoschedulers.correct),
            tuple(failed for source in sources for failed in source.failed_candidates),
            tuple(record.progress),
            (*self._notes, *knobs.notes),
            record.stats,
            self._key,
        )

    def _plan_autoschedulers(self) -> Autoschedulers:
        """With no manual schedule to fall back on, the rules' likeliest goes ahead of the autoschedulers."""
        prepared, settings, manual = self._prepared, self._settings, self._manual
        is_needed = not manual or prepared.builder.is_unscheduled
        first = self._initial.first_by_rules if self._initial and is_needed else None
        inline = plan.needs_inlining(settings.autoschedulers, prepared.builder)
        recipes = plan.recipes(settings, prepared.context.device, inline=inline)
        recipes, self._notes = prebuilt.substitute(prepared.builder, prepared.context.device, settings, recipes)
        recipes = [*filter(None, [settings.shipped]), *recipes]
        recipes = [self._editor.recipe(first.origin, first.tree), *recipes] if first else recipes
        goes_on, in_doubt, now = bool(self._spent_before), self._others.doubt_autoschedulers, self._spent()
        allowed = allowances(settings, now, goes_on=goes_on, in_doubt=in_doubt)
        seconds = manual.verification.seconds if manual else None
        return Autoschedulers(recipes, self._evaluator.incumbents, settings, now, allowed, seconds)

    def _plan_knobs(self) -> KnobSettings:
        settings = self._settings
        knobs = Knobs.of(self._prepared.builder, settings.knobs if self._manual else {})
        share = _KNOBS_SHARE if settings.autoschedulers else 1
        return KnobSettings(knobs, self._population, self._spent() + share * (settings.budget - self._spent()))

    def _may_edit(self, starts_building: int) -> bool:
        """A few edits wait for all the starts, so that they go to the best. Many wait only for the first."""
        population, settings = self._population, self._settings
        if not (self._initial and (self._initial.blank or self._initial.manual) and population.starts):
            return False
        if self._has_stopped or self._autoschedulers.disagree_with_manual:
            return False
        self._local_search.end = settings.budget - self._selection.reserve(population)
        if self._early_stopping is None:
            is_ranked = not population.starts[1:] or any(member.is_measured for member in population.members)
            if not settings.fills_the_budget and (starts_building or not is_ranked):
                return False
            self._begin_editing(self._initial)
        return True

    def _begin_editing(self, initial: InitialSchedules) -> None:
        local_search, slowest = self._local_search, 0 if self._settings.is_weighed else self._others.slowest_call
        stake = math.exp(self._population.members[0].score) / slowest if slowest else 1
        least = max(self._settings.budget // _BUDGET_FOR_AN_EDIT, 2 * self._prepared.context.executor.workers)
        self._early_stopping = EarlyStopping(int(least), stake, initial.experience)
        transferred, most = initial.transferred_starts(), round(_STARTS_SHARE * local_search.builds_left(self._spent()))
        # A transferred schedule has already beaten the rules' other sketches.
        most = (
            min(most, 1 if transferred else _STARTS_BESIDE_MANUAL) if transferred or self._manual else max(most, 2) + 1
        )
        ruled = list(itertools.islice(initial.by_rules(), max(most, 0)))
        for start in (*transferred, *ruled[:1], *initial.unspecialized()):
            local_search.offer(start.origin, start.tree)
        local_search.offer_leaner_code()
        for start in ruled[1:]:
            local_search.offer(start.origin, start.tree)

    def _note_progress(self) -> None:
        population, record = self._population, self._record
        measured = [member for member in population.members if member.is_measured]
        if not measured:
            self._prepared.context.say(f"building the schedules to start from, {len(population.starts)} done")
            return
        best, manual = measured[0], next((start for start in population.starts if start.recipe == MANUAL), None)
        if not record.progress or record.progress[-1][1] != math.exp(best.score):
            record.progress.append((self._spent(), math.exp(best.score)))
        first = manual or min(population.starts, key=lambda start: start.score, default=best)
        standard = "manual" if manual else "the best unedited schedule"
        speedup = f"{math.exp(first.score - best.score):.2f}x as fast as {standard}"
        self._prepared.context.say(f"searching, {counted(record.stats.tried, 'edit')} tried, the best {speedup}")
        if self._early_stopping and not self._has_stopped:
            score = min((member.score for member in measured if member.tree), default=best.score)
            self._has_stopped = not self._early_stopping.should_continue(record.stats.tried, score)

    def _note_the_ending(self) -> None:
        stats, left, build_seconds = (
            self._record.stats,
            self._settings.budget - self._spent(),
            self._local_search.build_seconds,
        )
        if self._has_stopped and self._settings.fills_the_budget and left > 1:
            self._notes.append(f"The search had stopped gaining, so it ended {left:.0f} s early.")
        if self._early_stopping and not stats.tried and build_seconds > _QUICK_BUILD_SECONDS:
            self._notes.append(
                f"No edit was tried: each takes about {build_seconds:.2g} s to build, and too little of the budget "
                "was left. Raise --halide-budget."
            )
        if self._spent_before:
            tried = f"{counted(stats.tried, 'edit')} in {self._spent():.0f} s"
            self._notes.append(f"The search went on from an earlier one. It has now tried {tried}.")

    def _save_news(self) -> None:
        if self._population.unsaved and self._spent() > self._record.seconds + _SAVE_SECONDS:
            with self._evaluator.spending("saving"):
                self._save()

    def _save(self) -> None:
        self._record.seconds, (unsaved, self._population.unsaved) = self._spent(), (self._population.unsaved, [])
        self._database.save(self._key, self._generator, self._record, unsaved)

    def _save_transfer_record(self, winner: Recipe, initial: InitialSchedules) -> None:
        starts, best = self._population.starts, min(member.score for member in self._population.members)
        if tree := self._editor.tree_of(winner):
            near = (start.recipe for start in starts if start.score < best + _NEAR)
            transfer = TransferRecord(
                origin=Recipe(winner.scheduler, by_rules=winner.by_rules),
                tree=tree,
                device=self._prepared.context.device.name,
                seconds=math.exp(min((start.score for start in starts), default=best)),
                autoschedulers_paid=any(recipe.is_autoscheduled for recipe in (winner, *near)),
                saw_manual=bool(self._manual),
                edits=self._record.stats.tried + initial.experience[0],
            )
            self._database.save_transfer(self._key, transfer)
