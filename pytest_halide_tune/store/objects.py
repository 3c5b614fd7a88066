"""Object files, each named by the hash of its bytes."""

from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.store.files import mark_used, write_atomically


@dataclass(frozen=True)
class Objects:
    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.o"

    def add(self, code: bytes) -> str:
        name = digest.of_bytes(code)
        if not self.intact(name):
            write_atomically(self.path(name), code, durable=True)
        return name

    def intact(self, *names: str) -> bool:
        """Whoever asks means to use them."""
        for name in names:
            mark_used(self.path(name))
        return all(digest.of_file(self.path(name)) == name for name in names)

    def read(self, name: str) -> bytes:
        """The only way to an object's bytes, so none is loaded unchecked."""
        code = self.path(name).read_bytes()
        if digest.of_bytes(code) != name:
            raise TuneError(
                f"{self.path(name)} does not match its hash, so it was not loaded. "
                "Restore it from a trusted copy, or delete it to go on without it."
            )
        return code


@dataclass(frozen=True)
class Code:
    """A pipeline and the runtime that it was built for, by their names in the store's objects."""

    pipeline: str
    runtime: str
