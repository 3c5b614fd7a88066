"""The local search: edit the best schedules so far, measure, and keep what is faster."""

import math
import random
from collections.abc import Iterator, Sequence

from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.cropped_screening import Screener
from pytest_halide_tune.search.database.record import LEAST_GAIN, MutatorPriors, ScoredSchedule
from pytest_halide_tune.search.mutators import partitioning
from pytest_halide_tune.search.strategy.population import Mutant, Population, key_of
from pytest_halide_tune.search.strategy.round_builds import RoundBuilds
from pytest_halide_tune.search.strategy.round_scores import score_round
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# Edits for each worker in the shortest round.
_MOST_FOR_A_WORKER = 4
# A round takes the builds that start within this many seconds.
_ROUND_SECONDS = 2.5
# If it is longer, the window is this many times the parent's build time.
_ROUND_BUILDS = 1.5
# Workers idle at a round's end, and each race has a fixed cost. So rounds grow while the leader stays, up to this much.
_LONGEST_ROUND = 4
# As a log ratio: a family this much slower than the leader is edited 1/e times as often.
_TEMPERATURE = 0.2
# The temperature falls once fewer builds than this are left.
_PLENTY_OF_BUILDS = 150
# Of the time that a round took to build: how long it may be timed, past the rounds that every race has.
_TIMING_SHARE = 0.2
_SLOW_BUILD_SECONDS = 1.5
# Reporting its stages would weigh on a shorter call.
_LEAST_SECONDS_TO_PROFILE = 2e-4


class LocalSearch:
    """`seconds` is for a call of the best start."""

    def __init__(
        self, prepared: PreparedVariant, population: Population, screener: Screener, seed: int, seconds: float
    ) -> None:
        self._prepared = prepared
        self._population = population
        self._screener = screener
        self._profiles = not 0 < seconds < _LEAST_SECONDS_TO_PROFILE
        self._length = 1
        # In the last round: the seconds of timing for each second of building.
        self._timing_ratio = 0.0
        self._rng = random.Random(f"{seed} {len(population.record.seen)}")

    def start_from(self, starts: Sequence[tuple[Verified, float]]) -> None:
        """Each comes with its log time over the first's. They join those of earlier runs."""
        population, members = self._population, self._population.record.members
        known = {key for member in members for key in (member.family, key_of(member.recipe))}
        scores = {key_of(member.recipe): member.score for member in members}
        offset = next(
            (scores[key] - score for verified, score in starts if (key := key_of(verified.candidate.recipe)) in scores),
            0.0,
        )
        for other, score in starts:
            recipe = other.candidate.recipe
            if isinstance(build := self._prepared.build(recipe), Build):
                population.note_build(recipe, build)
                if recipe.edited and population.is_new(recipe):
                    population.note_tried(recipe)
                population.verified.add(other.candidate.code)
                if key_of(recipe) not in known:
                    members.append(
                        ScoredSchedule(
                            recipe, population.editor.tree_of(recipe), key_of(recipe), offset + score, build.seconds
                        )
                    )
        population.keep_best(members)
        self._follow()

    def offer_start(self, recipe: Recipe, tree: Tree) -> None:
        origin = ScoredSchedule(recipe, None, "", build_seconds=self.build_seconds)
        self._population.queue.append(Mutant(origin, self._population.estimate(tree), family=key_of(tree)))

    def offer_leaner_code(self) -> None:
        """Halide copies loops to keep boundary conditions out of them, and most of a slow build is those copies."""
        population = self._population
        for member in population.heads[:1]:
            if member.tree and member.build_seconds > _SLOW_BUILD_SECONDS and not member.recipe.by_rules:
                lean = partitioning.lean(population.estimate(member.tree))
                population.queue += [Mutant(member, population.estimate(lean))] * (lean != member.tree)

    @property
    def build_seconds(self) -> float:
        """Of an edit of the leader. An autoscheduler's own build took its search too."""
        members = self._population.heads
        is_plain = any(member.recipe.edited or member.recipe.is_manual for member in members[:1])
        return min((member.build_seconds for member in (members[:1] if is_plain else members)), default=0.0)

    def step(self, most: int, seconds_left: float) -> bool:
        """One round of up to `most` edits. False when there is nothing left to try, or no time to build it."""
        executor, build_seconds = self._prepared.context.executor, self.build_seconds
        if most <= 0 or seconds_left <= 0.7 * build_seconds:
            return False
        builds_left = min(most, seconds_left * executor.workers / max(build_seconds, 0.3))
        temperature = _TEMPERATURE * min(max(builds_left / _PLENTY_OF_BUILDS, 0.25), 1)
        record, before = self._population.record, executor.clock()
        window = self._length * max(_ROUND_SECONDS, _ROUND_BUILDS * build_seconds)
        for_each = min(self._length * _MOST_FOR_A_WORKER, math.ceil(window / max(build_seconds, 0.1)) + 1)
        if not (children := self._propose(min(most, for_each * executor.workers), temperature)):
            return False
        start, best = executor.clock(), min((member.score for member in record.members), default=0.0)
        record.stats.spend("proposing", start - before)
        seconds_left = (seconds_left - (start - before)) / (1 + self._timing_ratio)
        last_start, deadline = min(seconds_left - 0.7 * build_seconds, window), seconds_left + 0.5 * build_seconds
        built = RoundBuilds(self._prepared, self._population, last_start, deadline, profiles=self._profiles).run(
            children
        )
        middle = executor.clock()
        if built:
            score_round(self._population, self._screener, built, _TIMING_SHARE * (middle - start))
            self._follow()
        self._timing_ratio = (executor.clock() - middle) / max(middle - start, 1)
        has_gained = any(member.score < best - LEAST_GAIN for member in record.members)
        self._length = max(1, self._length // 2) if has_gained else min(2 * self._length, _LONGEST_ROUND)
        record.stats.spend("timing", executor.clock() - middle)
        return True

    def _follow(self) -> None:
        for leader in [member for member in self._population.built if not member.is_predicted][:1]:
            self._screener.follow(self._population.code_of(leader), leader.score)

    def _propose(self, count: int, temperature: float) -> list[Mutant]:
        population, children = self._population, dict[str, Mutant]()
        heads = [member for member in population.heads if member.tree]
        sources = {member.family: self._proposals(member) for member in heads}
        while len(children) < count and (population.queue or heads):
            if population.queue:
                child = population.queue.pop(0)
            else:
                # Equally fast families get equal time, not equally many builds.
                weights = [
                    math.exp((heads[0].score - member.score) / temperature) / max(member.build_seconds, 0.1)
                    for member in heads
                ]
                (parent,) = self._rng.choices(heads, weights)
                if (proposed := next(sources[parent.family], None)) is None:
                    heads.remove(parent)
                    continue
                child = proposed
            if population.is_new(recipe := population.recipe_of(child)):
                children.setdefault(key_of(recipe), child)
        return list(children.values())

    def _proposals(self, parent: ScoredSchedule) -> Iterator[Mutant]:
        priors = MutatorPriors([*self._population.transferred_trials, *self._population.record.trials], parent.family)
        for proposal in self._population.neighbourhood(parent).propose(parent.shares, priors, self._rng):
            yield Mutant(parent, proposal.estimate, proposal.moves)
