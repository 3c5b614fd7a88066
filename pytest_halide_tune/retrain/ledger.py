"""Which weights were promoted for each kind of device, and which are in use."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.documents import Format
from pytest_halide_tune.store.files import locked, write_atomically
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.store.weights import BUILT_IN, name_of


@dataclass(frozen=True)
class Promotion:
    name: str
    date: str
    # The weights that they beat, and by how much. Empty for the built-in ones.
    over: str
    speedup: Ratio
    samples: int


@dataclass(frozen=True)
class Ledger:
    device: DeviceKind
    autoscheduler: str
    # Empty for the built-in weights.
    current: str = ""
    # Oldest first.
    promotions: tuple[Promotion, ...] = ()


FORMAT = Format("weights ledger", 1, Ledger, "Restore it from git, or delete it to go back to the built-in weights.")


class Ledgers:
    def __init__(self, store: Store) -> None:
        self.folder = store.weights.folder
        self._store = store

    def read_all(self) -> list[Ledger]:
        return [FORMAT.read(path) for path in sorted(self.folder.glob("*/ledger.json"))]

    def ledger(self, device: DeviceKind) -> Ledger | None:
        path = self.folder / device.slug / "ledger.json"
        return FORMAT.read(path) if path.exists() else None

    def only_kind_for(self, target: str) -> DeviceKind | None:
        """The device that a build with none at hand is probably for."""
        kinds = [ledger.device for ledger in self.read_all() if ledger.device.target == target]
        return kinds[0] if len(kinds) == 1 else None

    def current(self, device: DeviceKind) -> str:
        """The name of the weights in use, which are there and whole. Empty for the built-in ones."""
        ledger = self.ledger(device)
        if ledger and ledger.current:
            self._promoted(ledger, ledger.current)
        return ledger.current if ledger else ""

    def path_for_builds(self, ledger: Ledger) -> Path:
        """A copy of the current weights under a name that does not change."""
        return self.folder / ledger.device.slug / f"{ledger.autoscheduler}.weights"

    def promote(self, device: DeviceKind, autoscheduler: str, content: bytes, promotion: Promotion) -> Path:
        with locked(self._store.lock):
            ledger = self.ledger(device) or Ledger(device, autoscheduler)
            write_atomically(self.folder / device.slug / f"{promotion.name}.weights", content, durable=True)
            return self._use(replace(ledger, promotions=(*ledger.promotions, promotion)), promotion.name, content)

    def restore(self, device: DeviceKind, name: str, built_in: bytes) -> None:
        with locked(self._store.lock):
            ledger = self.ledger(device)
            assert ledger
            self._use(ledger, name, self._promoted(ledger, name) if name else built_in)

    def _use(self, ledger: Ledger, name: str, content: bytes) -> Path:
        write_atomically(self.path_for_builds(ledger), content, durable=True)
        FORMAT.write(self.folder / ledger.device.slug / "ledger.json", replace(ledger, current=name))
        return self.path_for_builds(ledger)

    def _promoted(self, ledger: Ledger, name: str) -> bytes:
        path = self.folder / ledger.device.slug / f"{name}.weights"
        if not path.is_file() or name_of(content := path.read_bytes()) != name:
            raise TuneError(
                f"The weights {path} are {'truncated or damaged' if path.is_file() else 'missing'}. Restore them from "
                f"git, or go back with {self._store.command('weights', f'--restore={BUILT_IN}')}."
            )
        return content
