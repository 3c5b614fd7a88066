"""Whether a candidate gives the same outputs every time: during a race, and on several numbers of threads."""

import ctypes
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.common.units import counted
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.child import enter_stage
from pytest_halide_tune.runtime.call import Call, WorkloadJob
from pytest_halide_tune.verify.checked_call import starting_data
from pytest_halide_tune.verify.comparison import Tolerance, compare
from pytest_halide_tune.verify.verification import RUNNING, Verification
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dtypes import Array
from pytest_halide_tune.workload.workload import Workload

# With each number of threads, calls are repeated for at least this long.
_SECONDS = 0.02
# They go on for up to this long, until there have been _CALLS of them.
_LONGEST_SECONDS = 0.15
_CALLS = 12
# No number of threads is tried whose one call would take longer.
_SLOWEST_CALL_SECONDS = 3.0
# Atomic sums of floats differ from call to call, and there are thousands of chances to see the largest difference.
_WIDER_FAN_IN = 16


@dataclass
class RepeatWatch:
    """Holds each candidate that it knows to the outputs that it first saw of it. Only for use in a child."""

    workload: Workload
    # By label.
    verifications: dict[str, Verification]
    _first: dict[str, list[Array]] = field(default_factory=dict)

    def look(self, label: str, call: Call, when: str = "in the race") -> None:
        if (verification := self.verifications.get(label)) is None:
            return
        if verification.in_place:
            for bound in call.outputs:
                call.fill(bound, starting_data(self.workload, bound.argument))
            call.time()
        results = call.results()
        if label not in self._first:
            self._first[label] = [result.copy() for result in results]
        elif difference := self._difference(call, results, self._first[label], verification.tolerance):
            raise JobError(
                FailureKind.WRONG,
                f"its outputs change from call to call, as they did {when}. Taking an earlier call as right, "
                f"{difference}\nThat is a data race, or a read of what was never written. Look for undef() and "
                "allow_race_conditions(), and use atomic() or rfactor().",
            )

    def _difference(self, call: Call, results: list[Array], first: list[Array], tolerance: Tolerance) -> str:
        for bound, *stored in zip(call.outputs, results, first, strict=True):
            output = bound.argument
            got, earlier = (dtypes.from_storage(values, output.type) for values in stored)
            fan_in = _WIDER_FAN_IN * self.workload.fan_in(output)
            if difference := compare(output.name, output.type, got, earlier, tolerance, fan_in).difference:
                return difference
        return ""


@dataclass(frozen=True)
class RepeatJob(WorkloadJob):
    verification: Verification

    def run(self) -> None:
        enter_stage(RUNNING)
        is_threaded = b"halide_do_par" in self.linker.objects.read(self.code.pipeline)
        if self.backend is Backend.CPU and not is_threaded:
            return
        call, watch = self._call(self.workload), RepeatWatch(self.workload, {"": self.verification})
        seconds, cores = call.time().seconds, len(os.sched_getaffinity(0))
        watch.look("", call)
        if not is_threaded:
            _repeat(call, watch, "on the device")
            return
        threads = ctypes.CDLL(str(self.linker.compile_c(Path(__file__).with_name("threads.c"), "-lpthread")))
        call.runtime.library.halide_set_custom_do_par_for(threads.do_par_for)
        for count in dict.fromkeys((2 * cores + 1, cores, 2, 1)):
            if seconds * max(1, cores / count) < _SLOWEST_CALL_SECONDS:
                ctypes.c_int.in_dll(threads, "thread_count").value = count
                call.runtime.library.halide_set_num_threads(count)
                _repeat(call, watch, f"on {counted(count, 'thread')}, with the tasks in another order")


def _repeat(call: Call, watch: RepeatWatch, when: str) -> None:
    start, calls = time.monotonic(), 0
    while (spent := time.monotonic() - start) < _SECONDS or (calls < _CALLS and spent < _LONGEST_SECONDS):
        call.time()
        watch.look("", call, when)
        calls += 1
