"""What the searches of one generator leave for the next: for another variant, size or algorithm, or a like device."""

import math
from dataclasses import dataclass

from pytest_halide_tune.common import digest
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.record import SearchRecord, Trial
from pytest_halide_tune.search.space.schedule_transfer import shared_funcs
from pytest_halide_tune.store.cache import Cache

# Records kept for each generator and backend, so that a large grid reads no more than a small one.
_SLOTS = 16
# A record keeps this many of its search's latest trials.
_TRIALS = 150
# Of the pipeline's Funcs.
_LEAST_SHARED = 0.3
_LOSSES_TO_DOUBT = 2


@dataclass(frozen=True)
class TransferRecord:
    # A digest of the search that it is from.
    task: str
    # Where the winner began, and what it became.
    origin: Recipe
    tree: Tree
    device: str
    # Of a call of the best start.
    seconds: float
    # Whether an autoscheduler's own answer was near the winner, or led to the winner.
    autoschedulers_paid: bool
    saw_manual: bool
    trials: tuple[Trial, ...]
    # Those of its search, and of the searches that taught that one.
    edits: int


class TransferRecords:
    def __init__(self, cache: Cache, generator: str, device: Device, task: object, *, sees_manual: bool) -> None:
        self._cache, self._key = cache, [generator, device.backend]
        self._task, self._device, self._sees_manual = digest.of_values(task), device.name, sees_manual
        self._others = [
            record for record in self._cache.entries(TransferRecord, self._key) if record.task != self._task
        ]

    def leave(
        self, origin: Recipe, tree: Tree, seconds: float, record: SearchRecord, *, autoschedulers_paid: bool
    ) -> None:
        recent, edits = tuple(record.trials[-_TRIALS:]), record.stats.tried + self.edits(tree)
        transferred = TransferRecord(
            self._task, origin, tree, self._device, seconds, autoschedulers_paid, self._sees_manual, recent, edits
        )
        self._cache.put(self._key, transferred, slot=int(self._task[:8], 16) % _SLOTS)

    def edits(self, blank: Tree) -> int:
        """How many have gone into the nearest."""
        return sum(record.edits for record in self.nearest(blank)[:1])

    def nearest(self, blank: Tree) -> list[TransferRecord]:
        """Those that share the most Funcs come first, then those of this device, and then those of about its size."""

        def share(record: TransferRecord) -> float:
            own = [sum(not node.made_from for node in tree.nodes) for tree in (record.tree, blank)]
            return len(shared_funcs(record.tree, blank)) / max(own)

        def distance(record: TransferRecord) -> tuple[float, bool, float]:
            return (
                -round(share(record), 1),
                record.device != self._device,
                abs(math.log(_size(record.tree) / _size(blank))),
            )

        usable = (record for record in self._others if self._sees_manual or not record.origin.is_manual)
        return sorted((record for record in usable if share(record) >= _LEAST_SHARED), key=distance)

    def trials(self, blank: Tree) -> list[Trial]:
        return [
            trial
            for record in self.nearest(blank)[:2]
            if self._sees_manual or not record.saw_manual
            for trial in record.trials
        ]

    @property
    def doubt_autoschedulers(self) -> bool:
        paid = [record.autoschedulers_paid for record in self._others if self._sees_manual or not record.saw_manual]
        return len(paid) >= _LOSSES_TO_DOUBT and not any(paid)

    @property
    def slowest_call(self) -> float:
        return max((record.seconds for record in self._others if record.device == self._device), default=0.0)


def _size(tree: Tree) -> int:
    return sum(math.prod(arg.extent or 1 for arg in node.args) for node in tree.nodes if not node.made_from) or 1
