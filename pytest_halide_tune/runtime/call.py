"""Candidates bound to a workload's buffers, ready to be called. Only for use in a child."""

import ctypes
import mmap
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.devices.device import Backend, Hardware, TimerOptions
from pytest_halide_tune.executor.local.child import WITH_NUMPY
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Strides, describe_region
from pytest_halide_tune.runtime.buffers import BoundBuffer, anonymous_memory, size_in_bytes, view
from pytest_halide_tune.runtime.cuda_events import CudaEvents
from pytest_halide_tune.runtime.heap import Heap, has_moving_thresholds
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.runtime.pipeline import Pipeline, RequiredBounds
from pytest_halide_tune.runtime.runtime import Runtime
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dense_layout import strides_for
from pytest_halide_tune.workload.workload import Workload

_HARNESS = Path(__file__).with_name("harness.c")
_CALLS_TO_FILL_A_POOL = 2
# A call this long is its own warm-up, and averages over noise by itself.
LONG_SECONDS = 1.0
# A profiled build calls one of these.
PROFILER_HOOKS = ("halide_profiler_thread_state", "halide_profiler_enter_stage")


@dataclass(frozen=True)
class DeviceJob:
    """Runs compiled code. One that `IS_TIMED` has the device to itself."""

    IS_TIMED = False

    linker: Linker
    backend: Backend


@dataclass(frozen=True)
class PipelineJob(DeviceJob):
    """Loads one pipeline, and does not time it. A race needs a process whose memory is laid out anew."""

    PRELOAD = WITH_NUMPY

    code: Code

    def reads(self) -> list[Path]:
        return self.linker.needs(self.code)

    def _pipeline(self) -> Pipeline:
        return Loader(self.linker, self.backend).pipeline(self.code)

    def _call(self, workload: Workload) -> "Call":
        return Loader(self.linker, self.backend).call(self.code, workload)


@dataclass(frozen=True)
class WorkloadJob(PipelineJob):
    workload: Workload

    def reads(self) -> list[Path]:
        return [*super().reads(), *self.workload.files]


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("pipeline", "arguments", "inputs", "outputs")),
        *((name, ctypes.c_void_p) for name in ("device_sync", "copy_to_device", "copy_to_host", "events")),
        ("empty_memoization_cache", ctypes.c_void_p),
        ("is_warm", ctypes.c_int),
        ("failed_holds", ctypes.c_int),
    )


class _Times(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_double) for name in ("seconds", "wall", "device", "launch"))


class Sample(NamedTuple):
    """Seconds per call. Without events the first two are the same."""

    seconds: float
    wall: float
    # What the device took once the work was queued, and what the host took to queue it. 0 if they weren't told apart.
    device: float = 0.0
    launch: float = 0.0


class Call:
    def __init__(
        self,
        pipeline: Pipeline,
        workload: Workload,
        buffers: list[BoundBuffer],
        transfers: bool,
        events: CudaEvents | None = None,
        heap: Heap | None = None,
    ) -> None:
        self.runtime, self._heap, self._is_long = pipeline.runtime, heap, False
        self.inputs = [bound for bound in buffers if bound.argument.kind is ArgumentKind.INPUT]
        self.outputs = [bound for bound in buffers if bound.argument.kind is ArgumentKind.OUTPUT]
        on_device, library = self.runtime.interface is not None, self.runtime.library
        self._referred_to_by_plan = (
            pipeline.entry,
            pipeline.argv(workload.shape, {bound.argument.name: bound.buffer for bound in buffers}),
            _null_terminated(self.inputs),
            _null_terminated(self.outputs),
            library.halide_device_sync if on_device else None,
            library.halide_copy_to_device if on_device and transfers else None,
            library.halide_copy_to_host if on_device and transfers else None,
            ctypes.pointer(events) if events else None,
            library.halide_memoization_cache_cleanup if pipeline.memoizes else None,
        )
        self.pipeline = pipeline
        self._plan = _Plan(*(ctypes.cast(pointer or 0, ctypes.c_void_p) for pointer in self._referred_to_by_plan))
        self._key = (self._plan.pipeline, workload.digest, repr(workload.shape))

    def time(self, calls: int = 1) -> Sample:
        """Waits for the device after each call."""
        self.take_turn()
        with self._heap.counting(self._key, self.runtime.library) if self._heap else nullcontext():
            return self._time(calls)

    def take_turn(self) -> None:
        """Undoes what other candidates have done to its memory, which may take calls."""
        if self.runtime.pools.give_to(self):
            self._time(_CALLS_TO_FILL_A_POOL)
        if self._heap:
            self._heap.give_to(self._key, None if self._is_long else lambda: self._time(1))

    def run(self) -> None:
        """One call that is neither timed nor waited for."""
        entry, arguments, *_ = self._referred_to_by_plan
        if self.pipeline.memoizes:
            self.runtime.library.halide_memoization_cache_cleanup()
        self.runtime.check(entry(arguments))

    def _time(self, calls: int) -> Sample:
        times = _Times()
        try:
            self.runtime.check(self.runtime.harness.time_calls(ctypes.byref(self._plan), calls, ctypes.byref(times)))
        except JobError as error:
            if "CUDA_ERROR_OUT_OF_MEMORY" not in str(error) or not self.runtime.pools.empty_the_others():
                raise
            self._time(_CALLS_TO_FILL_A_POOL)
            return self._time(calls)
        self._is_long = times.wall / calls > LONG_SECONDS
        # Events tick about every half microsecond, so work that is all on the host can take no time by them.
        return Sample(max(times.seconds / calls, 1e-9), times.wall / calls, times.device / calls, times.launch / calls)

    def fill(self, bound: BoundBuffer, values: dtypes.Array) -> None:
        bound.host[...] = values
        self.runtime.upload(bound.buffer)

    def results(self) -> list[dtypes.Array]:
        """The outputs of the last call, until the next."""
        for bound in self.outputs:
            self.runtime.download(bound.buffer)
        return [bound.host for bound in self.outputs]


def _null_terminated(buffers: list[BoundBuffer]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * (len(buffers) + 1))(*(ctypes.addressof(bound.buffer) for bound in buffers))


def load_profiler(linker: Linker) -> ctypes.CDLL:
    return ctypes.CDLL(str(linker.compile_c(_HARNESS.with_name("profiler.c"))), ctypes.RTLD_GLOBAL)


class Loader:
    """Gives all candidates the same buffers where it can, so that none is luckier with its memory."""

    def __init__(self, linker: Linker, backend: Backend) -> None:
        self._linker = linker
        self._backend = backend
        self._harness = ctypes.CDLL(str(linker.compile_c(_HARNESS)))
        self._heap: Heap | None = None
        # None to time by the wall clock.
        self._flushed_bytes: int | None = None
        self._events: CudaEvents | None = None
        self._runtimes: dict[str, Runtime] = {}
        self._buffers: dict[tuple[Runtime, str, Argument, Strides], BoundBuffer] = {}

    def share_heap(self) -> Heap | None:
        """For candidates that take turns."""
        self._heap = Heap(self._harness) if has_moving_thresholds() else None
        return self._heap

    def time_by(self, timer_options: TimerOptions, hardware: Hardware) -> None:
        if timer_options.events and hardware.card:
            # Twice the cache, since its replacement is not strictly by age.
            self._flushed_bytes = 2 * hardware.card.l2_bytes if timer_options.cold else 0

    def release_allocations(self) -> None:
        """Those that calls have kept for their next time."""
        for runtime in self._runtimes.values():
            runtime.pools.give_to(None)
            runtime.pools.empty_the_others()

    def runtime(self, name: str) -> Runtime:
        if name not in self._runtimes:
            self._runtimes[name] = Runtime(self._linker.runtime(name), self._backend, self._harness)
        return self._runtimes[name]

    def pipeline(self, code: Code) -> Pipeline:
        library = self._linker.pipeline(code)
        contents = library.read_bytes()
        if any(hook.encode() in contents for hook in PROFILER_HOOKS):
            load_profiler(self._linker)
        try:
            return Pipeline(library, self.runtime(code.runtime))
        except OSError as error:
            reason = str(error).removeprefix(f"{library}: ")
            raise JobError(FailureKind.RUN, f"the pipeline can't be loaded: {reason}") from None

    def call(self, code: Code, workload: Workload, *, transfers: bool = False) -> Call:
        pipeline = self.pipeline(code)
        buffers = [self._bind(pipeline, workload, *pair) for pair in lay_out(pipeline, workload.shape)]
        if self._flushed_bytes is not None and self._events is None:
            self._events = CudaEvents.create(self._flushed_bytes)
        return Call(pipeline, workload, buffers, transfers, self._events, self._heap)

    def _bind(self, pipeline: Pipeline, workload: Workload, argument: Argument, strides: Strides) -> BoundBuffer:
        key = (pipeline.runtime, workload.digest, argument, strides)
        if key not in self._buffers:
            memory = anonymous_memory(argument, size_in_bytes(argument, strides) + mmap.PAGESIZE)
            bound = self._buffers[key] = BoundBuffer.over(pipeline, argument, strides, view(argument, strides, memory))
            if workload.has_data(argument):
                bound.host[...] = np.load(workload.data(argument.name), mmap_mode="r")
            pipeline.runtime.upload(bound.buffer)
        return self._buffers[key]


def lay_out(pipeline: Pipeline, shape: Signature) -> list[tuple[Argument, Strides]]:
    """The workload's buffers that it takes, each with its own strides or else those that the pipeline asks for."""
    if (names := pipeline.signature.counterparts(shape)) is None:
        raise JobError(FailureKind.MISFIT, str(pipeline.signature.difference(shape)))
    pipeline.answer_to(names)
    required = pipeline.query(shape)
    return [(argument, _strides(argument, required[argument.name])) for argument in pipeline.takes(shape)]


def _strides(argument: Argument, demand: RequiredBounds) -> Strides:
    region = argument.region or ()
    # Checked here as well as by Halide, since a no_asserts build would read past the end instead.
    if any(need.min < have.min or need.end > have.end for need, have in zip(demand.region, region, strict=True)):
        raise JobError(
            FailureKind.MISFIT,
            f"it needs {argument.name} to cover {describe_region(demand.region)}, "
            f"and the workload's is {describe_region(region)}",
        )
    return argument.strides or strides_for(region, demand.region, demand.strides)
