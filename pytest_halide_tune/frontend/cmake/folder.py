"""A CMake build folder, which only the user's own CMake and build tool ever change."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import command_line
from pytest_halide_tune.executor.local.executor import usable_cores
from pytest_halide_tune.executor.local.locks import LockRequest, holding
from pytest_halide_tune.frontend.cmake import codemodel, library
from pytest_halide_tune.frontend.cmake.library import LISTS, Library

_ENTRY = re.compile(r'^"?([^#/"\n][^"\n]*?)"?:([A-Z]+)=(.*)$', re.MULTILINE)
_KEEP_GOING = {"Ninja": ("-k", "0"), "Unix Makefiles": ("-k",)}
_MOST_LINES = 40


@dataclass(frozen=True)
class BuildFolder:
    path: Path

    def libraries(self, root: Path) -> tuple[Library, ...]:
        """As of today's sources, since CMake is run again."""
        if (tool := self._setting("CMAKE_GENERATOR")) not in _KEEP_GOING:
            raise TuneError(f"{self.path} is a build for {tool}. Make one with -G Ninja or -G 'Unix Makefiles'.")
        codemodel.ask(self.path)
        with self._alone():
            self._cmake(self.path)
            return self._read(root)

    def build(self, targets: Iterable[str]) -> None:
        """One that fails does not stop the others."""
        if names := sorted(set(filter(None, targets))):
            jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(usable_cores())
            going = _KEEP_GOING[self._setting("CMAKE_GENERATOR")]
            with self._alone():
                self._cmake("--build", self.path, "--parallel", jobs, "--target", *names, "--", *going)

    def twin_libraries(self, into: Path, root: Path, twin: Callable[[Path], Path]) -> tuple[Library, ...]:
        """Configures a revision's sources with the same settings. A path that the revision has leads there."""
        source = Path(self._setting("CMAKE_HOME_DIRECTORY"))
        if twin(source) == source:
            raise TuneError(f"the build's sources, {source}, are not in this git repository")
        if not (twin(source) / LISTS).is_file():
            return ()

        def moved(value: str) -> str:
            return str(twin(Path(value))) if Path(value).is_absolute() and twin(Path(value)).exists() else value

        settings = [
            f"-D{name}:{kind}={';'.join(map(moved, value.split(';')))}"
            for name, (kind, value) in self._cache().items()
            if kind not in ("INTERNAL", "STATIC") and not self._is_its_own(name, value)
        ]
        codemodel.ask(into)
        self._cmake("-S", twin(source), "-B", into, "-G", self._setting("CMAKE_GENERATOR"), *settings)
        return BuildFolder(into)._read(root)

    def _is_its_own(self, name: str, value: str) -> bool:
        """A place that this build writes to. A Halide that it has fetched may be shared."""
        return Path(value).is_relative_to(self.path) and not name.startswith("Halide")

    def _read(self, root: Path) -> tuple[Library, ...]:
        model = codemodel.read(self.path)
        top = Path(model.paths.build)
        updates = {
            target.name.removesuffix(".update"): target for target in model.targets if target.name.endswith(".update")
        }
        makers = {os.path.normpath(top / file.path): target for target in model.targets for file in target.artifacts}
        files = [
            top / target.paths.build / "CMakeFiles" / f"{target.name}.dir" / "build.make" for target in updates.values()
        ]
        if self._setting("CMAKE_GENERATOR") == "Ninja":
            files = [top / "build.ninja"]
        found = []
        for declared in (
            other for file in files for other in library.in_build_file(os.fsdecode(file.read_bytes()), top)
        ):
            if target := updates.get(declared.name):
                lists = Path(target.paths.source, LISTS)
                where = os.path.relpath(Path(model.paths.source, lists).resolve(), root.resolve())
                declared = replace(declared, path=where, line=target.line_in(lists), build=str(self.path))
                if maker := makers.get(declared.program):
                    sources = tuple(str(Path(model.paths.source, file.path)) for file in maker.sources)
                    declared = replace(declared, program_target=maker.name, sources=sources)
                found.append(declared)
        return tuple(sorted(found, key=lambda other: (other.path, other.line, other.name)))

    def _cache(self) -> dict[str, tuple[str, str]]:
        if not (file := self.path / "CMakeCache.txt").is_file():
            making = command_line(["cmake", "-S", ".", "-B", str(self.path)])
            raise TuneError(f"{self.path} is not a CMake build folder. Make one with: {making}")
        return {name: (kind, value) for name, kind, value in _ENTRY.findall(os.fsdecode(file.read_bytes()))}

    def _setting(self, name: str) -> str:
        return self._cache().get(name, ("", ""))[1]

    def _alone(self) -> AbstractContextManager[None]:
        """xdist's workers share the folder, and a race must not run beside a compiler."""
        return holding(
            LockRequest(exclusive=(f"cmake-{digest.short(digest.of_values(str(self.path)))}",)), lambda: None
        )

    def _cmake(self, *arguments: str | Path) -> None:
        program = self._setting("CMAKE_COMMAND")
        if not os.access(program, os.X_OK):
            raise TuneError(f"The CMake that made {self.path} is gone: {program}. Configure it again.")
        done = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if done.returncode:
            lines = done.stdout.decode(errors="replace").strip().splitlines()
            start = next((at for at, line in enumerate(lines) if re.search(r"\b[Ee]rror\b[ :]", line)), -_MOST_LINES)
            raise TuneError("\n".join(["CMake fails:", *lines[start:][:_MOST_LINES]]))
