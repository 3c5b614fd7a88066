"""A quick race among many candidates, for a search. Those that fall behind stop early."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.devices.device import Backend, Hardware, TimerOptions
from pytest_halide_tune.executor.local.child import WITH_NUMPY, enter_stage, finish
from pytest_halide_tune.ir.kernel_names import stage_of_kernel
from pytest_halide_tune.measure.elimination import Elimination, Times
from pytest_halide_tune.measure.race import MIN_SAMPLE_SECONDS
from pytest_halide_tune.measure.rounds import rounds
from pytest_halide_tune.measure.stage_timer import FuncTimer, KernelTimer
from pytest_halide_tune.measure.throttle import ThrottleGuard
from pytest_halide_tune.runtime.call import Call, DeviceJob, Loader, Sample
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.workload.workload import Workload

# A first call is cut off at this many times the best call, plus the seconds below.
_CUT_OFF = 3
_SPARE_SECONDS = 0.4
# A GPU's driver may compile in the first call.
_SPARE_SECONDS_ON_A_GPU = 5.0
# A first call of this length is as good as a warm one.
_LONG_SECONDS = 0.01
# A candidate whose long first call takes this many times the best gets no second.
_CLEAR_LOSER = 1.45
_MOST_ROUNDS = 60
_LOOK_SECONDS = 0.05
# Loaded code can't be unloaded, so a worker is replaced after this many candidates, or past this many workloads.
_MOST_LOADED = 256
_MOST_WORKLOADS = 4


@dataclass(frozen=True)
class MeasureOptions:
    seconds_each: float
    least_rounds: int
    # As a log ratio: one stops early once it has shown itself this much slower than the best.
    reach: float = math.inf
    # Only the best few matter. A first call may be cut off, or be the only one.
    is_quick: bool = False


@dataclass(frozen=True)
class Entry:
    code: Code
    # Groups of root Funcs. It stays in while one of them may be faster than the anchor's, whatever its total.
    parts: tuple[tuple[str, ...], ...] = ()
    # It is known to run, and is never cut off.
    is_trusted: bool = False
    # Its root Funcs, if each is to be timed. On the CPU that takes a profiled build.
    roots: tuple[str, ...] = ()


@dataclass
class Screening:
    # Only those whose turn is over: all, unless one was cut off.
    times: dict[str, Times] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    # In the candidates' calls, and in the driver as it loaded them.
    busy_seconds: float = 0.0


@dataclass(frozen=True)
class ScreenResult:
    # The log of its time over the anchor's, in the rounds that they shared. For a clear loser, at least that.
    log_ratio: float
    # The anchor's median in that process.
    anchor_seconds: float
    # For each round, seconds by root Func. Empty unless it was built to report them.
    stages: tuple[dict[str, float], ...] = ()
    # The standard error of the log ratio.
    error: float = 0.0


class _Worker:
    """What a process keeps from one screening to the next: its context, its buffers, and the code that it has run."""

    def __init__(self, job: "ScreenJob") -> None:
        self.timer = FuncTimer(job.linker, sampling=False) if job.backend is Backend.CPU else KernelTimer(job.linker)
        self.loader = Loader(job.linker, job.backend)
        self.heap = self.loader.share_heap()
        # A warm call of each, roughly, by the workload that it was made on.
        self.warm: dict[tuple[Code, str, str], Sample] = {}


_workers: dict[Backend, _Worker] = {}


@dataclass(frozen=True)
class ScreenJob(DeviceJob):
    """The first entry is the anchor, and takes every round. If the job fails, the stage is the label at fault."""

    PRELOAD = WITH_NUMPY
    IS_TIMED = True

    workload: Workload
    entries: dict[str, Entry]
    options: MeasureOptions
    include_transfers: bool
    timer_options: TimerOptions
    hardware: Hardware

    def reads(self) -> list[Path]:
        return [
            *self.workload.files,
            *(path for entry in self.entries.values() for path in self.linker.needs(entry.code)),
        ]

    def run(self) -> Screening:
        if self.backend not in _workers:
            _workers[self.backend] = _Worker(self)
        race = _Race(self)
        threading.Thread(target=race.watch, daemon=True).start()
        race.run()
        return race.result


class WorkerJob(ScreenJob):
    """For edits, and for all of a GPU's screenings, since each new process must make a context and load its code.

    On the CPU the last few are compared elsewhere, where none has the luck that it had with the worker's memory.
    """

    @property
    def keeps_its_worker(self) -> bool:
        loaded = [key for worker in _workers.values() for key in worker.warm]
        has_room = len(loaded) < _MOST_LOADED and len({workload for _, workload, _ in loaded}) <= _MOST_WORKLOADS
        return has_room and self.hardware.admits_a_worker


class _Race:
    def __init__(self, job: ScreenJob) -> None:
        self.result = Screening()
        self._first_calls_made = threading.Event()
        # The label of the first call that is running, its start, and how long it may take.
        self._watched = ("", 0.0, math.inf)
        self._job = job
        self._worker = _workers[job.backend]
        self._calls: dict[str, Call] = {}
        self._times: dict[str, Times] = {}
        # A warm call of each, roughly.
        self._warm: dict[str, Sample] = {}

    def watch(self) -> None:
        """Nothing can stop a call, so the process ends without it, and the parent starts another for the rest."""
        while not self._first_calls_made.wait(_LOOK_SECONDS):
            label, start, limit = self._watched
            if (seconds := time.perf_counter() - start) > limit:
                finish(Screening(self.result.times | {label: Times(seconds)}, dict(self.result.failures)))

    def run(self) -> None:
        job, loader = self._job, self._worker.loader
        loader.time_by(job.timer_options, job.hardware)
        loader.release_allocations()
        for label, entry in job.entries.items():
            enter_stage(label)
            try:
                self._start(label, entry, loader)
            except JobError as error:
                if error.kind is not FailureKind.MISFIT or not self._calls:
                    raise
                self.result.failures[label] = Failure(error.kind, str(error))
            finally:
                self._watched = ("", 0.0, math.inf)
        self._first_calls_made.set()
        best = self._best().wall
        self._sample(
            {label: 1 if job.timer_options.cold else batch_size(self._warm[label].wall, best) for label in self._times}
        )
        self.result.times |= self._times

    def _best(self) -> Sample:
        return min(self._warm.values(), default=Sample(math.inf, math.inf))

    def _start(self, label: str, entry: Entry, loader: Loader) -> None:
        job, is_on_cpu, best = self._job, self._job.backend is Backend.CPU, self._best()
        call = loader.call(entry.code, job.workload, transfers=job.include_transfers)
        is_quick = job.options.is_quick and not entry.is_trusted
        if is_quick:
            spare = _SPARE_SECONDS if is_on_cpu else _SPARE_SECONDS_ON_A_GPU
            self._watched = (label, time.perf_counter(), _CUT_OFF * best.wall + spare)
        start = time.perf_counter() - call.pipeline.query_seconds
        known = self._worker.warm.get(
            key := (entry.code, job.workload.digest, repr([job.workload.shape, job.include_transfers]))
        )
        # The anchor's call wakes the cores. On a GPU, each candidate's fills its pool of allocations.
        sample = known if known and is_on_cpu and self._calls else call.time()
        if self._worker.heap and not self._calls:
            # Slow edits are too many for the extra calls. Starts, leaders and finalists always get them.
            self._worker.heap.trims = not job.options.is_quick or (known or sample).wall < _LONG_SECONDS
        if not known and (sample.wall < _LONG_SECONDS or not is_on_cpu or not self._calls):
            sample = call.time()
        self._warm[label] = self._worker.warm[key] = sample
        self.result.busy_seconds += time.perf_counter() - start
        seconds = sample.seconds
        if is_quick and seconds > max(_LONG_SECONDS, _CLEAR_LOSER * best.seconds) and not entry.parts:
            self.result.times[label] = Times(seconds)
        else:
            self._calls[label], self._times[label] = call, Times(seconds)

    def _sample(self, batches: Mapping[str, int]) -> None:
        options, running, spent = self._job.options, list(self._calls), 0.0

        def time_stages(label: str) -> tuple[Sample, dict[str, float]]:
            if not (funcs := self._job.entries[label].roots):
                return self._calls[label].time(batches[label]), {}
            sample, stages = self._worker.timer.time(self._calls[label], batches[label])
            seconds = defaultdict[str, float](float)
            for name, stage in stages.items():
                seconds[stage_of_kernel(name, funcs)[0]] += stage.seconds
            return sample, {name: spent for name, spent in seconds.items() if name and spent}

        for count, taken in enumerate(rounds(running.copy, time_stages, ThrottleGuard(self._job.hardware.card)), 1):
            for label, (sample, stages) in taken.items():
                self._times[label].samples.append(sample.seconds)
                self._times[label].stages.append(stages)
                spent += sample.wall * batches[label]
                # On a GPU, its kernels are timed in one more call.
                self.result.busy_seconds += sample.wall * (batches[label] + bool(stages and self._job.hardware.card))
            elimination = Elimination(self._times, {label: self._job.entries[label].parts for label in running})
            running[:] = elimination.still_in(options.reach, is_quick=options.is_quick)
            has_enough = count >= options.least_rounds
            if has_enough and (count >= _MOST_ROUNDS or spent >= options.seconds_each * len(self._calls)):
                break
            if (has_enough or math.isfinite(options.reach)) and elimination.is_settled(running, options.reach):
                break


def batch_size(seconds: float, best: float) -> int:
    """The same for those that are close, since the first call of a batch is the coldest."""
    return math.ceil(MIN_SAMPLE_SECONDS / (best if seconds < _CUT_OFF * best else seconds))
