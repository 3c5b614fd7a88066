"""Spends a variant's budget: on starts, then on edits of the best, and last on choosing and explaining."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pytest_halide_tune.build.candidate import Change, Setback
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.pipeline.tree import Tree
from pytest_halide_tune.run.screen import Pace
from pytest_halide_tune.search import knobs, plan, prebuilt, pruning
from pytest_halide_tune.search.attempts import Allowance, Attempts
from pytest_halide_tune.search.climb import Climber
from pytest_halide_tune.search.cropping import Screener
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.knobs import Knobs
from pytest_halide_tune.search.population import Population
from pytest_halide_tune.search.record import Member, SearchRecord
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.screening import PLAYOFF, PRECISE, THOROUGH
from pytest_halide_tune.search.selection import Ranking, rank
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.space.starts import plain_starts
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.subject import Subject, Verified

# Of the budget, for the autoschedulers and within that for their probes: when a few edits are to follow, and when the
# edits could use it all. They find more in a second than a beam search does.
_SHARES_WITH_FEW_EDITS, _SHARES_WITH_MANY = (0.5, 0.5), (0.16, 0.03)
_MANY_EDITS = 1000
# About so many calls go into the last race.
_CALLS_TO_CHOOSE = 20
# Plain starts seldom beat an edited manual schedule, so beside one they are tried only where builds are quick.
_STARTS_BESIDE_MANUAL, _QUICK_BUILD_SECONDS = 2, 0.6
_KNOBS_SHARE = 0.5
# The most that is set aside for pruning, and how far past the budget it may run.
_PRUNING_SHARE, _OVERRUN = 0.2, 0.08
# A search that goes on must still fetch what the autoschedulers found, however little is left.
_SECONDS_FOR_CACHED = 5.0
# For verifying an autoscheduler's answer: so many calls of manual, and so many seconds.
_PATIENCE = (8, 4.0)
# As a log ratio. A start that is further behind is not in the last race.
_PLAYOFF_REACH = 0.25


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
        self._context.say(f"racing {len(answers)} candidates to choose one")
        with self._spending("timing"):
            starts = self._rank([*filter(None, [self._manual]), *turned, *answers], THOROUGH)
        best = (
            self._climb(starts) if self._settings.autoschedulers and record.tally.tried < self._settings.edits else []
        )
        with self._spending("choosing"):
            tuned = self._choose(starts, best or record.members)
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

    def _rank(self, verified: Sequence[Verified], pace: Pace) -> Ranking:
        distinct = {digest.of_values(one.candidate.recipe): one for one in verified}
        ranking = rank(self._subject, list(distinct.values()), self._incumbents, self._transfers, pace)
        self._setbacks += ranking.setbacks
        return ranking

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
        fresh = plain_starts(blank, self._editor.machine) if blank else iter(())
        is_quick = climber.build_seconds < _QUICK_BUILD_SECONDS
        for tree in itertools.islice(fresh, _STARTS_BESIDE_MANUAL * is_quick if self._manual else None):
            climber.offer_start(Recipe(named), tree)
        before = (record.progress[-1][0] if record.progress else 0.0) - self._spent_before
        while True:
            gain = math.exp(record.members[0].score) if record.members else 1.0
            record.progress.append((before + self._spent(), gain))
            self._save()
            self._context.say(f"editing the best schedules, {record.tally.tried} tried, {1 / gain:.2f}x as fast")
            if not climber.step(
                settings.edits - record.tally.tried, settings.budget - self._spent() - self._reserve(starts)
            ):
                break
        self._setbacks += population.setbacks
        if not record.tally.tried and climber.build_seconds > _QUICK_BUILD_SECONDS:
            self._notes.append(
                f"No edit was tried: one takes about {climber.build_seconds:.2g} s to build, and too little of the "
                "budget was left. Raise --halide-budget."
            )
        return record.members

    def _reserve(self, starts: Ranking) -> float:
        """Seconds that choosing will take, and pruning."""
        if not self._record.members:
            return 0.0
        leader = self._record.members[0]
        builds, manual = 1.0, self._start_of(leader.recipe)
        if manual and leader.tree:
            builds += (1 + pruning.count_changes(manual, leader.tree)) / self._context.executor.workers
        calls = (_CALLS_TO_CHOOSE + PRECISE.least_rounds * builds) * starts.seconds * math.exp(leader.score)
        return min(_PRUNING_SHARE * self._settings.budget, builds * leader.build_seconds + calls + 2)

    def _start_of(self, recipe: Recipe) -> Tree | None:
        return self._editor.as_generated(recipe) if recipe.is_manual else None

    def _choose(self, starts: Ranking, members: Sequence[Member]) -> Verified | None:
        self._context.say("choosing among the best")
        rivals = [
            one
            for index, (one, score) in enumerate(starts.ranked)
            if not index
            or (index < 3 and score < _PLAYOFF_REACH + min([0, *(one.score for one in members)]))
            or one.candidate.recipe in (MANUAL, *self._incumbents)
        ]
        edited = next(filter(None, map(self._finished, members)), None)
        ranking = self._rank([*filter(None, [edited]), *rivals], PLAYOFF)
        scores = {one.candidate.code: score for one, score in ranking.ranked}
        return self._explained(ranking.ranked[0][0], scores) if ranking.ranked else None

    def _finished(self, member: Member) -> Verified | None:
        """Pruned if it began as manual, built as it would ship, and verified."""
        recipe, changes, manual = member.recipe, tuple[Change, ...](), self._start_of(member.recipe)
        if manual and member.tree and recipe.edited:
            until = max(self._settings.budget * (1 + _OVERRUN), self._spent() + 1.5 * member.build_seconds)
            rounds = (until - self._spent()) / max(member.build_seconds + 0.2, 0.5)
            builds = int(self._context.executor.workers * (rounds - 1.5))
            start = Recipe(recipe.scheduler, knobs=recipe.knobs)
            pruner = pruning.Pruner(
                self._subject, self._editor, self._screener, start, manual, lambda: self._spent() > until
            )
            pruned = pruner.prune(recipe, member.tree, builds, may_drop=recipe not in self._incumbents)
            recipe, changes = pruned.recipe, pruned.changes
        for one in plan.distinct([recipe, member.recipe]):
            if isinstance(result := self._subject.attempt(one), Verified):
                return replace(result, candidate=replace(result.candidate, changes=changes if one == recipe else ()))
            if result.failure.kind is FailureKind.WRONG:
                self._setbacks.append(result)
        return None

    def _explained(self, tuned: Verified, scores: Mapping[Code, float]) -> Verified:
        candidate, recipe = tuned.candidate, tuned.candidate.recipe
        changes = candidate.changes
        if (
            recipe.edited
            and not changes
            and (manual := self._start_of(recipe))
            and (tree := self._editor.tree_of(recipe))
        ):
            changes = pruning.unmeasured(manual, tree)
        if text := recipe.knobs and Knobs.of(self._subject, {}).describe(recipe.knobs):
            own = self._manual.candidate.code if self._manual else None
            is_measured = own is not None and own in scores and candidate.code in scores
            whole = math.exp(scores[own] - scores[candidate.code]) if own and is_measured else None
            changes = (Change(f"the knobs: {text}", None if recipe.edited or not whole else round(whole, 3)), *changes)
        return replace(tuned, candidate=replace(candidate, changes=changes))
