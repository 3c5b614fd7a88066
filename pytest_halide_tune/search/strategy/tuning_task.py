"""Spends a variant's budget: on starts, then on edits of the best, and last on choosing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.cropped_screening import Screener
from pytest_halide_tune.search.database import prebuilt
from pytest_halide_tune.search.database.record import ScoredSchedule, SearchRecord
from pytest_halide_tune.search.database.transfer import TransferRecords
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.ranking import Ranking
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.screening import THOROUGH
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.strategy import knobs
from pytest_halide_tune.search.strategy.budget import autoscheduler_budget
from pytest_halide_tune.search.strategy.early_stopping import EarlyStopping
from pytest_halide_tune.search.strategy.final_selection import FinalSelection
from pytest_halide_tune.search.strategy.first_candidates import FirstCandidates
from pytest_halide_tune.search.strategy.initial_schedules import InitialSchedules
from pytest_halide_tune.search.strategy.knobs import Knobs
from pytest_halide_tune.search.strategy.local_search import LocalSearch
from pytest_halide_tune.search.strategy.population import Population, key_of
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# As a log ratio: an autoscheduler has paid if its own answer came this near the winner.
_NEAR = 0.15
# The rules' initial schedules get at most this share of the builds.
_STARTS_SHARE = 0.2
# Beside a manual schedule, they get at most this many.
_STARTS_BESIDE_MANUAL = 4
_QUICK_BUILD_SECONDS = 0.6
_KNOBS_SHARE = 0.5


class TuningTask:
    def __init__(
        self,
        prepared: PreparedVariant,
        settings: SearchSettings,
        manual: Verified | None,
        incumbents: Sequence[Recipe],
        transfers: bool,
        record: SearchRecord,
        key: object,
    ) -> None:
        self._prepared = prepared
        self._context = prepared.context
        self._settings = settings
        self._manual = manual
        self._incumbents = incumbents
        self._transfers = transfers
        self._record = record
        self._key = key
        self._editor = Editor(prepared)
        self._screener = Screener(prepared, transfers)
        self._transfer_records = TransferRecords(
            self._context.store.cache, prepared.variant.generator, self._context.device, key, sees_manual=bool(manual)
        )
        self._spent_before = record.seconds
        self._start = self._context.executor.clock()
        self._failed_candidates: list[FailedCandidate] = []
        self._notes: list[str] = []
        self._final_selection = FinalSelection(
            prepared,
            self._editor,
            self._screener,
            manual,
            incumbents,
            transfers,
            settings.budget,
            self._spent,
            self._failed_candidates,
        )

    def run(self) -> SearchResult:
        record = self._record
        with self._spending("knobs"):
            turned = self._search_knobs()
        with self._spending("autoschedulers"):
            initial = self._initial_schedules()
            answers = self._first_answers(initial)
        # When every autoscheduled build disagrees with manual, manual may well be the one that is wrong.
        if all(verified.candidate.recipe.is_manual for verified in answers) and any(
            failed.failure.kind is FailureKind.WRONG for failed in self._failed_candidates
        ):
            return SearchResult(failed_candidates=tuple(self._failed_candidates))
        self._context.say("racing the schedules to start from")
        with self._spending("timing"):
            starts = self._final_selection.rank([*filter(None, [self._manual]), *turned, *answers], THOROUGH)
        best = self._search_locally(starts, initial) if initial else []
        with self._spending("choosing"):
            tuned = self._final_selection.choose(starts, best or record.members)
        record.chosen = tuned.candidate.recipe if tuned else None
        self._save()
        if tuned and initial:
            self._save_transfer_record(tuned.candidate.recipe, starts)
        if self._spent_before:
            tried = f"{record.stats.tried} edits in {self._spent():.0f} s"
            self._notes.append(f"The search went on from an earlier one. It has now tried {tried}.")
        contenders: dict[str, Verified] = {tuned.candidate.recipe.origin: tuned} if tuned else {}
        for other in (
            verified for verified, _ in starts.ranked if tuned and _is_autoscheduled(verified.candidate.recipe)
        ):
            contenders.setdefault(other.candidate.recipe.origin, other)
        correct = tuple(verified.candidate.recipe for verified in answers)
        return SearchResult(
            tuple(contenders.values()),
            correct,
            tuple(self._failed_candidates),
            tuple(record.progress),
            tuple(self._notes),
            record.stats,
        )

    def _spent(self) -> float:
        return self._spent_before + self._context.executor.clock() - self._start

    def _save(self) -> None:
        self._record.seconds = self._spent()
        self._context.store.cache.put(self._key, self._record)

    @contextmanager
    def _spending(self, activity: str) -> Iterator[None]:
        before = self._spent()
        yield
        self._record.stats.spend(activity, self._spent() - before)

    def _search_knobs(self) -> tuple[Verified, ...]:
        settings = self._settings
        if not (self._manual and settings.knobs):
            return ()
        until = self._spent() + (_KNOBS_SHARE if settings.autoschedulers else 1) * settings.budget
        turned = knobs.search_knobs(
            self._prepared,
            self._manual,
            Knobs.of(self._prepared, settings.knobs),
            self._transfers,
            lambda: self._spent() > until,
        )
        self._failed_candidates += turned.failed_candidates
        self._notes += filter(None, [turned.note])
        return turned.best

    def _initial_schedules(self) -> InitialSchedules | None:
        """None if nothing is to be edited."""
        settings = self._settings
        if not settings.autoschedulers or self._record.stats.tried >= settings.edits:
            return None
        return InitialSchedules(
            self._editor, self._transfer_records, settings.autoschedulers[0], sees_manual=bool(self._manual)
        )

    def _first_answers(self, initial: InitialSchedules | None) -> list[Verified]:
        """With no manual schedule to fall back on, the rules' likeliest goes ahead of the autoschedulers."""
        prepared, settings = self._prepared, self._settings
        first = initial.first_by_rules if initial and not self._manual else None
        own = [self._editor.recipe(first.origin, first.tree)] if first else []
        inline = plan.needs_inlining(settings.autoschedulers, prepared.model)
        recipes = plan.recipes(settings, self._context.device, inline=inline)
        recipes, notes = prebuilt.substitute(self._context, prepared.variant, settings, recipes)
        before, fallback = self._spent(), self._manual.verification.seconds if self._manual else None
        allowed = autoscheduler_budget(
            settings,
            before,
            fallback,
            goes_on=bool(self._spent_before),
            in_doubt=self._transfer_records.doubt_autoschedulers,
        )
        attempts = FirstCandidates(prepared, allowed, self._incumbents)
        results = attempts.run([*own, *recipes])
        if attempts.first_answer is not None and self._record.stats.first_answer is None:
            self._record.stats.first_answer = before + attempts.first_answer
        self._notes += notes
        self._failed_candidates += [result for result in results if isinstance(result, FailedCandidate)]
        return [result for result in results if isinstance(result, Verified)]

    def _search_locally(self, starts: Ranking, initial: InitialSchedules) -> list[ScoredSchedule]:
        settings, record = self._settings, self._record
        if self._spent() >= settings.budget or not (initial.blank or initial.manual):
            return []
        # The best from each origin, and the incumbents. From scratch, none that began as manual.
        firsts = {verified.candidate.recipe.origin: verified for verified, _ in reversed(starts.ranked)}
        parents = [
            (verified, score)
            for verified, score in starts.ranked
            if verified in firsts.values() or verified.candidate.recipe in self._incumbents
            if self._manual or not verified.candidate.recipe.is_manual
        ]
        population = Population(self._editor, record, initial.trials)
        local_search = LocalSearch(self._prepared, population, self._screener, settings.seed, starts.seconds)
        if parents:
            with self._spending("timing"):
                self._screener.start(parents[0][0].candidate.code, starts.seconds * math.exp(parents[0][1]))
        local_search.start_from(parents)
        with self._spending("proposing"):
            transferred_starts = self._offer(local_search, initial)
        inherited = initial.inherited_edits
        slowest = 0 if settings.is_weighed else self._transfer_records.slowest_call
        early_stopping = EarlyStopping(starts.seconds / slowest if slowest else 1)
        before = (record.progress[-1][0] if record.progress else 0.0) - self._spent_before
        while True:
            score, family = (record.members[0].score, record.members[0].family) if record.members else (0.0, "")
            record.progress.append((before + self._spent(), math.exp(score)))
            self._save()
            self._context.say(
                f"editing the best schedules, {record.stats.tried} tried, {math.exp(-score):.2f}x the first"
            )
            left = settings.budget - self._spent() - self._final_selection.reserve(starts, record.members)
            if not early_stopping.should_continue(
                record.stats.tried, score, inherited=inherited * (family in transferred_starts)
            ):
                self._notes += [f"The search had stopped gaining, so it ended {left:.0f} s early."] * (
                    settings.fills_the_budget and left > 1
                )
                break
            if not local_search.step(settings.edits - record.stats.tried, left):
                break
        self._failed_candidates += population.failed_candidates
        if not record.stats.tried and local_search.build_seconds > _QUICK_BUILD_SECONDS:
            self._notes.append(
                f"No edit was tried: one takes about {local_search.build_seconds:.2g} s to build, and too little of "
                "the budget was left. Raise --halide-budget."
            )
        return record.members

    def _offer(self, local_search: LocalSearch, initial: InitialSchedules) -> set[str]:
        """Gives the families that other searches founded."""
        settings, transferred_starts = self._settings, initial.transferred_starts()
        left = settings.budget - self._spent()
        builds = min(settings.edits, self._context.executor.workers * left / max(local_search.build_seconds, 0.1))
        most = max(round(_STARTS_SHARE * builds), 0)
        # A transferred schedule has already beaten the rules' other sketches.
        most = (
            min(most, 1)
            if transferred_starts
            else min(most, _STARTS_BESIDE_MANUAL)
            if self._manual
            else max(most, 2) + 1
        )
        ruled = list(itertools.islice(initial.by_rules(), most))
        for start in (*transferred_starts, *ruled[:1]):
            local_search.offer_start(start.origin, start.tree)
        local_search.offer_leaner_code()
        for start in ruled[1:]:
            local_search.offer_start(start.origin, start.tree)
        return {key_of(transferred_start.tree) for transferred_start in transferred_starts}

    def _save_transfer_record(self, winner: Recipe, starts: Ranking) -> None:
        if tree := self._editor.tree_of(winner):
            near = [
                verified.candidate.recipe
                for verified, score in starts.ranked
                if score < _NEAR + _best_score(self._record)
            ]
            origin, paid = (
                Recipe(winner.scheduler, by_rules=winner.by_rules),
                any(map(_is_autoscheduled, (winner, *near))),
            )
            self._transfer_records.leave(origin, tree, starts.seconds, self._record, autoschedulers_paid=paid)


def _is_autoscheduled(recipe: Recipe) -> bool:
    return not (recipe.is_manual or recipe.by_rules)


def _best_score(record: SearchRecord) -> float:
    return min((member.score for member in record.members), default=0.0)
