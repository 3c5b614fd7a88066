"""A quick race among many candidates, for a search. Those that fall behind stop early."""

import gc
import math
import random
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.devices.device import Backend, Hardware, Stopwatch
from pytest_halide_tune.jobs.child import WITH_NUMPY, enter_stage
from pytest_halide_tune.pipeline.model import stem
from pytest_halide_tune.run.call import Call, Loader
from pytest_halide_tune.run.linking import Linker
from pytest_halide_tune.run.race import MIN_SAMPLE_SECONDS
from pytest_halide_tune.run.stage_clock import StageClock
from pytest_halide_tune.run.throttle import ThrottleGuard
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.store.objects import Code

# A first call is cut off at this many times the best call, and these seconds. A GPU's driver may compile in it.
_CUT_OFF, _SPARE_SECONDS, _SPARE_SECONDS_ON_A_GPU = 3, 0.4, 5.0
# A call this long is as good as warm, so one that is so much slower than the best gets no second.
_LONG_SECONDS, _CLEAR_LOSER = 0.01, 1.6
# After so many rounds, how many times the best sample another's best may be.
_MARGINS = {1: 1.35, 2: 1.2, 3: 1.12, 5: 1.07, 8: 1.04}
_MOST_ROUNDS = 60
_LOOK_SECONDS = 0.02


@dataclass(frozen=True)
class Pace:
    seconds_each: float
    least_rounds: int
    # Whether those that fall behind stop early.
    eliminates: bool = True
    # Whether a first call may be cut off, or be the only one.
    is_hasty: bool = True


@dataclass(frozen=True)
class Entry:
    code: Code
    # Its root Funcs that are in question. It stays in while one of them is among the fastest, whatever its total.
    stages: tuple[str, ...] = ()
    # It is known to run, and is never cut off.
    is_trusted: bool = False


@dataclass
class Times:
    # For one that was cut off, how long it had run.
    first_call: float = 0.0
    # From round 0 on, in seconds per call. None at all for a clear loser.
    samples: list[float] = field(default_factory=list)
    stages: list[dict[str, float]] = field(default_factory=list)


@dataclass
class Screening:
    # Only those whose turn is over: all, unless one was cut off.
    times: dict[str, Times] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)


@dataclass(frozen=True)
class ScreenJob:
    """The first entry is the anchor, and takes every round. If the job fails, the stage is the label at fault."""

    PRELOAD = WITH_NUMPY

    linker: Linker
    backend: Backend
    workload: Workload
    entries: dict[str, Entry]
    pace: Pace
    include_transfers: bool
    stopwatch: Stopwatch
    hardware: Hardware

    def reads(self) -> list[Path]:
        return [*self.workload.files, *(path for one in self.entries.values() for path in self.linker.needs(one.code))]

    def run(self) -> Screening:
        """Nothing can stop a call, so the calls are made by a thread that this process can end without."""
        race, done = _Race(self), Future[None]()

        def work() -> None:
            try:
                race.run()
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        while not (race.first_calls_made.wait(_LOOK_SECONDS) or done.done()):
            label, start, limit = race.watched
            if (seconds := time.perf_counter() - start) > limit:
                return Screening(race.result.times | {label: Times(seconds)}, dict(race.result.failures))
        done.result()
        return race.result


class _Race:
    def __init__(self, job: ScreenJob) -> None:
        self.result = Screening()
        self.first_calls_made = threading.Event()
        # The label of the first call that is running, its start, and how long it may take.
        self.watched = ("", 0.0, math.inf)
        self._job = job
        self._clock = StageClock(job.linker)
        self._calls: dict[str, Call] = {}
        self._times: dict[str, Times] = {}

    def run(self) -> None:
        gc.disable()
        job, best = self._job, math.inf
        loader = Loader(job.linker, job.backend)
        if job.stopwatch.events:
            loader.use_events(job.hardware, cold=job.stopwatch.cold)
        for label, entry in job.entries.items():
            enter_stage(label)
            try:
                best = min(best, self._start(label, entry, loader, best))
            except JobError as error:
                if error.kind is not FailureKind.MISFIT or not self._calls:
                    raise
                self.result.failures[label] = Failure(error.kind, str(error))
            finally:
                self.watched = ("", 0.0, math.inf)
        self.first_calls_made.set()
        self._sample(1 if job.stopwatch.cold else math.ceil(MIN_SAMPLE_SECONDS / best))
        self.result.times |= self._times

    def _start(self, label: str, entry: Entry, loader: Loader, best: float) -> float:
        """Gives the seconds of a warm call, roughly."""
        job, is_on_cpu = self._job, self._job.backend is Backend.CPU
        call = loader.call(entry.code, job.workload, transfers=job.include_transfers)
        is_hasty = job.pace.is_hasty and not entry.is_trusted
        if is_hasty:
            spare = _SPARE_SECONDS if is_on_cpu else _SPARE_SECONDS_ON_A_GPU
            self.watched = (label, time.perf_counter(), _CUT_OFF * best + spare)
        seconds = self._clock.time(call, 1)[0].wall
        if seconds < _LONG_SECONDS or not is_on_cpu or not self._calls:
            seconds = self._clock.time(call, 1)[0].wall
        if is_hasty and seconds > max(_LONG_SECONDS, _CLEAR_LOSER * best) and not entry.stages:
            self.result.times[label] = Times(seconds)
        else:
            self._calls[label], self._times[label] = call, Times(seconds)
        return seconds

    def _sample(self, batch: int) -> None:
        pace, rng, throttle = self._job.pace, random.Random(0), ThrottleGuard(self._job.hardware.card)
        running, rounds, spent = list(self._calls), 0, 0.0
        while rounds < pace.least_rounds or (
            running[1:] and rounds < _MOST_ROUNDS and spent < pace.seconds_each * len(self._calls)
        ):
            taken = {}
            for label in rng.sample(running, len(running)):
                enter_stage(label)
                taken[label] = self._clock.time(self._calls[label], batch)
            if not throttle.keeps_round():
                continue
            for label, (sample, stages) in taken.items():
                self._times[label].samples.append(sample.seconds)
                self._times[label].stages.append(stages)
                spent += sample.wall * batch
            rounds += 1
            if pace.eliminates and rounds in _MARGINS:
                running = still_in(
                    {label: self._times[label] for label in running}, self._job.entries, _MARGINS[rounds]
                )
            if pace.eliminates and not running[1:]:
                break


def still_in(times: Mapping[str, Times], entries: Mapping[str, Entry], margin: float) -> list[str]:
    """By each one's best sample, since noise only ever adds time."""

    def least(one: Times, stage: str) -> float:
        found = (seconds for each in one.stages for name, seconds in each.items() if stage in (name, stem(name)))
        return min(found, default=math.inf)

    def leads_in(label: str, stage: str) -> bool:
        return least(times[label], stage) < margin * min(least(one, stage) for one in times.values())

    anchor, *others = times
    best = min(min(one.samples) for one in times.values())
    return [
        anchor,
        *(
            label
            for label in others
            if min(times[label].samples) < margin * best or any(leads_in(label, one) for one in entries[label].stages)
        ),
    ]
