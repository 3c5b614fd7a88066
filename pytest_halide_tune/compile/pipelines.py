"""Runs generators to learn what they build today. Every cache of builds and searches is keyed by that."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.programs import Programs
from pytest_halide_tune.executor.local.executor import Executor, never
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend import installation
from pytest_halide_tune.frontend.cmake.library import Library, is_a_build
from pytest_halide_tune.frontend.cpp.program import Driver, Program
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.interface import COMPILER_VARIABLES, BuildRequest, Catalog, Trace
from pytest_halide_tune.frontend.jobs import DescribeJob, FingerprintJob, ModelJob, RuntimeJob, TraceJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Function, Generator, Variant, as_library
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.store.store import Store

Answer = TypeVar("Answer")
# These say nothing about the runtime, which does not even compile under strict_float.
_PIPELINE_FEATURES = ("strict_float", "no_asserts", "no_bounds_query", "no_runtime", "user_context")


class Pipelines:
    def __init__(self, store: Store, executor: Executor, limits: Limits, shared_limits: Limits) -> None:
        self.programs = Programs(store, executor, shared_limits)
        self._store = store
        self._executor = executor
        self._limits = limits
        self._shared_limits = shared_limits
        self._answers: dict[str, Any] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def forget(self) -> None:
        """Between tasks, since a test may change a file or a variable that its generator reads."""
        self._answers.clear()
        self._locks.clear()
        self.programs.forget()

    def describe(self, tree: SourceTree, path: str, only: Collection[str] | None = None) -> Catalog:
        """Of a build's libraries, those that are not among `only` are listed without building their generators."""
        if is_a_build(path):
            return self._libraries(tree, path, only)
        if not tree.locate(path).is_file():
            raise TuneError(f"There is no generator file {tree.locate(path)}.")
        job = DescribeJob(tree, path, self.programs.driver(tree, path))
        if isinstance(catalog := self._once(job, lambda: self._executor.run(job, self._shared_limits)), Failure):
            raise TuneError(f"{path} can't be loaded: {catalog.message}")
        return catalog

    def generator(self, tree: SourceTree, variant: Variant) -> Generator:
        if (library := tree.library(variant)) is None:
            return self.describe(tree, variant.path).find(variant.generator)
        self.programs.driver_of(tree, variant)
        base = self.describe(tree, library.program).find(library.generator)
        return as_library(base, library)

    def program(self, tree: SourceTree, variant: Variant) -> Program | None:
        driver = self.programs.driver_of(tree, variant)
        return driver.program if driver else None

    def halide(self, tree: SourceTree, variant: Variant) -> Installation:
        return program.halide if (program := self.program(tree, variant)) else installation.of_wheel()

    def reader(self, tree: SourceTree, variant: Variant) -> Path:
        return self.programs.reader(self.halide(tree, variant))

    def driver(self, tree: SourceTree, variant: Variant) -> Driver | None:
        driver = self.programs.driver_of(tree, variant)
        return replace(driver, generator=self.generator(tree, variant)) if driver else None

    def fingerprint(
        self, tree: SourceTree, request: BuildRequest, give_up: Callable[[], bool] = never
    ) -> str | Failure:
        job = FingerprintJob(tree, request.for_reading, self.driver(tree, request.variant))
        return self._once(job, lambda: self._executor.run(job, self._limits, give_up=give_up))

    def key(self, tree: SourceTree, request: BuildRequest) -> str:
        """Stands for the pipeline, or the generator's failure, and for the Halide that compiles it."""
        halide, variables = self.halide(tree, request.variant), [*map(os.environ.get, COMPILER_VARIABLES)]
        features = sorted({*tree.target_for(request.variant, request.target).split("-")} ^ {*request.target.split("-")})
        return digest.of_values(self.fingerprint(tree, request), halide.version, halide.digest, variables, *features)

    def is_strict(self, tree: SourceTree, request: BuildRequest) -> bool:
        return "strict_float" in tree.target_for(request.variant, request.target).split("-")

    def model(self, tree: SourceTree, request: BuildRequest) -> Model | Failure:
        """The pipeline as the request's autoscheduler would find it, at the request's estimates."""
        if isinstance(failure := self.fingerprint(tree, request), Failure):
            return failure
        reader = self.reader(tree, request.variant)
        key = [self.key(tree, request), request.estimates, reader.name, self.is_strict(tree, request)]

        def read() -> Model | Failure:
            if cached := self._store.cache.get(Model, key):
                return cached
            reading = replace(request.for_reading, estimates=request.estimates)
            job = ModelJob(tree, reading, self.driver(tree, request.variant), reader)
            if isinstance(model := self._executor.run(job, self._limits), Model):
                self._store.cache.put(key, model)
            return model

        return self._once(key, read)

    def runtime(self, tree: SourceTree, variant: Variant, target: str) -> str:
        """The name of the object that all of a target's candidates share, from the variant's Halide."""
        target = "-".join(feature for feature in target.split("-") if feature not in _PIPELINE_FEATURES)
        halide = self.halide(tree, variant)

        def compile_runtime() -> bytes:
            job = RuntimeJob(target, None if halide.is_wheel else self.program(tree, variant))
            if isinstance(code := self._executor.run(job, self._shared_limits), Failure):
                raise TuneError(f"Halide's runtime does not build for {target}: {code}")
            return code

        key = ["runtime", halide.version, halide.digest, target, *map(os.environ.get, COMPILER_VARIABLES)]
        return self._once(key, lambda: self._store.cached_object(key, compile_runtime, per_user=True))

    def trace(self, tree: SourceTree, request: BuildRequest) -> Trace:
        job = TraceJob(tree, request.for_reading, self.programs.driver_of(tree, request.variant))
        return found if isinstance(found := self._executor.run(job, self._limits), Trace) else Trace([])

    def _libraries(self, tree: SourceTree, path: str, only: Collection[str] | None) -> Catalog:
        """One whose generator can't be had is still listed, and says why when it is run."""
        if not (libraries := [library for library in tree.libraries if library.path == path]):
            raise TuneError(f"{path} has no Halide library that is known. Name its build folder with --halide-build.")
        self.programs.make(wanted := [library for library in libraries if only is None or library.name in only])

        def described(library: Library) -> Generator:
            with suppress(TuneError):
                if library in wanted:
                    return self.generator(tree, Variant(path, library.name))
            return Generator(library.name, {}, library.line, base=library.generator, function=Function.of(library))

        return Catalog(path, tuple(self._executor.map(described, libraries)))

    def _once(self, question: object, answer: Callable[[], Answer]) -> Answer:
        with self._locks[key := repr(question)]:
            found: Answer = self._answers.get(key) or answer()
            if not (isinstance(found, Failure) and found.kind is FailureKind.BUDGET):
                self._answers[key] = found
            return found
