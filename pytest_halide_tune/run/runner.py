"""The parent's side of running candidates: one runner for every device."""

import itertools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from pytest_halide_tune.build.linking import Linker
from pytest_halide_tune.candidate import Code
from pytest_halide_tune.devices import cuda_errors
from pytest_halide_tune.devices.device import Backend, Device, Hardware
from pytest_halide_tune.diagnosis import explain
from pytest_halide_tune.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.jobs.child import Job
from pytest_halide_tune.jobs.executor import CPU_WORK, Executor, StationLostError, never
from pytest_halide_tune.jobs.process import Limits, was_killed
from pytest_halide_tune.run.call import PipelineJob
from pytest_halide_tune.run.comparison import Tolerance
from pytest_halide_tune.run.elements import Array
from pytest_halide_tune.run.inspection import CoverJob, Declared, FitJob, PingJob, SignatureJob
from pytest_halide_tune.run.lanes import Lanes
from pytest_halide_tune.run.pipeline import without_handles
from pytest_halide_tune.run.race import MIN_ROUNDS, Group, Heat, RaceJob
from pytest_halide_tune.run.verification import ReferenceJob, Verification, VerifyJob, expected_file
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.signature import Argument, Signature
from pytest_halide_tune.store.store import Store

Result = TypeVar("Result")

_MAYBE_THE_LANES = (FailureKind.CRASH, FailureKind.RUN, FailureKind.TIMEOUT)
# The device was not to be had just then.
_UNAVAILABLE = re.compile(r"cuInit|cuCtxCreate|clCreateContext|ECC_UNCORRECTABLE")


@dataclass
class Reference:
    """The outputs that candidates must match."""

    # How to name it to the user.
    origin: str
    # Stands for the outputs in the cache's keys.
    digest: str
    folder: Path
    # Set while the outputs are still to be computed, which a run that verifies nothing new never needs.
    pending: Code | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class RanBefore:
    """In the cache for code that has served as the reference for a workload."""


class Runner:
    def __init__(self, store: Store, executor: Executor, device: Device, limits: Limits) -> None:
        self.limits = limits
        self._cache = store.cache
        self._executor = executor
        self._device = device
        self.linker = Linker(store.objects, executor.scratch)
        self._heats = itertools.count(1)
        self.lanes = Lanes(device.lanes)

    def signature(self, code: Code) -> Signature:
        return without_handles(self.arguments(code))

    def arguments(self, code: Code) -> tuple[Argument, ...]:
        """As the C function takes them, handles included."""
        if cached := self._cache.get(Declared, code):
            return cached.arguments
        if isinstance(declared := self._run(SignatureJob(self.linker, Backend.CPU, code), self.limits), Failure):
            raise TuneError(explain(declared))
        self._cache.put(code, declared)
        return declared.arguments

    def fit(self, code: Code, shape: Signature, guessed: Sequence[str]) -> Signature:
        return self._resize(FitJob(self.linker, self._backend_of(code), code, shape, tuple(guessed)), guessed)

    def cover(self, code: Code, shape: Signature) -> Signature:
        return self._resize(CoverJob(self.linker, self._backend_of(code), code, shape), None)

    def _backend_of(self, code: Code) -> Backend:
        """A generator with no manual schedule has its bounds asked of a build for the CPU."""
        interface = f"halide_{self._device.backend.value}_device_interface".encode()
        return self._device.backend if interface in self.linker.objects.read(code.runtime) else Backend.CPU

    def _resize(self, job: FitJob | CoverJob, detail: object) -> Signature:
        """Gives the shape back if the pipeline rejects it outright; running it will then say why."""
        key = [job.code, job.shape, detail]
        if cached := self._cache.get(Signature, key):
            return cached
        if isinstance(resized := self._run(job, self.limits), Failure):
            return job.shape
        self._cache.put(key, resized)
        return resized

    def reference(self, origin: str, code: Code, workload: Workload, seconds: float) -> Reference | Failure:
        """Take the outputs of `code`, which is built for the CPU, as right."""
        folder = Path(tempfile.mkdtemp(dir=workload.folder))
        reference = Reference(origin, code.pipeline, folder, pending=code)
        if self._cache.get(RanBefore, [code, workload.digest]) is None:
            if failure := self._compute(reference, workload, seconds):
                return failure
            self._cache.put([code, workload.digest], RanBefore())
        return reference

    def own_outputs(self, code: Code, workload: Workload, folder: Path) -> Reference:
        """Take what `code` gives on this device as right, since it was verified before."""
        job = ReferenceJob(self.linker, self._device.backend, code, workload, folder)
        if failure := self._run(job, self.limits):
            raise TuneError(
                f"It does not run on seeded data: {explain(failure)}\npytest --halide-export uses the test's inputs."
            )
        return Reference("the accepted code", code.pipeline, folder)

    def outputs(self, code: Code, workload: Workload, names: Sequence[str]) -> dict[str, Array] | None:
        """What `code`, which is built for the CPU, computes. None if it does not run."""
        reference = Reference("", "", Path(tempfile.mkdtemp(dir=workload.folder)), pending=code)
        if self._compute(reference, workload, self.limits.seconds):
            return None
        return {name: np.load(expected_file(reference.folder, name), mmap_mode="r") for name in names}

    def verify(
        self,
        code: Code,
        workload: Workload,
        reference: Reference,
        tolerance: Tolerance,
        give_up: Callable[[], bool] = never,
    ) -> Verification | Failure:
        """A `Failure` could not be run. One that ran and was wrong is a `Verification` that says so."""
        device = self._device
        key = [code, workload.digest, reference.digest, tolerance, device.name, device.hardware.driver]
        if cached := self._cache.get(Verification, key):
            return cached
        if failure := self._compute(reference, workload, self.limits.seconds):
            raise TuneError(f"The reference, {reference.origin}, no longer runs: {failure}")
        job = VerifyJob(self.linker, device.backend, code, workload, reference.folder, tolerance)
        result = self._run(job, self.limits, give_up)
        if isinstance(result, Verification):
            self._cache.put(key, result)
        return result

    def heat(
        self, groups: Sequence[Group], workload: Workload, include_transfers: bool, lane: Hardware | None = None
    ) -> Heat | Failure:
        """Race in one fresh process, with a lane to itself. Raises `LaneLostError` if the given one is retired."""
        device, seed = self._device, next(self._heats)

        def job(hardware: Hardware) -> RaceJob:
            race = (workload, tuple(groups), include_transfers, seed)
            return RaceJob(self.linker, device.backend, *race, device.stopwatch, hardware, os.getpid())

        # Verification made two calls of each within the limit; the first call and the warm-up come on top.
        allowance = self.limits.seconds * (MIN_ROUNDS + 2) / 2
        seconds = sum(group.seconds + allowance * len(group.entrants) for group in groups)
        code = next(iter(groups[0].entrants.values()))
        return self._on_a_lane(job, code, Limits(seconds, self.limits.memory_bytes), pinned=lane)

    def _run(self, job: Job[Result], limits: Limits, give_up: Callable[[], bool] = never) -> Result | Failure:
        """Work for the CPU goes to a lane's machine too, since only that can run what was built for it."""
        assert isinstance(job, PipelineJob)
        return self._on_a_lane(lambda _: job, job.code, limits, give_up=give_up)

    def _on_a_lane(
        self,
        job_for: Callable[[Hardware], Job[Result]],
        code: Code,
        limits: Limits,
        *,
        pinned: Hardware | None = None,
        give_up: Callable[[], bool] = never,
    ) -> Result | Failure:
        """A failure that is returned is the candidate's. One that is the lane's has the job run again."""
        restarted = False
        while True:
            try:
                with self.lanes.take(pinned) as lane:
                    result = self._start(job := job_for(lane), lane, limits, give_up)
                if not (isinstance(result, Failure) and result.kind in _MAYBE_THE_LANES and _uses_a_gpu(job)):
                    return result
                fault = self._fault_of(lane, code)
            except StationLostError as error:
                self._retire(lane, str(error))
                continue
            if fault:
                self._retire(lane, fault)
            elif (was_killed(result) or _UNAVAILABLE.search(result.message)) and not restarted:
                restarted = True
            else:
                return replace(result, message=self._with_cause(result.message, lane))

    def _start(
        self, job: Job[Result], lane: Hardware, limits: Limits, give_up: Callable[[], bool] = never
    ) -> Result | Failure:
        claim = lane.racing if isinstance(job, RaceJob) else lane.running if _uses_a_gpu(job) else CPU_WORK
        return self._executor.run(
            job, limits, claim=claim, environment=lane.environment, give_up=give_up, station=lane.station
        )

    def _retire(self, lane: Hardware, fault: str) -> None:
        if not self.lanes.retire(lane, fault):
            raise TuneError(f"Device {lane.index}, {lane.name}, does not work: {fault}")

    def _fault_of(self, lane: Hardware, code: Code) -> str:
        """Empty if it starts, at the first or the second try."""
        ping = partial(self._start, PingJob(self.linker, self._device.backend, code), lane, self.limits)
        failure = ping() and ping()
        return self._with_cause(failure.message, lane) if failure else ""

    def _with_cause(self, message: str, lane: Hardware) -> str:
        return f"{message}\n{cuda_errors.cause(message, lane, self._device.target)}".strip()

    def _compute(self, reference: Reference, workload: Workload, seconds: float) -> Failure | None:
        with reference.lock:
            if reference.pending is None:
                return None
            job = ReferenceJob(self.linker, Backend.CPU, reference.pending, workload, reference.folder)
            failure = self._run(job, Limits(seconds, self.limits.memory_bytes))
            if failure is None:
                reference.pending = None
            return failure


def _uses_a_gpu(job: object) -> bool:
    return isinstance(job, PipelineJob | RaceJob) and job.backend is not Backend.CPU
