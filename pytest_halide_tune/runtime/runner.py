"""Sends a job to a working device of the pool, and runs it again if the device was at fault."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.devices import cuda_errors
from pytest_halide_tune.devices.device import Backend, Device, Hardware
from pytest_halide_tune.executor.local.child import Job
from pytest_halide_tune.executor.local.executor import CPU_WORK, ActorLostError, Executor, never
from pytest_halide_tune.executor.local.process import Limits, was_killed
from pytest_halide_tune.runtime.call import DeviceJob, PipelineJob
from pytest_halide_tune.runtime.device_pool import DevicePool
from pytest_halide_tune.runtime.jobs import PingJob
from pytest_halide_tune.runtime.linking import Linker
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
        self._executor = executor
        self._device = device
        self.linker = Linker(store.objects, executor.scratch)
        self._jobs = itertools.count()
        self.pool = DevicePool(device.pool)

    def backend_of(self, code: Code) -> Backend:
        """For a generator with no manual schedule, a build for the CPU stands in."""
        backend, objects = self._device.backend, self.linker.objects
        has_interface = self._mentions(code.runtime, f"halide_{backend.value}_device_interface")
        return backend if has_interface or not objects.path(code.runtime).exists() else Backend.CPU

    def _mentions(self, name: str, symbol: str) -> bool:
        return self.linker.objects.path(name).exists() and symbol.encode() in self.linker.objects.read(name)

    def link(self, code: Code) -> None:
        """Ahead of a race on this machine, while other work can still run beside it."""
        if not any(hardware.actor for hardware in self._device.pool):
            with self._executor.claiming():
                self.linker.pipeline(code)

    def run(self, job: Job[Result], limits: Limits, give_up: Callable[[], bool] = never) -> Result | Failure:
        """Work for the CPU goes to a device's machine too, since only that can run what was built for it."""
        assert isinstance(job, PipelineJob)
        return self.on_a_device(lambda _: job, job.code, limits, give_up=give_up)

    def on_a_device(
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
        if self._mentions(code.pipeline, "halide_semaphore_"):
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
        claim = hardware.racing if isinstance(job, DeviceJob) and job.IS_TIMED else running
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
    return isinstance(job, DeviceJob) and job.backend is not Backend.CPU
