"""Cost models' weights: those promoted for each kind of device, and those that samples were made with."""

from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.store.files import write_atomically

BUILT_IN = "builtin"


def name_of(content: bytes) -> str:
    return digest.of_bytes(content)[:12]


class Weights:
    def __init__(self, folder: Path, unpromoted: Path) -> None:
        self.folder = folder
        self._unpromoted = unpromoted

    def find(self, name: str) -> bytes | None:
        for path in [*self.folder.glob(f"*/{name}.weights"), self._unpromoted / f"{name}.weights"]:
            if path.is_file() and name_of(content := path.read_bytes()) == name:
                return content
        return None

    def keep(self, content: bytes) -> str:
        """So that a recipe can name them. It promotes nothing."""
        write_atomically(self._unpromoted / f"{name_of(content)}.weights", content)
        return name_of(content)
