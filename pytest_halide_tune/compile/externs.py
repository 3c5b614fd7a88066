"""Links the functions that a pipeline calls into its object, so that they are raced, stored and shipped with it."""

import ctypes
import re
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.compilers import binary_tool, c_compiler, cxx_compiler, run_tool
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.frontend.cmake import providers
from pytest_halide_tune.frontend.cmake.providers import Unit
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.signature import FUNCTION_NAME
from pytest_halide_tune.runtime.call import PROFILER_HOOKS
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

_ENTRIES = [f"{FUNCTION_NAME}{suffix}" for suffix in ("", "_argv", "_metadata")]
_SOURCES = (".c", *SUFFIXES)
_BUILT = (".o", ".a")
# A function that is found may call another.
_ROUNDS = 6
# By the linker, and by runtime/profiler.c.
_FOUND_LATER = {"_GLOBAL_OFFSET_TABLE_", "__dso_handle", *PROFILER_HOOKS}


class Externs:
    def __init__(self, store: Store, executor: Executor) -> None:
        self._store = store
        self._executor = executor
        self._lock = threading.Lock()
        # What is linked for each variant and set of missing names.
        self._files: dict[tuple[str, str], list[Path]] = {}

    def forget(self) -> None:
        with self._lock:
            self._files.clear()

    def link(self, tree: SourceTree, variant: Variant, code: Code, headers: Path) -> Code:
        """What can't be found is left for the loader to name."""
        if not (tree.library(variant) or tree.extras_of(variant).externs):
            return code
        pipeline, runtime = map(self._store.objects.path, (code.pipeline, code.runtime))
        if not (missing := _missing(pipeline, runtime)):
            return code
        with self._lock:
            if (key := (repr([tree.root, variant]), repr(missing))) not in self._files:
                self._executor.progress.say("compiling extern functions")
                self._files[key] = self._gather(tree, variant, pipeline, runtime, headers)
            files = self._files[key]
        with tempfile.TemporaryDirectory(dir=self._executor.scratch) as folder:
            merged = _merge(pipeline, files, Path(folder))
            return replace(code, pipeline=self._store.objects.add(merged.read_bytes()))

    def linked(self, tree: SourceTree, variant: Variant) -> list[str | None]:
        """The digests of the files that the variant's builds have been linked with."""
        own = (files for (owner, _), files in [*self._files.items()] if owner == repr([tree.root, variant]))
        return list(dict.fromkeys(digest.of_file(file) for files in own for file in files))

    def _gather(self, tree: SourceTree, variant: Variant, pipeline: Path, runtime: Path, headers: Path) -> list[Path]:
        words = tree.extras_of(variant).externs
        named = files_among(words)
        flags = ("-O2", f"-I{headers}", *(word for word in words if word not in named))
        files = {(unit := (tree.locate(name), flags)): self._built(unit, tree.root) for name in named}
        library, asked, errors = tree.library(variant), set[str](), list[TuneError]()
        for _ in range(_ROUNDS):
            with tempfile.TemporaryDirectory(dir=self._executor.scratch) as folder:
                missing = set(_missing(_merge(pipeline, list(files.values()), Path(folder)), runtime))
            if not (library and missing - asked):
                break
            asked |= missing
            for unit in providers.of(_plain_names(missing), library, tree.libraries):
                try:
                    files[unit] = files.get(unit) or self._built(unit, Path(library.build))
                except TuneError as error:
                    errors.append(error)
        if missing and errors:
            raise TuneError(
                f"It calls {', '.join(sorted(missing))}, and a source that may define that fails. {errors[0]}"
            )
        return list(files.values())

    def _built(self, unit: Unit, folder: Path) -> Path:
        """A source is compiled here, since the build's own object need not suit a shared library."""
        file, flags = unit
        if not file.is_file():
            raise TuneError(f"There is no file {file} to take extern functions from.")
        if file.suffix in _BUILT:
            return file
        compiler = c_compiler() if file.suffix == ".c" else cxx_compiler()
        # Without its folder in it, a revision's equal source gives equal code.
        own = [
            "-fPIC",
            "-ffunction-sections",
            "-fdata-sections",
            "-fno-lto",
            "-g0",
            "-w",
            f"-ffile-prefix-map={file.parent}=.",
        ]
        command = [*compiler, *flags, *own, str(file)]

        def compile_unit() -> bytes:
            with tempfile.TemporaryDirectory(dir=self._executor.scratch) as work:
                run_tool([*command, "-c", "-o", output := Path(work, "unit.o")], folder)
                return output.read_bytes()

        with self._executor.claiming():
            text = subprocess.run([*command, "-E", "-P"], cwd=folder, capture_output=True).stdout
            return self._store.objects.path(self._store.cached_object([command, digest.of_bytes(text)], compile_unit))


def files_among(words: tuple[str, ...]) -> list[str]:
    return [word for word in words if word.endswith((*_SOURCES, *_BUILT)) and not word.startswith("-")]


def _merge(pipeline: Path, files: list[Path], folder: Path) -> Path:
    """Only what the pipeline reaches is kept, so a program's main does not come along; and it is all made private."""
    merged, archive = folder / "merged.o", folder / "units.a"
    run_tool([binary_tool("ar"), "qcsD", archive, *(path for path in files if path.suffix == ".o")])
    roots = [word for name in _ENTRIES for word in ("-u", name)]
    archives: list[str | Path] = [
        "--start-group",
        archive,
        *(path for path in files if path.suffix == ".a"),
        "--end-group",
    ]
    trimming = ["--gc-sections", "--force-group-allocation", "--allow-multiple-definition", "-z", "noexecstack"]
    run_tool([binary_tool("ld"), "-r", *trimming, *roots, pipeline, *archives, "-o", merged])
    kept = [f"--keep-global-symbol={name}" for name in _ENTRIES]
    run_tool([binary_tool("objcopy"), "--strip-unneeded", *kept, merged])
    return merged


def _missing(file: Path, runtime: Path) -> list[str]:
    undefined = _symbols(file, "--undefined-only") - _in_runtime(runtime) - _FOUND_LATER
    return sorted(name for name in undefined if not any(hasattr(library, name) for library in _system_libraries()))


@cache
def _in_runtime(runtime: Path) -> set[str]:
    return _symbols(runtime, "--defined-only")


@cache
def _system_libraries() -> list[ctypes.CDLL]:
    found = [ctypes.CDLL("libm.so.6")]
    with suppress(OSError):
        found.append(ctypes.CDLL("libstdc++.so.6"))
    return found


def _symbols(file: Path, which: str) -> set[str]:
    return {line.split()[0] for line in run_tool([binary_tool("nm"), "--portability", which, file]).splitlines()}


def _plain_names(symbols: set[str]) -> set[str]:
    """Without namespaces and arguments."""
    lines = run_tool([binary_tool("c++filt"), "--no-params", *sorted(symbols)]).splitlines()
    return {re.sub(r"<.*>|\[.*\]", "", line).rpartition("::")[2] for line in lines}
