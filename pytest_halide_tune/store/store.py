"""The store's layout. What people commit is in baselines/ and weights/; git ignores the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_halide_tune import scratch
from pytest_halide_tune.store.baselines import Baselines
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.eviction import evict, hashes_in
from pytest_halide_tune.store.files import PARTIAL_SUFFIX, locked, write_atomically
from pytest_halide_tune.store.objects import Objects
from pytest_halide_tune.store.samples import Samples
from pytest_halide_tune.store.weights import Weights

DEFAULT_FOLDER = ".halide-tune"

_GITIGNORE = f"/objects/\n/cache/\n*{PARTIAL_SUFFIX}\n"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = Objects(folder / "objects")
        self.cache = Cache(folder / "cache")
        self._lock = self.cache.folder / "store.lock"
        self._scratch = self.cache.folder / "scratch"
        self.baselines = Baselines(folder / "baselines", self._lock)
        self.samples = Samples(folder / "samples")
        self.weights = Weights(folder / "weights", self.samples.folder / "weights", self._lock)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Create the store if need be, and lend a folder for one run's temporary files.

        It is not in the system's temporary folder, which may forbid loading code, and where what a killed run
        left would never be cleared.
        """
        with locked(self._lock):
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", _GITIGNORE.encode())
        with scratch.lent(self._scratch, "", locked(self._lock)) as folder:
            yield folder

    def trim(self, limit: int) -> None:
        """Evict from objects/ and cache/. While another run is going on, that is left to it."""
        with locked(self._lock):
            if scratch.sweep(self._scratch, ""):
                evict([self.objects.folder, *self.cache.folder.glob("v*")], limit, self._needed_objects)

    def _needed_objects(self) -> set[str]:
        """Those of baselines; and of each pipeline's fastest sample, which later batches are timed against."""
        needed = {name for path in self.baselines.folder.rglob("*") if path.is_file() for name in hashes_in(path)}
        for folder in self.samples.pipeline_folders():
            records = (one.provenance for one in self.samples.read(folder, []) if one.provenance.candidate)
            if (best := min(records, key=lambda one: one.seconds, default=None)) and best.candidate:
                needed |= {best.candidate.code.pipeline, best.candidate.code.runtime}
        return needed
