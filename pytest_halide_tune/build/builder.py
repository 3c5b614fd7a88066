"""Builds candidates in children, unless the cache already has them."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune import digest
from pytest_halide_tune.build.candidate import Candidate, Code
from pytest_halide_tune.build.programs import Programs
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.failure import Failure, TuneError
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.generators.front_end import Catalog, Order, Refusal
from pytest_halide_tune.generators.jobs import CppBuildJob, DescribeJob, PythonBuildJob, RuntimeJob
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.jobs.executor import Executor, never, usable_memory
from pytest_halide_tune.jobs.process import Limits
from pytest_halide_tune.signature import Estimates
from pytest_halide_tune.store.store import Store

# Halide's compiler and autoschedulers read these behind our back.
_COMPILER_VARIABLES = ("HL_LLVM_ARGS", "HL_NUM_PASSES", "HL_RANDOMIZE_WEIGHTS", "HL_PERMIT_FAILED_UNROLL")
# These say nothing about the runtime, which does not even compile under strict_float.
_PIPELINE_FEATURES = ("strict_float", "no_asserts", "no_bounds_query", "no_runtime", "user_context")
# For the jobs that every candidate depends on, which --halide-build-timeout is not about.
_SHARED_JOB_SECONDS = 300


@dataclass(frozen=True)
class Build:
    candidate: Candidate
    sources: Sources


@dataclass(frozen=True)
class Runtime:
    name: str


class Builder:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self.limits = limits
        self._store = store
        self._executor = executor
        self._shared_limits = Limits(max(_SHARED_JOB_SECONDS, limits.seconds), usable_memory())
        self._runtime_lock = threading.Lock()
        self._programs = Programs(store, executor, self._shared_limits)

    def describe(self, tree: SourceTree, path: str) -> Catalog:
        if not tree.locate(path).is_file():
            raise TuneError(f"There is no generator file {tree.locate(path)}.")
        key = self.key(tree, path)
        for cached in self._store.cache.entries(Catalog, key):
            if cached.sources.unchanged_in(tree):
                return cached
        catalog = self._executor.run(DescribeJob(tree, path, self._programs.of(tree, path)), self._shared_limits)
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
    ) -> Build | Failure:
        order = Order(variant, target)
        if recipe != MANUAL:
            order = Order(variant, target, recipe.schedule, recipe.params, estimates or {})
        key = [self.key(tree, variant.path), order, files_named_by(recipe, tree)]
        for cached in self._store.cache.entries(Build, key):
            if cached.sources.unchanged_in(tree) and self.has(cached.candidate.code):
                return cached
        for refusal in self._store.cache.entries(Refusal, key):
            if refusal.sources.unchanged_in(tree):
                return refusal.failure
        compiled = self._executor.run(self._job(tree, order), self.limits, give_up=give_up)
        if isinstance(compiled, Failure):
            return compiled
        if isinstance(compiled, Refusal):
            self._store.cache.put(key, compiled, slot=compiled.sources)
            return compiled.failure
        code = Code(self._store.objects.add(compiled.object_code), self._runtime(target))
        build = Build(Candidate(recipe, code, tuple(compiled.schedule.strip().splitlines())), compiled.sources)
        self._store.cache.put(key, build, slot=build.sources)
        return build

    def has(self, code: Code) -> bool:
        return self._store.objects.intact(code.pipeline, code.runtime)

    def key(self, tree: SourceTree, path: str) -> str:
        """What anything made from a generator file depends on, before its other sources are known."""
        variables = [os.environ.get(name) for name in _COMPILER_VARIABLES]
        return digest.of_values(
            wheel.version(), variables, path, digest.of_file(tree.locate(path)), tree.cxx_words(path)
        )

    def _job(self, tree: SourceTree, order: Order) -> PythonBuildJob | CppBuildJob:
        path = order.variant.path
        if program := self._programs.of(tree, path):
            return CppBuildJob(tree, order, program, self.describe(tree, path).find(order.variant.generator))
        return PythonBuildJob(tree, order)

    def _runtime(self, target: str) -> str:
        target = "-".join(feature for feature in target.split("-") if feature not in _PIPELINE_FEATURES)
        key = [wheel.version(), target]
        with self._runtime_lock:
            runtime = self._store.cache.get(Runtime, key)
            if runtime is None or not self._store.objects.intact(runtime.name):
                code = self._executor.run(RuntimeJob(target), self._shared_limits)
                if isinstance(code, Failure):
                    raise TuneError(f"Halide's runtime does not build for {target}: {code}")
                runtime = Runtime(self._store.objects.add(code))
                self._store.cache.put(key, runtime)
            return runtime.name


def files_named_by(recipe: Recipe, tree: SourceTree) -> dict[str, str | None]:
    """Digests of the weights and other files that the autoscheduler opens by itself."""
    named = (value for name, value in recipe.params.items() if name.endswith("_path") and value)
    return {name: digest.of_file(Path(tree.root, name)) for name in named}
