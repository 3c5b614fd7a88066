"""Generator programs: compiled from C++ and cached, or built by the user and taken as they are."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.generators import cpp_compiler, wheel
from pytest_halide_tune.generators.cpp import Program
from pytest_halide_tune.generators.jobs import CompileJob
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.jobs.executor import Executor
from pytest_halide_tune.jobs.process import Limits
from pytest_halide_tune.store.store import Store


@dataclass(frozen=True)
class StoredBinary:
    name: str
    sources: Sources


def is_prebuilt(path: str) -> bool:
    return not path.endswith((".py", *cpp_compiler.SUFFIXES))


class Programs:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self._store = store
        self._executor = executor
        self._limits = limits
        self._lock = threading.Lock()

    def of(self, tree: SourceTree, path: str) -> Program | None:
        """None for a Python file, which needs none."""
        if path.endswith(".py"):
            return None
        if is_prebuilt(path) and not os.access(tree.locate(path), os.X_OK):
            raise TuneError(f"{path} is not a Python file, a C++ file or a generator executable.")
        with self._lock:
            program, sources = (tree.locate(path), Sources()) if is_prebuilt(path) else self._compiled(tree, path)
            return Program(program, self._compiled(tree, None)[0], sources)

    def _compiled(self, tree: SourceTree, path: str | None) -> tuple[Path, Sources]:
        source = tree.locate(path) if path else cpp_compiler.PLUGIN_SOURCE
        key = [wheel.version(), path, digest.of_file(source), tree.cxx_words(path) if path else ()]
        objects = self._store.objects
        cached = self._store.cache.entries(StoredBinary, key)
        stored = next((one for one in cached if one.sources.unchanged_in(tree) and objects.intact(one.name)), None)
        if stored is None:
            binary = self._executor.run(CompileJob(tree, path), self._limits)
            if isinstance(binary, Failure):
                raise TuneError(f"{path or source} does not compile: {binary.message}")
            stored = StoredBinary(objects.add(binary.code), binary.sources)
            self._store.cache.put(key, stored, slot=stored.sources)
        copy = self._executor.scratch / f"{stored.name}.bin"
        if not copy.exists():
            copy.write_bytes(objects.read(stored.name))
            copy.chmod(0o700)
        return copy, stored.sources
