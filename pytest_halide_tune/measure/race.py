"""One process's share of a race."""

import math
import random
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_halide_tune.devices.device import Backend, Hardware, TimerOptions
from pytest_halide_tune.devices.sensor_readings import PytestProcess, SensorReadings
from pytest_halide_tune.executor.local.child import WITH_NUMPY, enter_stage
from pytest_halide_tune.measure.rounds import rounds
from pytest_halide_tune.measure.throttle import ThrottleGuard
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.runtime.call import LONG_SECONDS, Call, DeviceJob, Loader, Sample
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.workload.workload import Workload

# Shorter calls are batched up to this, so that the clock and a cold start are a small part of a sample.
MIN_SAMPLE_SECONDS = 2e-4
MIN_ROUNDS = 3
_WARM_UP_SECONDS = 0.01
# Of the time in samples. Looking at large outputs takes as long as making them, and chills the caches.
_WATCHING_SHARE = 0.1


@dataclass(frozen=True)
class Group:
    """Candidates, by label, that are timed in the same rounds until they have used their seconds."""

    entrants: dict[str, Code]
    seconds: float
    # Taken whatever the seconds, unless the calls are very long.
    rounds: int = MIN_ROUNDS
    # For those that are not called with the race's own.
    workloads: dict[str, Workload] = field(default_factory=dict)


class Watch(Protocol):
    """Looks at outputs between samples, and raises `JobError` if they are wrong."""

    def look(self, label: str, call: Call) -> None: ...


@dataclass(frozen=True)
class Timing:
    # Seconds per call. All start in round 0, so two timings from one process pair up by position.
    samples: tuple[float, ...]
    calls_per_sample: int
    first_call: float
    # The same samples by the wall clock, when they were timed by events.
    wall: tuple[float, ...] = ()
    # The medians of the device's own time and of the host's time to launch, where events told them apart.
    device: float | None = None
    launch: float | None = None


@dataclass(frozen=True)
class Transfers:
    """Seconds to copy all the inputs in, and all the outputs back."""

    to_device: float
    to_host: float


@dataclass(frozen=True)
class ProcessSamples:
    """What one process measured."""

    timings: dict[str, Timing]
    transfers: Transfers | None
    # The index of the GPU, and on CUDA its state.
    device_index: int = 0
    sensor_readings: SensorReadings | None = None


@dataclass(frozen=True)
class RaceJob(DeviceJob):
    """If it fails, the failure's stage is the label of the candidate that was running."""

    IS_TIMED = True

    workload: Workload
    groups: tuple[Group, ...]
    include_transfers: bool
    seed: int
    timer_options: TimerOptions
    hardware: Hardware
    pytest: PytestProcess
    watch: Watch | None = None

    def reads(self) -> list[Path]:
        codes = (code for group in self.groups for code in group.entrants.values())
        data = (path for workload in (self.workload, *self._workloads.values()) for path in workload.files)
        return [*data, *(path for code in codes for path in self.linker.needs(code))]

    @property
    def _workloads(self) -> dict[str, Workload]:
        return {label: workload for group in self.groups for label, workload in group.workloads.items()}

    def run(self) -> ProcessSamples:
        entrants = [entrant for group in self.groups for entrant in group.entrants.items()]
        random.Random(self.seed).shuffle(entrants)
        loader = Loader(self.linker, self.backend)
        loader.share_heap()
        loader.time_by(self.timer_options, self.hardware)
        calls, first_calls, warm = {}, {}, {}
        throttle = ThrottleGuard(self.hardware.card)
        for label, code in entrants:
            enter_stage(label)
            calls[label] = loader.call(
                code, self._workloads.get(label, self.workload), transfers=self.include_transfers
            )
            first = calls[label].time().wall
            first_calls[label] = calls[label].pipeline.query_seconds + first
            warm[label] = first if first > LONG_SECONDS else _warm_up(calls[label])
            throttle.note_clock()
            self._look(label, calls[label])
        batches: dict[str, int] = {}
        for group in self.groups:
            # One size for the group: the first call of a batch is the coldest, and all must pay for it alike.
            slowest = max(warm[label] for label in group.entrants)
            batches |= dict.fromkeys(
                group.entrants, 1 if self.timer_options.cold else math.ceil(MIN_SAMPLE_SECONDS / slowest)
            )
        samples = self._sample(calls, batches, throttle)
        sensor_readings = throttle.sensor_readings(self.pytest)
        timings = {
            label: Timing(
                tuple(sample.seconds for sample in taken),
                batches[label],
                first_calls[label],
                tuple(sample.wall for sample in taken if self.timer_options.events),
                _median([sample.device for sample in taken if sample.launch]),
                _median([sample.launch for sample in taken if sample.launch]),
            )
            for label, taken in samples.items()
        }
        usual = next(call for label, call in calls.items() if label not in self._workloads)
        transfers = None if self.backend is Backend.CPU else _time_transfers(usual)
        return ProcessSamples(timings, transfers, self.hardware.index, sensor_readings)

    def _sample(
        self, calls: dict[str, Call], batches: dict[str, int], throttle: ThrottleGuard
    ) -> dict[str, list[Sample]]:
        samples: dict[str, list[Sample]] = {label: [] for label in calls}
        spent, count, watching, looks = dict.fromkeys(calls, 0.0), 0, 0.0, False

        def contenders() -> list[str]:
            return [
                label
                for group in self.groups
                if _goes_on(group, count, sum(spent[label] for label in group.entrants))
                for label in group.entrants
            ]

        def sample(label: str) -> tuple[Sample, float]:
            return calls[label].time(batches[label]), self._look(label, calls[label]) if looks else 0

        for taken in rounds(contenders, sample, throttle, self.seed):
            for label, (timed, looked) in taken.items():
                samples[label].append(timed)
                spent[label] += timed.wall * batches[label]
                watching += looked
            # Outputs are looked at for a whole round, so that no candidate is disturbed more than another.
            count, looks = count + 1, watching < _WATCHING_SHARE * sum(spent.values())
        return samples

    def _look(self, label: str, call: Call) -> float:
        start = time.perf_counter()
        if self.watch:
            self.watch.look(label, call)
        return time.perf_counter() - start


class ReportingJob(RaceJob):
    """For samples that decide nothing. A fork starts sooner, though its memory lies where its siblings' does."""

    PRELOAD = WITH_NUMPY


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None


def _goes_on(group: Group, count: int, spent: float) -> bool:
    return spent < group.seconds or (count < group.rounds and spent < 2 * LONG_SECONDS * len(group.entrants))


def _warm_up(call: Call) -> float:
    """Seconds for one warm call."""
    calls, seconds = 1, call.time().wall
    while calls * seconds < _WARM_UP_SECONDS / 2:
        calls *= 2
        seconds = call.time(calls).wall
    return seconds


def _time_transfers(call: Call) -> Transfers:
    def upload() -> None:
        for bound in call.inputs:
            call.runtime.upload(bound.buffer)

    def download() -> None:
        for bound in call.outputs:
            bound.buffer.flags = abi.DEVICE_DIRTY
            call.runtime.download(bound.buffer)

    return Transfers(_median_seconds(upload), _median_seconds(download))


def _median_seconds(action: Callable[[], None]) -> float:
    return statistics.median(timeit.repeat(action, number=1, repeat=3))
