"""What the searches of one generator leave for the next: for another variant, size or algorithm, or a like device."""

import math

from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.database import Database
from pytest_halide_tune.search.database.record import TransferRecord, Trial
from pytest_halide_tune.search.space.schedule_transfer import shared_funcs

# Only the latest searches are read, so that a large grid reads no more than a small one.
_SEARCHES = 16
# Of each, only the latest measurements.
_MEASUREMENTS = 100
# Of the pipeline's Funcs.
_LEAST_SHARED = 0.3
_LOSSES_TO_DOUBT = 2
# What was learnt on a pipeline says little of one that is more than this many times as large, or as small.
_LIKE_SIZE = 8


class TransferRecords:
    def __init__(self, database: Database, generator: str, device: str, task: str, *, sees_manual: bool) -> None:
        self._database, self._device, self._sees_manual = database, device, sees_manual
        self._others = {other: record for other, record in database.transfers(generator, _SEARCHES) if other != task}

    def nearest(self, blank: Tree) -> dict[str, TransferRecord]:
        """By task. Those that share the most Funcs come first, then those of this device, then those of its size."""

        def share(record: TransferRecord) -> float:
            own = [sum(not node.made_from for node in tree.nodes) for tree in (record.tree, blank)]
            return len(shared_funcs(record.tree, blank)) / max(own)

        def distance(task: str) -> tuple[float, bool, float]:
            growth = _size((record := self._others[task]).tree) / _size(blank)
            return -round(share(record), 1), record.device != self._device, abs(math.log(growth))

        usable = (task for task, record in self._others.items() if self._sees_manual or not record.origin.is_manual)
        alike = (task for task in usable if share(self._others[task]) >= _LEAST_SHARED)
        return {task: self._others[task] for task in sorted(alike, key=distance)}

    def experience(self, blank: Tree) -> tuple[int, float]:
        """How many edits have been tried on this device at about this size, and on what share of its Funcs."""
        records = [
            record
            for record in self.nearest(blank).values()
            if record.device == self._device and 1 / _LIKE_SIZE < _size(record.tree) / _size(blank) < _LIKE_SIZE
        ]
        known = {name for record in records for name in shared_funcs(record.tree, blank)}
        return max((record.edits for record in records), default=0), len(known) / len(shared_funcs(blank, blank) or [0])

    def trials(self, nearest: dict[str, TransferRecord]) -> list[Trial]:
        tasks = (task for task in [*nearest][:2] if self._sees_manual or not nearest[task].saw_manual)
        measurements = (measured for task in tasks for measured in self._database.measurements(task, _MEASUREMENTS))
        return [trial for measured in measurements for trial in measured.trials]

    @property
    def doubt_autoschedulers(self) -> bool:
        records = (record for record in self._others.values() if self._sees_manual or not record.saw_manual)
        paid = [record.autoschedulers_paid for record in records]
        return len(paid) >= _LOSSES_TO_DOUBT and not any(paid)

    @property
    def slowest_call(self) -> float:
        return max((record.seconds for record in self._others.values() if record.device == self._device), default=0.0)


def _size(tree: Tree) -> int:
    return sum(math.prod(arg.extent or 1 for arg in node.args) for node in tree.nodes if not node.made_from) or 1
