"""Builds candidates in children, unless the cache already has them."""

import os
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.build.programs import Programs
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.generators.cpp import Program
from pytest_halide_tune.generators.front_end import (
    COMPILER_VARIABLES,
    Applied,
    BuildRequest,
    Catalog,
    Compiled,
    Dissection,
    Refusal,
)
from pytest_halide_tune.generators.jobs import BuildJob, DescribeJob, DissectJob, RuntimeJob
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.variant import Generator, Variant
from pytest_halide_tune.jobs.executor import Executor, never, usable_memory
from pytest_halide_tune.jobs.process import Limits
from pytest_halide_tune.pipeline import directives, source
from pytest_halide_tune.pipeline.anatomy import Anatomy
from pytest_halide_tune.pipeline.directives import UnreplayableError
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

# These say nothing about the runtime, which does not even compile under strict_float.
_PIPELINE_FEATURES = ("strict_float", "no_asserts", "no_bounds_query", "no_runtime", "user_context")
# For the jobs that every candidate depends on, which --halide-build-timeout is not about.
_SHARED_JOB_SECONDS = 300


@dataclass(frozen=True)
class Build:
    candidate: Candidate
    sources: Sources
    # The name of its featurization among the store's objects, if it has one.
    features: str = ""


@dataclass(frozen=True)
class Runtime:
    name: str


class Builder:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self.limits = limits
        self._store = store
        self._executor = executor
        self.shared_limits = Limits(max(_SHARED_JOB_SECONDS, limits.seconds), usable_memory())
        self._runtime_lock = threading.Lock()
        self._programs = Programs(store, executor, self.shared_limits)

    def describe(self, tree: SourceTree, path: str) -> Catalog:
        if not tree.locate(path).is_file():
            raise TuneError(f"There is no generator file {tree.locate(path)}.")
        key = self.key(tree, path)
        for cached in self._store.cache.entries(Catalog, key):
            if cached.sources.unchanged_in(tree):
                return cached
        catalog = self._executor.run(DescribeJob(tree, path, self._programs.of(tree, path)), self.shared_limits)
        if isinstance(catalog, Failure):
            raise TuneError(f"{path} can't be loaded: {catalog.message}")
        self._store.cache.put(key, catalog, slot=catalog.sources)
        return catalog

    def build(
        self,
        tree: SourceTree,
        variant: Variant,
        recipe: Recipe,
        target: str,
        estimates: Estimates | None = None,
        give_up: Callable[[], bool] = never,
        known: Collection[str] = (),
    ) -> Build | Failure:
        """A schedule whose featurization is among the `known` need not be compiled."""
        request = BuildRequest(variant, target)
        if recipe != MANUAL:
            request = BuildRequest(variant, target, recipe.scheduler, recipe.params, estimates or {})
        key = [self.key(tree, variant.path), request, recipe, files_named_by(recipe, tree)]
        for cached in self._store.cache.entries(Build, key):
            intact = self.has(cached.candidate.code) and self._store.objects.intact(*filter(None, [cached.features]))
            if cached.sources.unchanged_in(tree) and intact:
                return cached
        if refusal := self._refusal(tree, key):
            return refusal
        if isinstance(completed := self._complete(tree, request, recipe), Failure):
            return completed
        request, edited = completed
        job = BuildJob(tree, replace(request, known=tuple(known)), self._cpp_generator(tree, variant))
        compiled = self._executor.run(job, self.limits, give_up=give_up)
        if isinstance(compiled, Failure):
            return compiled
        if isinstance(compiled, Refusal):
            self._store.cache.put(key, compiled, slot=compiled.sources)
            return compiled.failure
        objects = self._store.objects
        code = Code(objects.add(compiled.object_code), self._runtime(target))
        candidate = Candidate(recipe, code, tuple(edited or compiled.schedule.strip().splitlines()))
        features = objects.add(compiled.featurization) if compiled.featurization else ""
        build = Build(candidate, compiled.sources, features)
        self._store.cache.put(key, build, slot=build.sources)
        return build

    def apply(self, tree: SourceTree, request: BuildRequest, recipe: Recipe, applied: Applied) -> Candidate | Failure:
        """Build with an exported schedule file in place of the autoscheduler. It is never cached."""
        job = BuildJob(tree, replace(request, applied=applied), self._cpp_generator(tree, request.variant))
        compiled = self._executor.run(job, self.limits, environment={"HALIDE_TUNE_SCHEDULE": applied.name})
        if not isinstance(compiled, Compiled):
            return compiled.failure if isinstance(compiled, Refusal) else compiled
        return Candidate(recipe, Code(self._store.objects.add(compiled.object_code), self._runtime(request.target)), ())

    def anatomy(self, tree: SourceTree, request: BuildRequest) -> Anatomy | Failure:
        """The pipeline as the request's autoscheduler would get it."""
        request = BuildRequest(request.variant, request.target, request.autoscheduler, estimates=request.estimates)
        key = [self.key(tree, request.variant.path), request, Dissection.__name__]
        for cached in self._store.cache.entries(Dissection, key):
            if cached.sources.unchanged_in(tree):
                return cached.anatomy
        if refusal := self._refusal(tree, key):
            return refusal
        found = self._executor.run(DissectJob(tree, request, self._cpp_generator(tree, request.variant)), self.limits)
        if isinstance(found, Failure):
            return found
        self._store.cache.put(key, found, slot=found.sources)
        return found.failure if isinstance(found, Refusal) else found.anatomy

    def _refusal(self, tree: SourceTree, key: object) -> Failure | None:
        cached = self._store.cache.entries(Refusal, key)
        return next((refusal.failure for refusal in cached if refusal.sources.unchanged_in(tree)), None)

    def _complete(
        self, tree: SourceTree, request: BuildRequest, recipe: Recipe
    ) -> tuple[BuildRequest, list[str]] | Failure:
        """The request with what the recipe only refers to; and an edited schedule's source."""
        request = replace(request, files={name: Path(tree.root, path) for name, path in recipe.files.items()})
        if recipe.weights:
            if (content := self._store.weights.find(recipe.weights)) is None:
                return Failure(FailureKind.AUTOSCHEDULER, f"the store no longer has the weights {recipe.weights}")
            request = replace(request, weights=content.hex())
        if not (recipe.inline or recipe.edited):
            return request, []
        if isinstance(anatomy := self.anatomy(tree, request), Failure):
            return anatomy
        if recipe.inline:
            return replace(request, inline=anatomy.pointwise), []
        try:
            schedule = directives.from_lines(recipe.edited, anatomy)
        except UnreplayableError as error:
            return Failure(FailureKind.AUTOSCHEDULER, f"the edited schedule no longer applies: {error}")
        return replace(request, replay=directives.steps(schedule, anatomy)), source.as_cpp(schedule, anatomy)

    def has(self, code: Code) -> bool:
        return self._store.objects.intact(code.pipeline, code.runtime)

    def key(self, tree: SourceTree, path: str) -> str:
        """What anything made from a generator file depends on, before its other sources are known."""
        variables = [os.environ.get(name) for name in COMPILER_VARIABLES]
        return digest.of_values(
            wheel.version(), variables, path, digest.of_file(tree.locate(path)), tree.cxx_words(path)
        )

    def _cpp_generator(self, tree: SourceTree, variant: Variant) -> tuple[Program, Generator] | None:
        program = self._programs.of(tree, variant.path)
        return (program, self.describe(tree, variant.path).find(variant.generator)) if program else None

    def _runtime(self, target: str) -> str:
        target = "-".join(feature for feature in target.split("-") if feature not in _PIPELINE_FEATURES)
        key = [wheel.version(), target]
        with self._runtime_lock:
            runtime = self._store.cache.get(Runtime, key)
            if runtime is None or not self._store.objects.intact(runtime.name):
                code = self._executor.run(RuntimeJob(target), self.shared_limits)
                if isinstance(code, Failure):
                    raise TuneError(f"Halide's runtime does not build for {target}: {code}")
                runtime = Runtime(self._store.objects.add(code))
                self._store.cache.put(key, runtime)
            return runtime.name


def files_named_by(recipe: Recipe, tree: SourceTree) -> dict[str, str | None]:
    """Digests of the weights and other files that the autoscheduler opens by itself."""
    return {name: digest.of_file(Path(tree.root, name)) for name in recipe.files.values()}
