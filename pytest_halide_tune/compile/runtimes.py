"""Halide's runtime, which all the candidates of a target share: compiled once, and cached."""

import threading
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.pipelines import Pipelines
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend.jobs import RuntimeJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.store.store import Store

# These say nothing about the runtime, which does not even compile under strict_float.
_PIPELINE_FEATURES = ("strict_float", "no_asserts", "no_bounds_query", "no_runtime", "user_context")


@dataclass(frozen=True)
class Runtime:
    name: str


class Runtimes:
    def __init__(self, store: Store, executor: Executor, pipelines: Pipelines, limits: Limits) -> None:
        self._store = store
        self._executor = executor
        self._pipelines = pipelines
        self._limits = limits
        self._lock = threading.Lock()

    def get(self, tree: SourceTree, variant: Variant, target: str) -> str:
        """The name of its object, from the variant's Halide."""
        target = "-".join(feature for feature in target.split("-") if feature not in _PIPELINE_FEATURES)
        halide = self._pipelines.halide(tree, variant)
        key = [halide.version, halide.digest, target]
        with self._lock:
            runtime = self._store.cache.get(Runtime, key)
            if runtime is None or not self._store.objects.intact(runtime.name):
                program = None if halide.is_wheel else self._pipelines.program(tree, variant)
                if isinstance(code := self._executor.run(RuntimeJob(target, program), self._limits), Failure):
                    raise TuneError(f"Halide's runtime does not build for {target}: {code}")
                self._store.cache.put(key, runtime := Runtime(self._store.objects.add(code)))
            return runtime.name
