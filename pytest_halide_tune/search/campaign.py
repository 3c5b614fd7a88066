"""Spends a variant's budget: on starts, then on edits of the best, and last on choosing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.search import knobs, plan, prebuilt
from pytest_halide_tune.search.attempts import Allowance, Attempts
from pytest_halide_tune.search.choice import Chooser
from pytest_halide_tune.search.climb import Climber
from pytest_halide_tune.search.cropping import Screener
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.knobs import Knobs
from pytest_halide_tune.search.population import Population
from pytest_halide_tune.search.record import Member, SearchRecord
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.screening import THOROUGH
from pytest_halide_tune.search.selection import Ranking
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.subject import Subject, Verified

# Of the budget, for the autoschedulers and within that for their probes: when a few edits are to follow, and when the
# edits could use it all. They find more in a second than a beam search does.
_SHARES_WITH_FEW_EDITS, _SHARES_WITH_MANY = (0.5, 0.5), (0.1, 0.02)
_MANY_EDITS = 1000
# Beside a manual schedule, the rules' starts get at most this share of the builds, and so many.
_STARTS_SHARE, _STARTS_BESIDE_MANUAL = 0.2, 4
_QUICK_BUILD_SECONDS = 0.6
_KNOBS_SHARE = 0.5
# A search that goes on must still fetch what the autoschedulers found, however little is left.
_SECONDS_FOR_CACHED = 5.0
# For verifying an autoscheduler's answer: so many calls of manual, and so many seconds.
_PATIENCE = (8, 4.0)


class Campaign:
    def __init__(
        self,
        subject: Subject,
        settings: SearchSettings,
        manual: Verified | None,
        incumbents: Sequence[Recipe],
        transfers: bool,
        record: SearchRecord,
        key: object,
    ) -> None:
        self._subject = subject
        self._context = subject.context
        self._settings = settings
        self._manual = manual
        self._incumbents = incumbents
        self._transfers = transfers
        self._record = record
        self._key = key
        self._editor = Editor(subject)
        self._screener = Screener(subject, transfers)
        self._spent_before = record.seconds
        self._start = self._context.executor.clock()
        self._setbacks: list[Setback] = []
        self._notes: list[str] = []
        self._chooser = Chooser(
            subject,
            self._editor,
            self._screener,
            manual,
            incumbents,
            transfers,
            settings.budget,
            self._spent,
            self._setbacks,
        )

    def run(self) -> SearchResult:
        record = self._record
        with self._spending("knobs"):
            turned = self._turn_knobs()
        with self._spending("autoschedulers"):
            answers = self._ask_autoschedulers()
        # When every autoscheduled build disagrees with manual, manual may well be the one that is wrong.
        if all(one.candidate.recipe.is_manual for one in answers) and any(
            one.failure.kind is FailureKind.WRONG for one in self._setbacks
        ):
            return SearchResult(setbacks=tuple(self._setbacks))
        self._context.say("racing the schedules to start from")
        with self._spending("timing"):
            starts = self._chooser.rank([*filter(None, [self._manual]), *turned, *answers], THOROUGH)
        best = (
            self._climb(starts) if self._settings.autoschedulers and record.tally.tried < self._settings.edits else []
        )
        with self._spending("choosing"):
            tuned = self._chooser.choose(starts, best or record.members)
        record.chosen = tuned.candidate.recipe if tuned else None
        self._save()
        if self._spent_before:
            tried = f"{record.tally.tried} edits in {self._spent():.0f} s"
            self._notes.append(f"The search went on from an earlier one. It has now tried {tried}.")
        contenders: dict[str, Verified] = {}
        for one in (tuned, *(one for one, _ in starts.ranked if not one.candidate.recipe.is_manual)) if tuned else ():
            contenders.setdefault(one.candidate.recipe.scheduler, one)
        correct = tuple(one.candidate.recipe for one in answers)
        return SearchResult(
            tuple(contenders.values()),
            correct,
            tuple(self._setbacks),
            tuple(record.progress),
            tuple(self._notes),
            record.tally,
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
        self._record.tally.spend(activity, self._spent() - before)

    def _turn_knobs(self) -> tuple[Verified, ...]:
        settings = self._settings
        if not (self._manual and settings.knobs):
            return ()
        until = self._spent() + (_KNOBS_SHARE if settings.autoschedulers else 1) * settings.budget
        turned = knobs.turn(
            self._subject,
            self._manual,
            Knobs.of(self._subject, settings.knobs),
            self._transfers,
            lambda: self._spent() > until,
        )
        self._setbacks += turned.setbacks
        self._notes += filter(None, [turned.note])
        return turned.best

    def _ask_autoschedulers(self) -> list[Verified]:
        subject, settings = self._subject, self._settings
        shares = (
            _SHARES_WITH_MANY if settings.edits > _MANY_EDITS else _SHARES_WITH_FEW_EDITS if settings.edits else (1, 1)
        )
        left = settings.budget - self._spent()
        least = _SECONDS_FOR_CACHED if self._spent_before else 0.0
        seconds, for_probes = (max(share * left, min(share * settings.budget, least)) for share in shares)
        allowance = Allowance(seconds, for_probes)
        if self._manual and settings.edits > _MANY_EDITS:
            patience = _PATIENCE[0] * self._manual.verification.seconds + _PATIENCE[1] * (
                3 if self._context.device.is_gpu else 1
            )
            allowance = replace(allowance, patience=patience)
        inline = plan.needs_inlining(settings.autoschedulers, subject.model)
        recipes = plan.recipes(settings, self._context.device, inline=inline)
        recipes, notes = prebuilt.substitute(self._context, subject.variant, settings, recipes)
        results = Attempts(subject, replace(allowance, has_fallback=bool(self._manual)), self._incumbents).run(recipes)
        self._notes += notes
        self._setbacks += [result for result in results if isinstance(result, Setback)]
        return [result for result in results if isinstance(result, Verified)]

    def _climb(self, starts: Ranking) -> list[Member]:
        settings, record = self._settings, self._record
        # The best from each scheduler, and the incumbents. From scratch, none that began as manual.
        firsts = {one.candidate.recipe.scheduler: one for one, _ in reversed(starts.ranked)}
        parents = [
            (one, score)
            for one, score in starts.ranked
            if one in firsts.values() or one.candidate.recipe in self._incumbents
            if self._manual or not one.candidate.recipe.is_manual
        ]
        named = next(
            (one.candidate.recipe.scheduler for one, _ in parents if not one.candidate.recipe.is_manual),
            settings.autoschedulers[0],
        )
        blank = self._editor.as_generated(Recipe(named))
        if self._spent() >= settings.budget or not (blank or (self._manual and self._editor.as_generated(MANUAL))):
            return []
        population = Population(self._editor, record)
        climber = Climber(self._subject, population, self._screener, settings.seed, starts.seconds)
        if parents:
            with self._spending("timing"):
                self._screener.start(parents[0][0].candidate.code, starts.seconds * math.exp(parents[0][1]))
        climber.start_from(parents)
        fresh = composing.starts(blank, self._editor.machine) if blank else iter(())
        workers = self._context.executor.workers
        builds = min(settings.edits, workers * (settings.budget - self._spent()) / max(climber.build_seconds, 0.1))
        most = min(round(_STARTS_SHARE * builds), _STARTS_BESIDE_MANUAL) if self._manual else None
        for tree in itertools.islice(fresh, most and max(most, 0)):
            climber.offer_start(Recipe(named), tree)
        before = (record.progress[-1][0] if record.progress else 0.0) - self._spent_before
        while True:
            gain = math.exp(record.members[0].score) if record.members else 1.0
            record.progress.append((before + self._spent(), gain))
            self._save()
            self._context.say(f"editing the best schedules, {record.tally.tried} tried, {1 / gain:.2f}x the first")
            if not climber.step(
                settings.edits - record.tally.tried,
                settings.budget - self._spent() - self._chooser.reserve(starts, record.members),
            ):
                break
        self._setbacks += population.setbacks
        if not record.tally.tried and climber.build_seconds > _QUICK_BUILD_SECONDS:
            self._notes.append(
                f"No edit was tried: one takes about {climber.build_seconds:.2g} s to build, and too little of the "
                "budget was left. Raise --halide-budget."
            )
        return record.members
