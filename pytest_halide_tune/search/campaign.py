"""Spends a variant's budget: on starts, then on edits of the best, and last on choosing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.search import knobs, plan, prebuilt
from pytest_halide_tune.search.allowance import allowance
from pytest_halide_tune.search.attempts import Attempts
from pytest_halide_tune.search.choice import Chooser
from pytest_halide_tune.search.climb import Climber
from pytest_halide_tune.search.cropped_screening import Screener
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.knobs import Knobs
from pytest_halide_tune.search.lessons import Lessons
from pytest_halide_tune.search.openings import Openings
from pytest_halide_tune.search.population import Population, key_of
from pytest_halide_tune.search.record import Member, SearchRecord
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.screening import THOROUGH
from pytest_halide_tune.search.selection import Ranking
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.stamina import Stamina
from pytest_halide_tune.verify.subject import Subject, Verified

# As a log ratio: an autoscheduler has paid if its own answer came this near the winner.
_NEAR = 0.15
# Beside a manual schedule, the rules' starts get at most this share of the builds, and so many.
_STARTS_SHARE, _STARTS_BESIDE_MANUAL = 0.2, 4
_QUICK_BUILD_SECONDS = 0.6
_KNOBS_SHARE = 0.5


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
        self._lessons = Lessons(subject, key, sees_manual=bool(manual))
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
            openings = self._openings()
            answers = self._first_answers(openings)
        # When every autoscheduled build disagrees with manual, manual may well be the one that is wrong.
        if all(one.candidate.recipe.is_manual for one in answers) and any(
            one.failure.kind is FailureKind.WRONG for one in self._setbacks
        ):
            return SearchResult(setbacks=tuple(self._setbacks))
        self._context.say("racing the schedules to start from")
        with self._spending("timing"):
            starts = self._chooser.rank([*filter(None, [self._manual]), *turned, *answers], THOROUGH)
        best = self._climb(starts, openings) if openings else []
        with self._spending("choosing"):
            tuned = self._chooser.choose(starts, best or record.members)
        record.chosen = tuned.candidate.recipe if tuned else None
        self._save()
        if tuned and openings:
            self._leave_a_lesson(tuned.candidate.recipe, starts)
        if self._spent_before:
            tried = f"{record.tally.tried} edits in {self._spent():.0f} s"
            self._notes.append(f"The search went on from an earlier one. It has now tried {tried}.")
        contenders: dict[str, Verified] = {tuned.candidate.recipe.origin: tuned} if tuned else {}
        for one in (one for one, _ in starts.ranked if tuned and _is_autoscheduled(one.candidate.recipe)):
            contenders.setdefault(one.candidate.recipe.origin, one)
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

    def _openings(self) -> Openings | None:
        """None if nothing is to be edited."""
        settings = self._settings
        if not settings.autoschedulers or self._record.tally.tried >= settings.edits:
            return None
        return Openings(self._editor, self._lessons, settings.autoschedulers[0], sees_manual=bool(self._manual))

    def _first_answers(self, openings: Openings | None) -> list[Verified]:
        """With no manual schedule to fall back on, the rules' likeliest goes ahead of the autoschedulers."""
        subject, settings = self._subject, self._settings
        first = openings.first_by_rules if openings and not self._manual else None
        own = [self._editor.recipe(first.origin, first.tree)] if first else []
        inline = plan.needs_inlining(settings.autoschedulers, subject.model)
        recipes = plan.recipes(settings, self._context.device, inline=inline)
        recipes, notes = prebuilt.substitute(self._context, subject.variant, settings, recipes)
        before, fallback = self._spent(), self._manual.verification.seconds if self._manual else None
        allowed = allowance(
            settings, before, fallback, goes_on=bool(self._spent_before), in_doubt=self._lessons.doubt_autoschedulers
        )
        attempts = Attempts(subject, allowed, self._incumbents)
        results = attempts.run([*own, *recipes])
        if attempts.first_answer is not None and self._record.tally.first_answer is None:
            self._record.tally.first_answer = before + attempts.first_answer
        self._notes += notes
        self._setbacks += [result for result in results if isinstance(result, Setback)]
        return [result for result in results if isinstance(result, Verified)]

    def _climb(self, starts: Ranking, openings: Openings) -> list[Member]:
        settings, record = self._settings, self._record
        if self._spent() >= settings.budget or not (openings.blank or openings.manual):
            return []
        # The best from each origin, and the incumbents. From scratch, none that began as manual.
        firsts = {one.candidate.recipe.origin: one for one, _ in reversed(starts.ranked)}
        parents = [
            (one, score)
            for one, score in starts.ranked
            if one in firsts.values() or one.candidate.recipe in self._incumbents
            if self._manual or not one.candidate.recipe.is_manual
        ]
        population = Population(self._editor, record, openings.trials)
        climber = Climber(self._subject, population, self._screener, settings.seed, starts.seconds)
        if parents:
            with self._spending("timing"):
                self._screener.start(parents[0][0].candidate.code, starts.seconds * math.exp(parents[0][1]))
        climber.start_from(parents)
        with self._spending("proposing"):
            taught = self._offer(climber, openings)
        inherited = openings.inherited_edits
        slowest = 0 if settings.is_weighed else self._lessons.slowest_call
        stamina = Stamina(starts.seconds / slowest if slowest else 1)
        before = (record.progress[-1][0] if record.progress else 0.0) - self._spent_before
        while True:
            score, family = (record.members[0].score, record.members[0].family) if record.members else (0.0, "")
            record.progress.append((before + self._spent(), math.exp(score)))
            self._save()
            self._context.say(
                f"editing the best schedules, {record.tally.tried} tried, {math.exp(-score):.2f}x the first"
            )
            left = settings.budget - self._spent() - self._chooser.reserve(starts, record.members)
            if not stamina.lasts(record.tally.tried, score, inherited=inherited * (family in taught)):
                self._notes += [f"The search had stopped gaining, so it ended {left:.0f} s early."] * (
                    settings.fills_the_budget and left > 1
                )
                break
            if not climber.step(settings.edits - record.tally.tried, left):
                break
        self._setbacks += population.setbacks
        if not record.tally.tried and climber.build_seconds > _QUICK_BUILD_SECONDS:
            self._notes.append(
                f"No edit was tried: one takes about {climber.build_seconds:.2g} s to build, and too little of the "
                "budget was left. Raise --halide-budget."
            )
        return record.members

    def _offer(self, climber: Climber, openings: Openings) -> set[str]:
        """Gives the families that other searches founded."""
        settings, taught = self._settings, openings.taught()
        left = settings.budget - self._spent()
        builds = min(settings.edits, self._context.executor.workers * left / max(climber.build_seconds, 0.1))
        most = max(round(_STARTS_SHARE * builds), 0)
        # A lesson is the outcome of the other styles.
        most = min(most, 1) if taught else min(most, _STARTS_BESIDE_MANUAL) if self._manual else max(most, 2) + 1
        ruled = list(itertools.islice(openings.by_rules(), most))
        for one in (*taught, *ruled[:1]):
            climber.offer_start(one.origin, one.tree)
        climber.offer_leaner_code()
        for one in ruled[1:]:
            climber.offer_start(one.origin, one.tree)
        return {key_of(one.tree) for one in taught}

    def _leave_a_lesson(self, winner: Recipe, starts: Ranking) -> None:
        if tree := self._editor.tree_of(winner):
            near = [one.candidate.recipe for one, score in starts.ranked if score < _NEAR + _best_score(self._record)]
            origin, paid = (
                Recipe(winner.scheduler, by_rules=winner.by_rules),
                any(map(_is_autoscheduled, (winner, *near))),
            )
            self._lessons.leave(origin, tree, starts.seconds, self._record, autoschedulers_paid=paid)


def _is_autoscheduled(recipe: Recipe) -> bool:
    return not (recipe.is_manual or recipe.by_rules)


def _best_score(record: SearchRecord) -> float:
    return min((one.score for one in record.members), default=0.0)
