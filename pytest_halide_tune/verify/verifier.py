"""The parent's side of verifying: computes references, and checks code against them."""

import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.executor.local.executor import never
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.determinism import RepeatJob
from pytest_halide_tune.verify.verification import ReferenceJob, Verification, VerifyJob, expected_file
from pytest_halide_tune.workload.dtypes import Array
from pytest_halide_tune.workload.workload import Workload

# For two calls of a generator with no schedule. A race of a slower one would take minutes.
UNSCHEDULED_SECONDS = 10.0
# A build; or the user's function, given the inputs and scalars that are varied.
Oracle = Code | Callable[[Mapping[str, Any]], dict[str, Array]]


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
    # Gives the right answer for other data. None if there is no telling.
    oracle: Oracle | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class RanBefore:
    """In the cache for code that has served as the reference for a workload."""


@dataclass(frozen=True)
class TimedOut:
    """In the cache for code that was given little time to serve as the reference, so that no run waits for it again."""

    failure: Failure


@dataclass(frozen=True)
class Determinism:
    failure: Failure | None


class Verifier:
    def __init__(self, runner: Runner, device: Device, cache: Cache) -> None:
        self.limits = runner.limits
        self._runner = runner
        self._device = device
        self._cache = cache

    def reference(self, origin: str, code: Code, workload: Workload, seconds: float) -> Reference | Failure:
        """Take the outputs of `code`, which is built for the CPU, as right."""
        folder = Path(tempfile.mkdtemp(dir=workload.folder))
        reference = Reference(origin, code.pipeline, folder, pending=code, oracle=code)
        if self._cache.get(RanBefore, [code, workload.digest]) is None:
            if overran := self._cache.get(TimedOut, [code, workload.digest, seconds]):
                return overran.failure
            if failure := self._compute(reference, workload, seconds):
                if failure.kind is FailureKind.TIMEOUT and seconds < self.limits.seconds:
                    self._cache.put([code, workload.digest, seconds], TimedOut(failure))
                return failure
            self._cache.put([code, workload.digest], RanBefore())
        return reference

    def overran(self, code: Code, workload: Workload, seconds: float) -> bool:
        return self._cache.get(TimedOut, [code, workload.digest, seconds]) is not None

    def own_outputs(self, code: Code, workload: Workload, folder: Path) -> Reference:
        """Take what `code` gives on this device as right, since it was verified before."""
        job = ReferenceJob(self._runner.linker, self._device.backend, code, workload, folder)
        if failure := self._runner.run(job, self.limits):
            raise TuneError(
                f"It does not run on seeded data: {explain(failure)}\n"
                "To export with the test's own inputs, add --halide-export=DIR to the pytest run."
            )
        return Reference("the accepted code", code.pipeline, folder, oracle=code)

    def outputs(self, code: Code, workload: Workload) -> dict[str, Array] | Failure:
        """What one call gives."""
        backend = self._runner.backend_of(code)
        with tempfile.TemporaryDirectory(dir=workload.folder) as folder:
            job = ReferenceJob(self._runner.linker, backend, code, workload, Path(folder), is_poisoned=False)
            names = [output.name for output in workload.shape.outputs]
            failure = self._runner.run(job, self.limits)
            return failure or {name: np.load(expected_file(Path(folder), name), mmap_mode="r") for name in names}

    def nondeterminism(self, code: Code, workload: Workload, verification: Verification) -> Failure | None:
        """Whether its outputs change with the number of threads, or by themselves."""
        key = [code, workload.digest, verification.tolerance, self._device.name, self._device.hardware.parallelism]
        if cached := self._cache.get(Determinism, key):
            return cached.failure
        job = RepeatJob(self._runner.linker, self._runner.backend_of(code), code, workload, verification)
        failure = self._runner.run(job, replace(self.limits, seconds=3 * self.limits.seconds))
        if failure is None or failure.kind is FailureKind.WRONG:
            self._cache.put(key, Determinism(failure))
        return failure

    def verify(
        self,
        code: Code,
        workload: Workload,
        reference: Reference,
        tolerance: Tolerance,
        alignment: int,
        give_up: Callable[[], bool] = never,
    ) -> Verification | Failure:
        """A `Failure` could not be run. One that ran and was wrong is a `Verification` that says so."""
        device = self._device
        key = [code, workload.digest, reference.digest, tolerance, alignment, device.name, device.hardware.driver]
        if cached := self._cache.get(Verification, key):
            return cached
        if failure := self._compute(reference, workload, self.limits.seconds):
            raise TuneError(f"The reference, {reference.origin}, no longer runs: {failure}")
        job = VerifyJob(
            self._runner.linker, self._runner.backend_of(code), code, workload, reference.folder, tolerance, alignment
        )
        result = self._runner.run(job, self.limits, give_up)
        if isinstance(result, Verification):
            self._cache.put(key, result)
        return result

    def _compute(self, reference: Reference, workload: Workload, seconds: float) -> Failure | None:
        with reference.lock:
            if reference.pending is None:
                return None
            job = ReferenceJob(self._runner.linker, Backend.CPU, reference.pending, workload, reference.folder)
            failure = self._runner.run(job, Limits(seconds, self.limits.memory_bytes))
            if failure is None:
                reference.pending = None
            return failure
