"""The store's layout. What people commit is in baselines/ and weights/; git ignores the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from pytest_halide_tune.common import digest, scratch
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import command_line
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.eviction import evict, hashes_in
from pytest_halide_tune.store.files import PARTIAL_SUFFIX, locked, write_atomically
from pytest_halide_tune.store.objects import Objects
from pytest_halide_tune.store.weights import Weights

DEFAULT_FOLDER = ".halide-tune"
_GITIGNORE = f"/objects/\n/cache/\n*{PARTIAL_SUFFIX}\n"


@dataclass(frozen=True)
class CachedObject:
    name: str


class Store:
    """It knows where baselines, samples and ledgers go. The gate and training know what is in them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.baselines_folder = folder / "baselines"
        self.samples_folder = folder / "samples"
        self.objects = Objects(folder / "objects")
        self.cache = Cache(folder / "cache")
        self.weights = Weights(folder / "weights", self.samples_folder / "weights")
        self.lock = self.cache.folder / "store.lock"
        self.search_database = self.cache.folder / "searches.sqlite"
        self._scratch = self.cache.folder / "scratch"

    def command(self, *words: str) -> str:
        """For a message: a `halide-tune` command that acts on this store, from where the user stands."""
        is_nearest = next((path for path in _usual_places() if path.is_dir()), None) == self.folder
        return f"`{command_line(['halide-tune', *words, *[f'--store={self.folder}'] * (not is_nearest)])}`"

    @classmethod
    def find(cls, given: Path | None) -> "Store":
        for folder in [given] if given else _usual_places():
            if (store := cls(folder.resolve())).baselines_folder.is_dir() or store.cache.folder.is_dir():
                return store
        where = f"at {given}" if given else f"called {DEFAULT_FOLDER} here or above"
        raise TuneError(f"There is no store {where}. Run pytest --halide-tune first, or name one with --store.")

    def cached_object(self, key: object, make: Callable[[], bytes], *, per_user: bool = False) -> str:
        """The name of an object, which is made only if the cache lacks it.

        What depends on nothing of the project's is made once `per_user`. The store still gets a copy, since CI seldom
        keeps the user's cache.
        """
        if (cached := self.cache.get(CachedObject, key)) is None or not self.objects.intact(cached.name):
            cached = CachedObject(self.objects.add(_from_the_users_cache(key, make) if per_user else make()))
            self.cache.put(key, cached)
        return cached.name

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Create the store if need be, and lend a folder for one run's temporary files.

        It is not in the system's temporary folder, which may forbid loading code, and where what a killed run
        left would never be cleared.
        """
        with locked(self.lock):
            if not (self.folder / ".gitignore").exists():
                write_atomically(self.folder / ".gitignore", _GITIGNORE.encode())
        with scratch.temporary_folder(self._scratch, "", locked(self.lock)) as folder:
            # The store's other users must see whether this run is alive, and nothing else of it.
            (private := folder / "private").mkdir(0o700)
            folder.chmod(0o755)
            yield private

    def trim(self, limit: int, also_needed: Callable[[], set[str]] = set) -> None:
        """Evict from objects/ and cache/, but no baseline's objects. With other runs going on, the last one does."""

        def needed() -> set[str]:
            baselines = (path for path in self.baselines_folder.rglob("*") if path.is_file())
            return also_needed().union(*map(hashes_in, baselines))

        with locked(self.lock):
            if scratch.remove_abandoned(self._scratch, ""):
                evict([self.objects.folder, *self.cache.folder.glob("v*")], limit, needed)


def _from_the_users_cache(key: object, make: Callable[[], bytes]) -> bytes:
    users, made = Store(platformdirs.user_cache_path("pytest-halide-tune")), cache(make)
    with suppress(OSError), locked(users.lock.with_name(f"{digest.of_values(key)}.lock")):
        return users.objects.read(users.cached_object(key, made))
    return made()


def _usual_places() -> list[Path]:
    return [parent / DEFAULT_FOLDER for parent in (Path.cwd(), *Path.cwd().parents)]
