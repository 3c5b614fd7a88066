"""Whether new weights have earned their place: their schedules are raced afresh against those of the present ones."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD, limit_for
from pytest_halide_tune.run.race import Group, Heat
from pytest_halide_tune.run.readings import Reading, paired_reading
from pytest_halide_tune.training.trainee import Trainee
from pytest_halide_tune.verify.subject import Verified

# A variant for which new weights give no correct schedule counts as this many times slower.
FAILURE_PENALTY = 2.0
_PROCESSES = 5
_SECONDS = 0.25


@dataclass(frozen=True)
class Duel:
    """One variant's one-shot search, before and after."""

    name: str
    before_seconds: float
    # None when the new weights give no correct schedule.
    after_seconds: float | None = None
    # Log speedups, one for each process.
    readings: tuple[Reading, ...] = ()

    @property
    def speedup(self) -> Ratio | None:
        return combine(self.readings) if self.readings else None

    @property
    def got_slower(self) -> bool:
        return self.speedup is None or self.speedup.high < 1 or self.speedup.value < 1 / limit_for(DEFAULT_THRESHOLD)


def duel(trainee: Trainee, before: Verified, after: Verified | None) -> Duel:
    subject, codes = trainee.subject, {"before": before.candidate.code}
    codes |= {"after": after.candidate.code} if after else {}
    is_open = len(set(codes.values())) > 1
    heats = [
        subject.context.measurer.race(
            [Group(codes, _SECONDS)], subject.raced.workload, trainee.task.gate.include_transfers
        )
        for _ in range(_PROCESSES if is_open else 1)
    ]
    timings = [heat.timings for heat in heats if isinstance(heat, Heat)]
    if len(timings) < len(heats):
        return Duel(trainee.name, before.verification.seconds)
    seconds = [statistics.median(sample for one in timings for sample in one[label].samples) for label in codes]
    if after is None:
        return Duel(trainee.name, seconds[0])
    if not is_open:
        return Duel(trainee.name, seconds[0], seconds[0], (Reading(0, 0),) * _PROCESSES)
    readings = tuple(paired_reading(one["before"].samples, one["after"].samples) for one in timings)
    return Duel(trainee.name, seconds[0], seconds[1], readings)


def overall(duels: Sequence[Duel]) -> Ratio:
    """The geometric mean, from the first process of each race, from the second of each, and so on."""
    failed = (Reading(-math.log(FAILURE_PENALTY), 0),) * _PROCESSES
    processes = zip(*(one.readings or failed for one in duels), strict=True)
    return combine(
        [
            Reading(
                statistics.fmean(one.value for one in row), math.hypot(*(one.standard_error for one in row)) / len(row)
            )
            for row in processes
        ]
    )


def earns_its_place(speedup: Ratio) -> bool:
    return speedup.low > 1 and speedup.value >= limit_for(DEFAULT_THRESHOLD)
