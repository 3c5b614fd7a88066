"""The parent's side of running candidates: one runner for every device."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.devices import cuda, cuda_errors
from pytest_halide_tune.devices.device import Backend, Device, Hardware
from pytest_halide_tune.devices.readout import Pytest
from pytest_halide_tune.jobs.child import Job
from pytest_halide_tune.jobs.executor import CPU_WORK, ActorLostError, Executor, never
from pytest_halide_tune.jobs.process import Limits, was_killed
from pytest_halide_tune.pipeline.signature import Argument, Signature
from pytest_halide_tune.run.call import PipelineJob, TimedJob
from pytest_halide_tune.run.device_pool import DevicePool
from pytest_halide_tune.run.fastest import FastestJob
from pytest_halide_tune.run.inspection import (
    CoverJob,
    Declared,
    DemandJob,
    FitJob,
    LayoutJob,
    PingJob,
    Settled,
    SettleJob,
    SignatureJob,
)
from pytest_halide_tune.run.linking import Linker
from pytest_halide_tune.run.memory_meter import PeakMemory, PeakMemoryJob
from pytest_halide_tune.run.pipeline import without_handles
from pytest_halide_tune.run.race import MIN_ROUNDS, Group, Heat, RaceJob, Watch
from pytest_halide_tune.run.screen import Entry, Pace, Screening, ScreenJob
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

Result = TypeVar("Result")

_MAYBE_THE_DEVICES = (FailureKind.CRASH, FailureKind.RUN, FailureKind.TIMEOUT)
_DEADLOCK_SECONDS = 3.0
# The device was not to be had just then.
_UNAVAILABLE = re.compile(r"cuInit|cuCtxCreate|clCreateContext|ECC_UNCORRECTABLE")


class Runner:
    def __init__(self, store: Store, executor: Executor, device: Device, limits: Limits) -> None:
        self.limits = limits
        self._cache = store.cache
        self._executor = executor
        self._device = device
        self.linker = Linker(store.objects, executor.scratch)
        self._heats, self._jobs = itertools.count(1), itertools.count()
        self.pool = DevicePool(device.pool)

    def signature(self, code: Code) -> Signature:
        return without_handles(self.arguments(code))

    def arguments(self, code: Code) -> tuple[Argument, ...]:
        """As the C function takes them, handles included."""
        return self.declared(code).arguments

    def declared(self, code: Code) -> Declared:
        if cached := self._cache.get(Declared, code):
            return cached
        if isinstance(declared := self.run(SignatureJob(self.linker, Backend.CPU, code), self.limits), Failure):
            raise TuneError(explain(declared))
        self._cache.put(code, declared)
        return declared

    def demand(self, code: Code, shape: Signature, names: Sequence[str]) -> Signature:
        return self._resize(DemandJob(self.linker, self.backend_of(code), code, shape, tuple(names)), {"of": names})

    def fit(self, code: Code, shape: Signature, guessed: Sequence[str]) -> Signature:
        return self._resize(FitJob(self.linker, self.backend_of(code), code, shape, tuple(guessed)), guessed)

    def cover(self, code: Code, shape: Signature) -> Signature:
        return self._resize(CoverJob(self.linker, self.backend_of(code), code, shape), None)

    def laid_out(self, code: Code, shape: Signature) -> Signature:
        return self._resize(LayoutJob(self.linker, self.backend_of(code), code, shape), "strides")

    def settle(self, code: Code, shapes: Sequence[Signature]) -> list[Signature]:
        if (found := self._cache.get(Settled, key := [code, shapes])) is None:
            made = self.run(SettleJob(self.linker, self.backend_of(code), code, tuple(shapes)), self.limits)
            self._cache.put(key, found := Settled(()) if isinstance(made, Failure) else made)
        return list(found.shapes)

    def backend_of(self, code: Code) -> Backend:
        """For a generator with no manual schedule, a build for the CPU stands in."""
        interface = f"halide_{self._device.backend.value}_device_interface".encode()
        objects = self.linker.objects
        is_for_the_cpu = objects.path(code.runtime).exists() and interface not in objects.read(code.runtime)
        return Backend.CPU if is_for_the_cpu else self._device.backend

    def _resize(self, job: FitJob | CoverJob | DemandJob | LayoutJob, detail: object) -> Signature:
        """Gives the shape back if the pipeline rejects it outright; running it will then say why."""
        key = [job.code, job.shape, detail]
        if cached := self._cache.get(Signature, key):
            return cached
        if isinstance(resized := self.run(job, self.limits), Failure):
            return job.shape
        self._cache.put(key, resized)
        return resized

    def heat(
        self,
        groups: Sequence[Group],
        workload: Workload,
        include_transfers: bool,
        hardware: Hardware | None = None,
        watch: Watch | None = None,
    ) -> Heat | Failure:
        """Race in one fresh process, with a device to itself. Raises `DeviceLostError` if the given one is retired."""
        device, seed = self._device, next(self._heats)

        def job(hardware: Hardware) -> RaceJob:
            race = (workload, tuple(groups), include_transfers, seed)
            card = None if hardware.actor else hardware.card
            pytest = Pytest(os.getpid(), card is not None and cuda.has_primary_context(card))
            return RaceJob(self.linker, device.backend, *race, device.stopwatch, hardware, pytest, watch)

        # Verification made two calls of each within the limit; the first call and the warm-up come on top.
        allowance = self.limits.seconds * (MIN_ROUNDS + 2) / 2
        seconds = sum(group.seconds + allowance * len(group.entrants) for group in groups)
        code = next(iter(groups[0].entrants.values()))
        return self._on_a_device(job, code, Limits(seconds, self.limits.memory_bytes), pinned=hardware)

    def screen(self, entries: dict[str, Entry], pace: Pace, workload: Workload, transfers: bool) -> Screening | Failure:
        device = self._device

        def job(hardware: Hardware) -> ScreenJob:
            return ScreenJob(
                self.linker, device.backend, workload, entries, pace, transfers, device.stopwatch, hardware
            )

        seconds = len(entries) * (pace.seconds_each + self.limits.seconds * (pace.least_rounds + 2) / 2)
        return self._on_a_device(job, next(iter(entries.values())).code, replace(self.limits, seconds=seconds))

    def fastest(self, code: Code, workload: Workload, seconds: float) -> float | Failure:
        job = partial(FastestJob, self.linker, self._device.backend, code, workload, seconds, self._device.stopwatch)
        return self._on_a_device(job, code, self.limits)

    def peak_bytes(self, code: Code, workload: Workload) -> int | None:
        """None if it does not run."""
        threads = 1 if self._device.is_gpu else self._device.hardware.parallelism
        if (peak := self._cache.get(PeakMemory, key := [code, workload.digest, threads])) is None:
            job = PeakMemoryJob(self.linker, self._device.backend, code, workload, threads)
            if isinstance(found := self.run(job, self.limits), Failure):
                return None
            self._cache.put(key, peak := found)
        return peak.bytes

    def link(self, code: Code) -> None:
        """Ahead of a race on this machine, while other work can still run beside it."""
        if not any(hardware.actor for hardware in self._device.pool):
            with self._executor.claiming():
                self.linker.pipeline(code)

    def run(self, job: Job[Result], limits: Limits, give_up: Callable[[], bool] = never) -> Result | Failure:
        """Work for the CPU goes to a device's machine too, since only that can run what was built for it."""
        assert isinstance(job, PipelineJob)
        return self._on_a_device(lambda _: job, job.code, limits, give_up=give_up)

    def _on_a_device(
        self,
        job_for: Callable[[Hardware], Job[Result]],
        code: Code,
        limits: Limits,
        *,
        pinned: Hardware | None = None,
        give_up: Callable[[], bool] = never,
    ) -> Result | Failure:
        """A failure that is returned is the candidate's. One that is the device's has the job run again."""
        restarted = False
        if self.linker.objects.path(code.pipeline).exists() and b"halide_semaphore_" in self.linker.objects.read(
            code.pipeline
        ):
            limits = replace(limits, idle_seconds=_DEADLOCK_SECONDS)
        while True:
            try:
                with self.pool.take(pinned) as hardware:
                    result = self._start(job := job_for(hardware), hardware, limits, give_up)
                if not (isinstance(result, Failure) and result.kind in _MAYBE_THE_DEVICES):
                    return result
                fault = self._fault_of(hardware, code) if _uses_a_gpu(job) else ""
            except ActorLostError as error:
                self._retire(hardware, str(error))
                continue
            if fault:
                self._retire(hardware, fault)
            elif (was_killed(result) or _UNAVAILABLE.search(result.message)) and not restarted:
                restarted = True
            else:
                return replace(result, message=self._with_cause(result.message, hardware))

    def _start(
        self, job: Job[Result], hardware: Hardware, limits: Limits, give_up: Callable[[], bool] = never
    ) -> Result | Failure:
        running = hardware.running(next(self._jobs)) if _uses_a_gpu(job) else CPU_WORK
        claim = hardware.racing if isinstance(job, RaceJob | ScreenJob | TimedJob) else running
        return self._executor.run(
            job, limits, claim=claim, environment=hardware.environment, give_up=give_up, actor=hardware.actor
        )

    def _retire(self, hardware: Hardware, fault: str) -> None:
        if not self.pool.retire(hardware, fault):
            raise TuneError(f"Device {hardware.index}, {hardware.name}, does not work: {fault}")

    def _fault_of(self, hardware: Hardware, code: Code) -> str:
        """Empty if it starts, at the first or the second try."""
        ping = partial(self._start, PingJob(self.linker, self._device.backend, code), hardware, self.limits)
        failure = ping() and ping()
        return self._with_cause(failure.message, hardware) if failure else ""

    def _with_cause(self, message: str, hardware: Hardware) -> str:
        return f"{message}\n{cuda_errors.cause(message, hardware, self._device.target)}".strip()


def _uses_a_gpu(job: object) -> bool:
    return isinstance(job, PipelineJob | RaceJob | ScreenJob) and job.backend is not Backend.CPU
