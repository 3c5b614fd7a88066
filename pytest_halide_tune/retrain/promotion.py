"""Whether new weights have earned their place: their schedules are raced afresh against those of the present ones."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD, limit_for
from pytest_halide_tune.measure.log_ratios import LogRatio, paired_log_ratio
from pytest_halide_tune.measure.race import Group, ProcessSamples
from pytest_halide_tune.retrain.sampling import TrainingVariant
from pytest_halide_tune.verify.prepared_variant import Verified

# A variant for which new weights give no correct schedule counts as this many times slower.
FAILURE_PENALTY = 2.0
_PROCESSES = 5
_SECONDS = 0.25


@dataclass(frozen=True)
class WeightsRace:
    """One variant's one-shot search, before and after."""

    name: str
    before_seconds: float
    # None when the new weights give no correct schedule.
    after_seconds: float | None = None
    # Log speedups, one for each process.
    readings: tuple[LogRatio, ...] = ()

    @property
    def speedup(self) -> Ratio | None:
        return combine(self.readings) if self.readings else None

    @property
    def got_slower(self) -> bool:
        return self.speedup is None or self.speedup.high < 1 or self.speedup.value < 1 / limit_for(DEFAULT_THRESHOLD)


def race_weights(training_variant: TrainingVariant, before: Verified, after: Verified | None) -> WeightsRace:
    prepared, codes = training_variant.prepared, {"before": before.candidate.code}
    codes |= {"after": after.candidate.code} if after else {}
    is_open = len(set(codes.values())) > 1
    processes = [
        prepared.context.measurer.race(
            [Group(codes, _SECONDS)], prepared.raced.workload, training_variant.task.gate.include_transfers
        )
        for _ in range(_PROCESSES if is_open else 1)
    ]
    timings = [process_samples.timings for process_samples in processes if isinstance(process_samples, ProcessSamples)]
    if len(timings) < len(processes):
        return WeightsRace(training_variant.name, before.verification.seconds)
    seconds = [statistics.median(sample for timing in timings for sample in timing[label].samples) for label in codes]
    if after is None:
        return WeightsRace(training_variant.name, seconds[0])
    if not is_open:
        return WeightsRace(training_variant.name, seconds[0], seconds[0], (LogRatio(0, 0),) * _PROCESSES)
    readings = tuple(paired_log_ratio(timing["before"].samples, timing["after"].samples) for timing in timings)
    return WeightsRace(training_variant.name, seconds[0], seconds[1], readings)


def overall(duels: Sequence[WeightsRace]) -> Ratio:
    """The geometric mean, from the first process of each race, from the second of each, and so on."""
    failed = (LogRatio(-math.log(FAILURE_PENALTY), 0),) * _PROCESSES
    processes = zip(*(race.readings or failed for race in duels), strict=True)
    return combine(
        [
            LogRatio(
                statistics.fmean(reading.value for reading in row),
                math.hypot(*(reading.standard_error for reading in row)) / len(row),
            )
            for row in processes
        ]
    )


def should_promote(speedup: Ratio) -> bool:
    return speedup.low > 1 and speedup.value >= limit_for(DEFAULT_THRESHOLD)
