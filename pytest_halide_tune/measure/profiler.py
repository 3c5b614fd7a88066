"""Times the stages of candidates side by side: Funcs by sampling on the CPU, and kernels by events on a GPU."""

import ctypes
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.measure.memory_meter import load_meter
from pytest_halide_tune.measure.rounds import rounds
from pytest_halide_tune.measure.throttle import ThrottleGuard
from pytest_halide_tune.runtime.call import Call, Loader, WorkloadJob
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.store.objects import Code

# No Func has this name. It takes the time that is in none of them.
ELSEWHERE = ""
_NOT_FUNCS = ("overhead", "waiting for parallel tasks to finish", "halide_malloc", "halide_free")
_MOST_FUNCS = 4096
# Of one candidate's turn.
_TURN_SECONDS = 0.01


@dataclass
class StageMeasurement:
    """One stage. The first three are sums over the calls."""

    seconds: float = 0.0
    thread_seconds: float = 0.0
    allocations: float = 0.0
    peak_bytes: int = 0

    def add(self, other: "StageMeasurement") -> None:
        self.seconds += other.seconds
        self.thread_seconds += other.thread_seconds
        self.allocations += other.allocations
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)


@dataclass(frozen=True)
class Measurements:
    calls: int
    # By the name of a Func, or of a kernel.
    stages: dict[str, StageMeasurement]


class _Func(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_double) for name in ("seconds", "thread_seconds")),
        *((name, ctypes.c_int64) for name in ("allocations", "held", "peak", "stack")),
    )


class _Table(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("funcs", _Func * _MOST_FUNCS))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("seconds", ctypes.c_double),
        *((name, ctypes.c_int64) for name in ("threads", "allocations", "bytes")),
        ("events", ctypes.c_void_p * 3),
    )


def _ahead_of_the_runtime(linker: Linker, source: str, *flags: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(linker.compile_c(Path(__file__).with_name(source), *flags)), ctypes.RTLD_GLOBAL)


class _Sampler:
    def __init__(self, linker: Linker) -> None:
        self._library = _ahead_of_the_runtime(linker, "profiler.c")
        self._tables: dict[str, _Table] = defaultdict(_Table)

    def warm_up(self, call: Call) -> float:
        """The first call of a short pipeline takes many times as long, and would make its turns too short to sample."""
        return min(call.time().wall for _ in range(2))

    def take(self, label: str, call: Call, calls: int) -> None:
        self._library.sample_into(ctypes.byref(self._tables[label]))
        call.time(calls)
        self._library.sample_into(None)

    def stages(self, label: str) -> dict[str, StageMeasurement]:
        table, found = self._tables[label], defaultdict[str, StageMeasurement](StageMeasurement)
        for func in table.funcs[: table.count]:
            name = func.name.decode(errors="replace")
            measured = StageMeasurement(func.seconds, func.thread_seconds, func.allocations, func.peak + func.stack)
            found[ELSEWHERE if name in _NOT_FUNCS else name].add(measured)
        return dict(found)


class _KernelClock:
    def __init__(self, linker: Linker) -> None:
        self._library = _ahead_of_the_runtime(linker, "kernel_clock.c", "-ldl")
        self._meter = load_meter(linker)
        for name in ("device_allocations", "device_bytes"):
            counter = ctypes.c_int64.in_dll(self._meter, name)
            ctypes.c_void_p.in_dll(self._library, f"{name}_at").value = ctypes.addressof(counter)
        self._calls: dict[str, list[dict[str, StageMeasurement]]] = defaultdict(list)

    def warm_up(self, call: Call) -> float:
        """A driver may compile in the first call."""
        return min(self._call(call)[0] for _ in range(2))

    def take(self, label: str, call: Call, calls: int) -> None:
        for _ in range(calls):
            wall, launches = self._call(call)
            self._calls[label].append(stages := defaultdict[str, StageMeasurement](StageMeasurement))
            for launch in launches:
                measured = StageMeasurement(
                    launch.seconds, launch.seconds * launch.threads, launch.allocations, launch.bytes
                )
                stages[launch.name.decode(errors="replace")].add(measured)
            stages[ELSEWHERE].seconds += max(0, wall - sum(launch.seconds for launch in launches))

    def stages(self, label: str) -> dict[str, StageMeasurement]:
        """As if each call had taken the median, since one that was kept waiting can outweigh all the others."""
        calls, found = self._calls[label], defaultdict[str, StageMeasurement](StageMeasurement)
        for name, measured in (item for call in calls for item in call.items()):
            found[name].add(measured)
        for name, stage in found.items():
            typical = len(calls) * statistics.median(call[name].seconds for call in calls)
            stage.seconds, stage.thread_seconds = typical, stage.thread_seconds * typical / (stage.seconds or 1)
        return dict(found)

    def _call(self, call: Call) -> tuple[float, list[_Launch]]:
        self._meter.watch_device(call.runtime.interface)
        wall, count = call.time().wall, ctypes.c_int()
        call.runtime.check(abs(self._library.read_launches(ctypes.byref(count))))
        return wall, ctypes.POINTER(_Launch).in_dll(self._library, "launches")[: count.value] if count.value else []


@dataclass(frozen=True)
class ProfileJob(WorkloadJob):
    """Kernels are timed in ordinary builds, and Funcs in profiled ones."""

    IS_TIMED = True

    entrants: Mapping[str, Code]
    by_kernel: bool
    seconds: float

    def reads(self) -> list[Path]:
        return [*super().reads(), *(path for code in self.entrants.values() for path in self.linker.needs(code))]

    def run(self) -> dict[str, Measurements]:
        clock = _KernelClock(self.linker) if self.by_kernel else _Sampler(self.linker)
        loader = Loader(self.linker, self.backend)
        calls = {label: loader.call(code, self.workload) for label, code in self.entrants.items()}
        batches = {label: math.ceil(_TURN_SECONDS / clock.warm_up(call)) for label, call in calls.items()}
        end, turns = time.perf_counter() + self.seconds, 0
        for _ in rounds(
            lambda: list(calls), lambda label: clock.take(label, calls[label], batches[label]), ThrottleGuard(None)
        ):
            turns += 1
            if time.perf_counter() > end:
                break
        return {label: Measurements(turns * batches[label], clock.stages(label)) for label in calls}
