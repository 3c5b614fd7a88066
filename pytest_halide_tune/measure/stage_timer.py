"""Times the stages within a call: Funcs on the CPU, and kernels on a GPU. The timers are only for use in a child."""

import ctypes
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.measure.memory_meter import load_meter
from pytest_halide_tune.runtime.call import Call, Sample, load_profiler
from pytest_halide_tune.runtime.linking import Linker

# No Func has this name. It takes the time that is in none of them.
ELSEWHERE = ""
_NOT_FUNCS = ("overhead", "waiting for parallel tasks to finish", "halide_malloc", "halide_free")
_MOST_FUNCS = 4096


@dataclass
class StageMeasurement:
    """One stage in one call."""

    seconds: float = 0.0
    thread_seconds: float = 0.0
    allocations: float = 0.0
    peak_bytes: int = 0

    def add(self, other: "StageMeasurement") -> None:
        self.seconds += other.seconds
        self.thread_seconds += other.thread_seconds
        self.allocations += other.allocations
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)

    def scaled(self, factor: float) -> "StageMeasurement":
        return StageMeasurement(factor * self.seconds, factor * self.thread_seconds, self.allocations, self.peak_bytes)


# By the name of a Func, or of a kernel.
Stages = dict[str, StageMeasurement]


class _Func(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_double) for name in ("seconds", "thread_seconds")),
        *((name, ctypes.c_int64) for name in ("allocations", "held", "peak", "stack")),
    )


class _Table(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("funcs", _Func * _MOST_FUNCS))


class FuncTimer:
    """Reads a profiled build. One that reports Funcs within other Funcs' loops is read by `sampling`."""

    def __init__(self, linker: Linker, *, sampling: bool) -> None:
        self._library, self._table = load_profiler(linker), _Table()
        if sampling:
            self._library.start_sampling()

    def time(self, call: Call, calls: int) -> tuple[Sample, Stages]:
        call.take_turn()
        self._library.record_into(ctypes.byref(self._table))
        sample, stages = call.time(calls), defaultdict[str, StageMeasurement](StageMeasurement)
        self._library.record_into(None)
        for func in self._table.funcs[: self._table.count]:
            name, sums = func.name.decode(errors="replace"), (func.seconds, func.thread_seconds, func.allocations)
            measured = StageMeasurement(sums[0] / calls, sums[1] / calls, sums[2] / calls, func.peak + func.stack)
            stages[ELSEWHERE if name in _NOT_FUNCS else name].add(measured)
        return sample, dict(stages)


class _Launch(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("seconds", ctypes.c_double),
        *((name, ctypes.c_int64) for name in ("threads", "allocations", "bytes")),
        ("events", ctypes.c_void_p * 3),
    )


class KernelTimer:
    """Reads any build. It must be made before a runtime is loaded, to stand between that and the driver."""

    def __init__(self, linker: Linker) -> None:
        source = Path(__file__).with_name("kernel_timer.c")
        self._library = ctypes.CDLL(str(linker.compile_c(source, "-ldl")), ctypes.RTLD_GLOBAL)
        self._meter = load_meter(linker)
        for name in ("device_allocations", "device_bytes"):
            counter = ctypes.c_int64.in_dll(self._meter, name)
            ctypes.c_void_p.in_dll(self._library, f"{name}_at").value = ctypes.addressof(counter)

    def time(self, call: Call, calls: int) -> tuple[Sample, Stages]:
        """The kernels get a call of their own, since an event around each would count against the sample."""
        sample, count, stages = call.time(calls), ctypes.c_int(), defaultdict[str, StageMeasurement](StageMeasurement)
        self._meter.watch_device(call.runtime.interface)
        self._library.record_launches()
        start = time.perf_counter()
        call.run()
        call.runtime.check(call.runtime.library.halide_device_sync(None, ctypes.byref(call.outputs[0].buffer)))
        wall = time.perf_counter() - start
        call.runtime.check(abs(self._library.read_launches(ctypes.byref(count))))
        for launch in ctypes.POINTER(_Launch).in_dll(self._library, "launches")[: count.value] if count.value else ():
            measured = StageMeasurement(
                launch.seconds, launch.seconds * launch.threads, launch.allocations, launch.bytes
            )
            stages[launch.name.decode(errors="replace")].add(measured)
        stages[ELSEWHERE] = StageMeasurement(max(0, wall - sum(stage.seconds for stage in stages.values())))
        return sample, dict(stages)
