"""Generator programs, compiled from C++ and cached or built by the user; the Halide of each; and its reader."""

import os
import platform
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, TuneError, error_context
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend import installation, reader
from pytest_halide_tune.frontend.cmake.folder import BuildFolder
from pytest_halide_tune.frontend.cmake.library import Library, is_a_build
from pytest_halide_tune.frontend.cpp import compiler as cpp_compiler
from pytest_halide_tune.frontend.cpp.program import Driver, Program
from pytest_halide_tune.frontend.installation import Binary, Installation
from pytest_halide_tune.frontend.jobs import CompileJob, PluginJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.store.store import Store


@dataclass(frozen=True)
class StoredBinary:
    name: str
    # As in `Linked`.
    inputs: dict[str, str | None]

    def is_current_in(self, tree: SourceTree) -> bool:
        return all(digest.of_file(tree.root / name) == seen for name, seen in self.inputs.items())


def is_prebuilt(path: str) -> bool:
    return not path.endswith((".py", *cpp_compiler.SUFFIXES)) and not is_a_build(path)


def _try_to_build(folder: str, targets: list[str]) -> TuneError | None:
    try:
        BuildFolder(Path(folder)).build(targets)
    except TuneError as error:
        return error
    return None


class Programs:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self._store = store
        self._executor = executor
        self._limits = limits
        self._lock = threading.RLock()
        self._programs: dict[tuple[SourceTree, str], Program] = {}
        self._readers: dict[Installation, Path] = {}
        # By build folder and CMake target. Each is made once in a run.
        self._made: dict[tuple[str, str], TuneError | None] = {}

    def forget(self) -> None:
        with self._lock:
            self._programs.clear()

    def make(self, libraries: Sequence[Library]) -> None:
        """Has their own build bring their generators up to date: together, and if that fails, each by itself."""
        with self._lock:
            wanted = {(library.build, library.program_target) for library in libraries} - self._made.keys()
            for build in {build for build, _ in wanted}:
                self._executor.progress.say(f"building generators in {build}")
                names = [name for folder, name in wanted if folder == build]
                failure = _try_to_build(build, names)
                for name in names:
                    self._made[build, name] = _try_to_build(build, [name]) if failure and len(names) > 1 else failure

    def driver_of(self, tree: SourceTree, variant: Variant) -> Driver | None:
        if library := tree.library(variant):
            self.make([library])
            if failure := self._made[library.build, library.program_target]:
                raise TuneError(f"{library.program_target} does not build. {failure}")
        elif is_a_build(variant.path):
            raise TuneError(f"{variant.generator} is not a library of the build that --halide-build names, if any.")
        return self.driver(tree, tree.file_of(variant))

    def driver(self, tree: SourceTree, path: str) -> Driver | None:
        """None for a Python file, which needs no program."""
        if path.endswith(".py"):
            return None
        with self._lock:
            if (tree, path) not in self._programs:
                self._programs[tree, path] = (self._prebuilt if is_prebuilt(path) else self._compiled)(tree, path)
            program = self._programs[tree, path]
            return Driver(tree, program, self.reader(program.halide))

    def reader(self, halide: Installation) -> Path:
        with self._lock:
            if halide not in self._readers:
                self._readers[halide] = self._reader(halide)
            return self._readers[halide]

    def root(self, tree: SourceTree) -> Installation | None:
        with error_context("--halide-root"):
            return installation.at(Path(tree.halide_root), self._inspect) if tree.halide_root else None

    def _reader(self, halide: Installation) -> Path:
        def compile_reader() -> bytes:
            self._executor.progress.say(f"compiling the pipeline reader, once for Halide {halide.version}")
            files = {source.name: source.read_text(encoding="utf-8") for source in reader.SOURCES}
            code = self._executor.run(PluginJob(files, reader.MAIN.name, halide), self._limits)
            if isinstance(code, Failure):
                raise TuneError(f"The pipeline reader does not compile for Halide {halide.version}: {code.message}")
            return code

        system = [platform.machine(), platform.libc_ver()]
        key = [halide.version, halide.digest, system, [digest.of_file(source) for source in reader.SOURCES]]
        return self._copy(self._store.cached_object(key, compile_reader, per_user=True))

    def _prebuilt(self, tree: SourceTree, path: str) -> Program:
        if not os.access(file := tree.locate(path), os.X_OK):
            raise TuneError(f"{path} is not a Python file, a C++ file or a generator executable.")
        root = self.root(tree)
        if halide := installation.of_executable(file, root, self._inspect):
            # On a cluster's node, the wheel is elsewhere.
            return Program(file, halide, is_shown_halide=halide.is_wheel)
        return Program(file, root or installation.of_wheel(), is_shown_halide=True, is_guess=root is None)

    def _compiled(self, tree: SourceTree, path: str) -> Program:
        halide = self.root(tree) or installation.of_wheel()
        with self._executor.claiming():
            text = cpp_compiler.preprocessed(tree, path, halide)
        key = [halide.version, halide.digest, path, tree.cxx_words(path), text]
        cached = self._store.cache.entries(StoredBinary, key)
        stored = next(
            (binary for binary in cached if binary.is_current_in(tree) and self._store.objects.intact(binary.name)),
            None,
        )
        if stored is None:
            if isinstance(linked := self._executor.run(CompileJob(tree, path, halide), self._limits), Failure):
                raise TuneError(f"{path} does not compile: {linked.message}")
            stored = StoredBinary(self._store.objects.add(linked.code), linked.inputs)
            self._store.cache.put(key, stored, slot=stored.inputs)
        return Program(self._copy(stored.name), halide, is_shown_halide=True, inputs=tuple(stored.inputs))

    def _copy(self, name: str) -> Path:
        copy = self._executor.scratch / f"{name}.bin"
        if not copy.exists():
            copy.write_bytes(self._store.objects.read(name))
            copy.chmod(0o700)
        return copy

    def _inspect(self, path: Path) -> Binary:
        """libHalide takes half a second to hash. Unlike the time of modification, that of change can't be set back."""
        status = path.stat()
        key = [str(path), status.st_ino, status.st_size, status.st_ctime_ns]
        if (binary := self._store.cache.get(Binary, key)) is None:
            self._store.cache.put(key, binary := installation.inspect(path))
        return binary
