"""Makes loadable libraries of object files, with the C compiler."""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.compilers import binary_tool, c_compiler, libraries_for, run_tool
from pytest_halide_tune.store.objects import Code, Objects

# A short loop can take twice as long where it straddles a cache line. Halide aligns a function to 16 bytes, which
# leaves that to whatever is linked before it. So each starts a line, in a race and in an export alike.
ALIGNED = "--set-section-alignment=.text*=64"


@dataclass(frozen=True)
class Linker:
    """Libraries last for one run. Kept longer, they would be code that no hash vouches for."""

    objects: Objects
    folder: Path

    def runtime(self, name: str) -> Path:
        return self._link(name, self._library(name), "-ldl", "-lpthread")

    def pipeline(self, code: Code) -> Path:
        # Bound to its own runtime rather than a global one, so that two Halide versions can meet in one race.
        return self._link(code.pipeline, self._library(code.runtime, code.pipeline), str(self.runtime(code.runtime)))

    def adopt(self, code: Code, pipeline: Path, runtime: Path) -> None:
        """Take libraries that were linked elsewhere as those of `code`, whose runtime is no object of the store."""
        shutil.copyfile(pipeline, self._library(code.runtime, code.pipeline))
        self._library(code.runtime).symlink_to(runtime)

    def needs(self, code: Code) -> list[Path]:
        """What another machine must have to load it."""
        runtime = self.objects.path(code.runtime)
        adopted = [self._library(code.runtime), self._library(code.runtime, code.pipeline)]
        return [self.folder, self.objects.path(code.pipeline), *([runtime] if runtime.exists() else adopted)]

    def compile_c(self, source: Path, *flags: str) -> Path:
        library = self.folder / f"{source.stem}.so"
        if not library.exists():
            self._make(library, "-O2", "-fPIC", str(source), *flags)
        return library

    def _library(self, runtime: str, pipeline: str = "") -> Path:
        return self.folder / f"{runtime[:32]}{pipeline}.so"

    def _link(self, name: str, library: Path, *libraries: str) -> Path:
        if not library.exists():
            with tempfile.NamedTemporaryFile(suffix=".o") as checked:
                Path(checked.name).write_bytes(code := self.objects.read(name))
                run_tool([binary_tool("objcopy"), ALIGNED, checked.name])
                self._make(library, checked.name, *libraries, *libraries_for(code), "-lm")
        return library

    def _make(self, library: Path, *arguments: str) -> None:
        partial = library.with_suffix(f".{uuid.uuid4().hex}")
        run_tool([*c_compiler(), "-shared", "-Wl,-z,noexecstack", "-o", partial, *arguments])
        partial.replace(library)
