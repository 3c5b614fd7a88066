"""The local search: edit the best schedules so far, measure, and keep what is faster."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.pipeline import directives, printed
from pytest_halide_tune.pipeline.directives import Schedule, UnreplayableError
from pytest_halide_tune.search import edits, outline
from pytest_halide_tune.search.outline import Layout, Outline, Place
from pytest_halide_tune.search.screening import Screened, screen
from pytest_halide_tune.verify.subject import Subject, Verified

_FAMILIES = 5
_LEAST_IN_A_ROUND = 8
# As a log ratio: a schedule this much slower than the leader is edited 1/e times as often.
_TEMPERATURE = 0.12
_WORTH_COMBINING = 0.015
_DRAWS_FOR_EACH_EDIT = 20
# By its one verified call, on a busy machine.
_NOT_WORTH_TIMING = 5
# An edit may take this many times as long as the typical one to build and verify, and at least so many seconds.
_PATIENCE = (3, 5.0)
_LARGE_CODE = 120


@dataclass(frozen=True)
class Member:
    recipe: Recipe
    # Its line of descent. Keeping the best of several lets an unpolished idea outlive a polished one.
    family: str
    # The log of its time over that of the schedule that the first search started from.
    score: float = 0.0
    outline: Outline | None = None


@dataclass
class Climb:
    """What a search has learnt of one variant. It is saved after each round, and a later search goes on from it."""

    # Fastest first.
    members: list[Member] = field(default_factory=list)
    # Digests of the schedules that were tried.
    seen: list[str] = field(default_factory=list)
    # A digest of the seed and the planned recipes, and what was spent on them. Another plan gets a new budget.
    plan: str = ""
    seconds: float = 0.0
    edits: int = 0
    # The recipe that the last finished search chose.
    chosen: Recipe | None = None
    # Seconds of search, each with the best time by then over the autoschedulers' best.
    progress: list[tuple[float, float]] = field(default_factory=list)


class Climber:
    def __init__(self, subject: Subject, editor: edits.Editor, climb: Climb, seed: int, transfers: bool) -> None:
        # Only wrong outputs: other failures are to be expected of random edits.
        self.setbacks: list[Setback] = []
        self._subject = subject
        self._editor = editor
        self._climb = climb
        self._transfers = transfers
        self._verified: dict[str, Verified] = {}
        self._queue: list[Member] = []
        self._durations: list[float] = []
        self._seen = set(climb.seen)
        self._rng = random.Random(f"{seed} {len(climb.seen)}")

    @property
    def best(self) -> list[Verified]:
        return [self._verified[_key(member.recipe)] for member in self._climb.members]

    @property
    def gain(self) -> float:
        """The leader's time over that of the schedule that the first search started from."""
        return math.exp(self._climb.members[0].score) if self._climb.members else 1.0

    def start_from(self, leaders: Sequence[Verified]) -> None:
        """`leaders` are the autoschedulers' best, fastest first. They join what earlier searches left."""
        known = self._subject.context.executor.map(
            lambda member: self._subject.attempt(member.recipe), self._climb.members
        )
        self._verified = {_key(one.candidate.recipe): one for one in (*known, *leaders) if isinstance(one, Verified)}
        self._climb.members = [member for member in self._climb.members if _key(member.recipe) in self._verified]
        known_recipes = [member.recipe for member in self._climb.members]
        recipes = [one.candidate.recipe for one in leaders]
        self._measure([Member(recipe, _key(recipe)) for recipe in recipes if recipe not in known_recipes])
        for plain in self._editor.first_outlines([one.candidate.schedule for one in leaders[:2]]):
            self._offer_outline(Member(recipes[0], _key(plain)), plain)

    def step(self, most: int, out_of_time: Callable[[], bool]) -> bool:
        """One round of up to `most` edits. False when there is nothing left to try."""
        context, climb = self._subject.context, self._climb
        if most <= 0 or out_of_time():
            return False
        size = min(most, max(_LEAST_IN_A_ROUND, 2 * context.executor.workers))
        for _ in range(_DRAWS_FOR_EACH_EDIT * size):
            if len(self._queue) < size and climb.members:
                self._propose()
        children, self._queue = self._queue[:size], self._queue[size:]
        typical = sorted(self._durations)[len(self._durations) // 2] if self._durations else _PATIENCE[1]
        patience = max(_PATIENCE[0] * typical, _PATIENCE[1])

        def attempt(child: Member) -> Verified | Setback | None:
            if out_of_time():
                return None
            start = context.executor.own_clock()
            result = self._subject.attempt(
                child.recipe, lambda: out_of_time() or context.executor.own_clock() - start > patience
            )
            if isinstance(result, Verified):
                self._durations.append(context.executor.own_clock() - start)
            return None if isinstance(result, Setback) and out_of_time() else result

        tried = [
            (child, one) for child, one in zip(children, context.executor.map(attempt, children), strict=True) if one
        ]
        climb.edits += len(tried)
        climb.seen += [_key(child.recipe.edited) for child, _ in tried]
        self.setbacks += [one for _, one in tried if isinstance(one, Setback) and one.failure.kind is FailureKind.WRONG]
        codes = {one.candidate.code for one in self._verified.values()}
        fresh = {one.candidate.code: (child, one) for child, one in tried if isinstance(one, Verified)}
        self._verified |= {_key(child.recipe): one for child, one in fresh.values()}
        self._measure([child for code, (child, _) in fresh.items() if code not in codes])
        return bool(tried)

    def _measure(self, children: list[Member]) -> None:
        """Race them with the members, whose scores gain from being measured again."""
        members = self._climb.members

        def verified(member: Member) -> Verified:
            return self._verified[_key(member.recipe)]

        if not children:
            return
        fastest = min(verified(one).verification.seconds for one in (*members, *children))
        children = [one for one in children if verified(one).verification.seconds < _NOT_WORTH_TIMING * fastest + 0.01]
        anchor = (members or children)[0]
        codes = [verified(one).candidate.code for one in (*members, *children)]
        times = screen(self._subject, verified(anchor).candidate.code, codes, self._transfers)

        def scored(some: list[Member], weight: float) -> list[Member]:
            return [
                replace(one, score=(1 - weight) * one.score + weight * (anchor.score + screened.log_ratio))
                for one in some
                if isinstance(screened := times[verified(one).candidate.code], Screened)
            ]

        if isinstance(times[verified(anchor).candidate.code], Failure):
            self._climb.members = members[1:]
            return
        members, children = scored(members, 0.5), sorted(scored(children, 1), key=lambda one: one.score)
        self._combine(members, children)
        ranked = sorted([*members, *children], key=lambda one: one.score)
        heads = list({one.family: one for one in reversed(ranked)}.values())
        # The runners-up stay too, since the leader may only have been lucky.
        kept = [*ranked[:3], *sorted(heads, key=lambda one: one.score)[:_FAMILIES]]
        self._climb.members = [one for one in ranked if one in kept]

    def _combine(self, members: list[Member], children: list[Member]) -> None:
        for parent in {one.family: one for one in reversed(members)}.values():
            better = [
                one.outline
                for one in children
                if one.outline and one.family == parent.family and one.score < parent.score - _WORTH_COMBINING
            ]
            if parent.outline and len(better) > 1:
                self._offer_outline(parent, edits.combined(parent.outline, better))

    def _propose(self) -> None:
        rng, members, model = self._rng, self._climb.members, self._editor.model
        # The floor lets a family that can be edited go on when the leader, such as Li2018's, can't.
        weights = [max(1e-3, math.exp((members[0].score - one.score) / _TEMPERATURE)) for one in members]
        (parent,), count = rng.choices(members, weights), rng.choice((1, 1, 1, 2, 2, 3))
        if plain := parent.outline:
            for _ in range(count):
                plain = self._editor.edit_outline(plain, rng)
            self._offer_outline(parent, plain)
            return
        with suppress(UnreplayableError):
            source = self._verified[_key(parent.recipe)].candidate.schedule
            schedule = printed.replayable(parent.recipe.edited, source, model)
            for _ in range(count):
                schedule = self._editor.edit_schedule(schedule, rng)
            self._offer(parent, schedule)

    def _offer_outline(self, parent: Member, plain: Outline) -> None:
        """Large code is slow to build and seldom fast, so it has to be reached in steps."""
        model = self._editor.model
        reached = outline.code_size(parent.outline, model) if parent.outline else 0
        floor = outline.code_size((Layout(Place.ROOT),) * len(plain), model)
        if outline.code_size(plain, model) <= max(_LARGE_CODE, 2 * reached, 4 * floor):
            self._offer(replace(parent, outline=plain), outline.render(plain, model, gpu=self._editor.gpu))

    def _offer(self, parent: Member, schedule: Schedule) -> None:
        lines = directives.to_lines(schedule, self._editor.model)
        if _key(lines) not in self._seen:
            self._seen.add(_key(lines))
            self._queue.append(replace(parent, recipe=Recipe(parent.recipe.scheduler, edited=lines)))


def _key(value: object) -> str:
    return digest.short(digest.of_values(value))
