"""The store's layout. What people commit is in baselines/ and weights/; git ignores the rest."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_halide_tune.store.baselines import Baselines
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.files import PARTIAL_SUFFIX, locked, write_atomically
from pytest_halide_tune.store.objects import Objects
from pytest_halide_tune.store.samples import Samples
from pytest_halide_tune.store.weights import Weights

DEFAULT_FOLDER = ".halide-tune"

_GITIGNORE = f"/objects/\n/cache/\n*{PARTIAL_SUFFIX}\n"
_IN_USE = "in-use"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = Objects(folder / "objects")
        self.cache = Cache(folder / "cache")
        self._lock = self.cache.folder / "store.lock"
        self.baselines = Baselines(folder / "baselines", self._lock)
        self.samples = Samples(folder / "samples")
        self.weights = Weights(folder / "weights", self.samples.folder / "weights", self._lock)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Create the store if need be, and lend a folder for one run's temporary files.

        It is not in the system's temporary folder, which may forbid loading code, and where what a killed run
        left would never be cleared.
        """
        parent = self.cache.folder / "scratch"
        with locked(self._lock):
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", _GITIGNORE.encode())
            parent.mkdir(exist_ok=True)
            for folder in parent.iterdir():
                _remove_if_abandoned(folder)
            own = Path(tempfile.mkdtemp(dir=parent))
            in_use = (own / _IN_USE).open("w")
            fcntl.flock(in_use, fcntl.LOCK_EX)
        with in_use:
            try:
                yield own
            finally:
                shutil.rmtree(own, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), (folder / _IN_USE).open("a") as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
