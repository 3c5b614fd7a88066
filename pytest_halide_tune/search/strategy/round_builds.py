"""Builds one round's edits in parallel, with what is needed to compare them, and verifies the leader meanwhile."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.executor.local.executor import never
from pytest_halide_tune.schedule.tree import ROOT, Tree
from pytest_halide_tune.search.database.record import ScoredSchedule
from pytest_halide_tune.search.strategy.population import Mutant, Population
from pytest_halide_tune.verify.gpu_limits import exceeded_limit, resources_of
from pytest_halide_tune.verify.prepared_variant import PreparedVariant

# An edit may take this many times as long to build as its parent did, and at least the seconds below.
_PATIENCE = 3
_LEAST_SECONDS = 6.0
# On a GPU, a build includes its first calls.
_LEAST_SECONDS_ON_A_GPU = 20.0


class RoundBuilds:
    """No child starts after `last_start` seconds, and nothing runs on past `deadline`."""

    def __init__(
        self, prepared: PreparedVariant, population: Population, last_start: float, deadline: float, *, profiles: bool
    ) -> None:
        self._prepared = prepared
        self._executor = prepared.context.executor
        self._population = population
        self._profiles = profiles
        self._last_start, self._deadline = (self._executor.clock() + seconds for seconds in (last_start, deadline))

    def run(self, children: list[Mutant]) -> list[tuple[Mutant, Build]]:
        population = self._population
        parents = [child.parent for child in children]
        needed = [
            member for member in population.record.members if self._needs_build(member, is_parent=member in parents)
        ]
        tasks: list[Callable[[], Build | Failure | None]] = [partial(self._build_member, member) for member in needed]
        tasks.append(self._verify_leader)
        tasks += [partial(self._build_child, mutant, is_first=mutant is children[0]) for mutant in children]
        results = self._executor.map(lambda task: task(), tasks)[-len(children) :]
        for member in (member for member in needed if not population.build_of(member)):
            population.drop(member)
        built = []
        for child, result in zip(children, results, strict=True):
            if result is None or (isinstance(result, Failure) and result.kind is FailureKind.BUDGET):
                if child.moves:
                    population.neighbourhood(child.parent).put_back(child.moves)
                else:
                    population.queue.append(child)
                continue
            population.note_tried(population.recipe_of(child))
            population.record.stats.tried += 1
            if isinstance(result, Build):
                built.append((child, result))
            else:
                population.fail(child, result)
        return built

    def _is_profiled(self, tree: Tree | None) -> bool:
        return self._profiles and tree is not None and sum(node.compute == ROOT for node in tree.nodes) > 1

    def _needs_build(self, member: ScoredSchedule, *, is_parent: bool) -> bool:
        if (build := self._population.build_of(member)) is None:
            return is_parent or member is self._population.record.members[0]
        is_plain = not (self._population.editor.machine.gpu or build.profiled)
        return is_parent and self._is_profiled(member.tree) and is_plain

    def _build_member(self, member: ScoredSchedule) -> None:
        if isinstance(build := self._build(member.recipe, member.tree, math.inf), Build):
            self._population.note_build(member.recipe, build)

    def _build_child(self, child: Mutant, *, is_first: bool) -> Build | Failure | None:
        if not is_first and self._executor.clock() > self._last_start:
            return None
        tree, editor = child.estimate.tree, self._population.editor
        patience = max(
            _PATIENCE * child.parent.build_seconds, _LEAST_SECONDS_ON_A_GPU if editor.machine.gpu else _LEAST_SECONDS
        )
        return self._build(editor.recipe(child.parent.recipe, tree), tree, patience)

    def _build(self, recipe: Recipe, tree: Tree | None, patience: float) -> Build | Failure:
        executor, start = self._executor, self._executor.own_clock()
        build = self._loadable(
            recipe, tree, lambda: executor.clock() > self._deadline or executor.own_clock() - start > patience
        )
        if isinstance(build, Failure) and build.kind is FailureKind.BUDGET and executor.clock() <= self._deadline:
            return Failure(FailureKind.TIMEOUT, f"stopped after {patience:.3g} s, far longer than its parent took")
        return build

    def _loadable(self, recipe: Recipe, tree: Tree | None, give_up: Callable[[], bool]) -> Build | Failure:
        """On a GPU it is verified too: the driver compiles it in its first call, which need not hold up a race."""
        with self._spending("compiling"):
            if isinstance(
                build := self._prepared.build(
                    recipe,
                    give_up,
                    "roots" if self._is_profiled(tree) and not self._population.editor.machine.gpu else "",
                ),
                Failure,
            ):
                return build
        if build.reordering:
            return Failure(FailureKind.REORDERED, build.reordering)
        if not self._population.editor.machine.gpu:
            with self._spending("linking"):
                self._prepared.context.runner.link(build.candidate.code)
            return build
        with self._spending("assembling"):
            used = resources_of(self._prepared.context, build.candidate.code, self._prepared.raced.workload)
        return exceeded_limit(used) or self._verify(build, give_up) or build

    def _verify_leader(self) -> None:
        """An edit is timed first, since most lose. One that is wrong must not be built on for long."""
        population = self._population
        for leader in population.built[:1]:
            build = population.build_of(leader)
            if build and build.candidate.code not in population.verified and (failure := self._verify(build, never)):
                population.drop(leader)
                if leader.tree:
                    population.fail(Mutant(leader, population.estimate(leader.tree)), failure)

    def _verify(self, build: Build, give_up: Callable[[], bool]) -> Failure | None:
        with self._spending("verifying"):
            if isinstance(result := self._prepared.verified(build, give_up), FailedCandidate):
                return result.failure
        self._population.verified.add(build.candidate.code)
        return None

    @contextmanager
    def _spending(self, activity: str) -> Iterator[None]:
        start = self._executor.own_clock()
        yield
        self._population.record.stats.spend(activity, (self._executor.own_clock() - start) / self._executor.workers)
