"""The parent's side of measuring: starts the jobs that time candidates, or that meter their memory."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.devices import cuda
from pytest_halide_tune.devices.device import Device, Hardware
from pytest_halide_tune.devices.sensor_readings import PytestProcess
from pytest_halide_tune.measure.memory_meter import PeakMemory, PeakMemoryJob
from pytest_halide_tune.measure.race import MIN_ROUNDS, Group, ProcessSamples, RaceJob, Watch
from pytest_halide_tune.measure.screen import Entry, MeasureOptions, Screening, ScreenJob, WorkerJob
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.workload.workload import Workload

_SEEDS = itertools.count(1)


@dataclass(frozen=True)
class Measurer:
    runner: Runner
    device: Device
    cache: Cache

    def race(
        self,
        groups: Sequence[Group],
        workload: Workload,
        include_transfers: bool,
        hardware: Hardware | None = None,
        watch: Watch | None = None,
        kind: type[RaceJob] = RaceJob,
    ) -> ProcessSamples | Failure:
        """In one fresh process, with a device to itself. Raises `DeviceLostError` if the given one is retired."""
        runner, device, seed = self.runner, self.device, next(_SEEDS)

        def job(hardware: Hardware) -> RaceJob:
            race = (workload, tuple(groups), include_transfers, seed)
            card = None if hardware.actor else hardware.card
            pytest = PytestProcess(os.getpid(), card is not None and cuda.has_primary_context(card))
            return kind(runner.linker, device.backend, *race, device.timer_options, hardware, pytest, watch)

        # Verification made two calls of each within the limit; the first call and the warm-up come on top.
        for_calls = runner.limits.seconds * (MIN_ROUNDS + 2) / 2
        seconds = sum(group.seconds + for_calls * len(group.entrants) for group in groups)
        code = next(iter(groups[0].entrants.values()))
        return runner.on_a_device(job, code, replace(runner.limits, seconds=seconds), pinned=hardware)

    def screen(
        self, entries: dict[str, Entry], options: MeasureOptions, workload: Workload, transfers: bool
    ) -> Screening | Failure:
        linker, limits, device = self.runner.linker, self.runner.limits, self.device

        def job(hardware: Hardware) -> ScreenJob:
            return (WorkerJob if options.is_quick or device.is_gpu else ScreenJob)(
                linker, device.backend, workload, entries, options, transfers, device.timer_options, hardware
            )

        seconds = len(entries) * (options.seconds_each + limits.seconds * (options.least_rounds + 2) / 2)
        return self.runner.on_a_device(job, next(iter(entries.values())).code, replace(limits, seconds=seconds))

    def peak_bytes(self, code: Code, workload: Workload) -> int | None:
        """None if it does not run."""
        threads = 1 if self.device.is_gpu else self.device.hardware.parallelism
        if (peak := self.cache.get(PeakMemory, key := [code, workload.digest, threads])) is None:
            job = PeakMemoryJob(self.runner.linker, self.device.backend, code, workload, threads)
            if isinstance(found := self.runner.run(job, self.runner.limits), Failure):
                return None
            self.cache.put(key, peak := found)
        return peak.bytes
