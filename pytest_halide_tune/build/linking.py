"""Makes loadable libraries of object files, with the C compiler."""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.build.candidate import Code
from pytest_halide_tune.compilers import c_compiler, run_tool
from pytest_halide_tune.store.objects import Objects


@dataclass(frozen=True)
class Linker:
    """Libraries last for one run. Kept longer, they would be code that no hash vouches for."""

    objects: Objects
    folder: Path

    def runtime(self, name: str) -> Path:
        return self._link(name, "-ldl", "-lpthread")

    def pipeline(self, code: Code) -> Path:
        # Bound to its own runtime rather than a global one, so that two Halide versions can meet in one race.
        return self._link(code.pipeline, str(self.runtime(code.runtime)), suffix=code.runtime[:16])

    def adopt(self, code: Code, pipeline: Path, runtime: Path) -> None:
        """Take libraries that were linked elsewhere as those of `code`."""
        shutil.copyfile(pipeline, self.folder / f"{code.pipeline}{code.runtime[:16]}.so")
        (self.folder / f"{code.runtime}.so").symlink_to(runtime)

    def compile_c(self, source: Path, *flags: str) -> Path:
        library = self.folder / f"{source.stem}.so"
        if not library.exists():
            self._make(library, "-O2", "-fPIC", str(source), *flags)
        return library

    def _link(self, name: str, *libraries: str, suffix: str = "") -> Path:
        library = self.folder / f"{name}{suffix}.so"
        if not library.exists():
            with tempfile.NamedTemporaryFile(suffix=".o") as checked:
                Path(checked.name).write_bytes(self.objects.read(name))
                self._make(library, checked.name, *libraries, "-lm")
        return library

    def _make(self, library: Path, *arguments: str) -> None:
        partial = library.with_suffix(f".{uuid.uuid4().hex}")
        run_tool([*c_compiler(), "-shared", "-Wl,-z,noexecstack", "-o", partial, *arguments])
        partial.replace(library)
