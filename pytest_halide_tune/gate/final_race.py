"""The final race: fresh processes, one after another, until each question has its answer."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.devices.device import Hardware
from pytest_halide_tune.devices.sensor_readings import SensorReadings
from pytest_halide_tune.gate.decision import Role, Row
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import MIN_PROCESSES, combine
from pytest_halide_tune.gate.verdict import Test, Verdict, decide
from pytest_halide_tune.measure.log_ratios import LogRatio, paired_log_ratio
from pytest_halide_tune.measure.race import MIN_ROUNDS, Group, ProcessSamples, RaceJob, ReportingJob, Timing, Transfers
from pytest_halide_tune.runtime.device_pool import DeviceLostError
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.determinism import RepeatWatch
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.workload.workload import Workload

# Seconds in each process: for a group whose verdict is open, and for one that is only reported.
_ASKED_SECONDS = (0.3, 2.0)
_ASKED_ROUNDS = 10
_REPORTED_SECONDS = 0.03
_CONTENDER_SECONDS = 0.01
# The speedup is measured until its interval is within the first ratio of it, or for a large one within the second.
_SPEEDUP_PRECISION = (1.05, 1.15)
# Between those, the interval may reach this share of the way to 1, as log ratios.
_SHARE_OF_THE_GAIN = 0.2
_SPEEDUP_PROCESSES = 24
_SPEEDUP_SECONDS = (0.15, 2.5)
# Manual and tuned take at least this many rounds in each process.
_SPEEDUP_ROUNDS = 5
# That holds for calls up to this long, which leaves room for a rough time that was taken on a busy machine.
_SPEEDUP_CALL_SECONDS = 1.0


@dataclass(frozen=True)
class Entrant:
    row: Row
    rough_seconds: float
    # Set for one whose outputs are to be watched.
    verification: Verification | None = None
    # Set for one that can't be called with the race's.
    workload: Workload | None = None


@dataclass(frozen=True)
class Question:
    """Is the candidate with this label slower than another, by more than a limit?"""

    label: str
    against: str
    test: Test


@dataclass(frozen=True)
class Results:
    processes: tuple[ProcessSamples, ...]
    verdicts: dict[Question, Verdict]

    def timed(self, row: Row, beside: Row | None = None) -> Row:
        """Only from the processes that also timed `beside`: a call can take twice as long in other company."""
        return replace(row, timings=tuple(own for own, _ in self._together(row.label, (beside or row).label)))

    def readings(self, label: str, against: str) -> list[LogRatio]:
        return [paired_log_ratio(own.samples, other.samples) for own, other in self._together(label, against)]

    def _together(self, label: str, other: str) -> list[tuple[Timing, Timing]]:
        """From each process that timed both."""
        each = (process.timings for process in self.processes)
        return [(timings[label], timings[other]) for timings in each if label in timings and other in timings]

    @property
    def sensor_readings(self) -> SensorReadings | None:
        """The last one, with what happened in any."""
        all_readings = [process.sensor_readings for process in self.processes if process.sensor_readings]
        if not all_readings:
            return None
        reasons = [reading.throttle_reasons for reading in all_readings if reading.throttle_reasons is not None]
        others = [reading.other_processes for reading in all_readings if reading.other_processes is not None]
        return replace(
            all_readings[-1],
            throttle_reasons=tuple(sorted({reason for some in reasons for reason in some})) if reasons else None,
            other_processes=max(others, default=None),
            rounds_dropped=sum(reading.rounds_dropped for reading in all_readings),
            rounds_slowed=sum(reading.rounds_slowed for reading in all_readings),
        )

    @property
    def transfers(self) -> Transfers | None:
        measured = [process.transfers for process in self.processes if process.transfers]
        if not measured:
            return None
        return Transfers(
            statistics.median(transfers.to_device for transfers in measured),
            statistics.median(transfers.to_host for transfers in measured),
        )


@dataclass(frozen=True)
class Race:
    context: RunContext
    workload: Workload
    groups: Sequence[Sequence[Entrant]]
    questions: Sequence[Question]
    gate: GateSettings
    # The speedup's readings from earlier races of the same code. None if the speedup is not wanted.
    speedups: Sequence[LogRatio] | None = None
    # The labels whose times the speedup divides.
    pair: tuple[str, str] = (Role.MANUAL.value, Role.TUNED.value)

    def run(self) -> Results | Failure:
        """All on one device. A failure's stage is the label of the candidate at fault."""
        while True:
            with suppress(DeviceLostError):
                return self._run_on(self.context.runner.pool.pick())

    @property
    def _entrants(self) -> list[Entrant]:
        return [entrant for group in self.groups for entrant in group]

    def _run_on(self, hardware: Hardware) -> Results | Failure:
        context, results, out_of_time = self.context, Results((), {}), False
        start = context.executor.clock()
        watched = {entrant.row.label: entrant.verification for entrant in self._entrants if entrant.verification}
        watch = RepeatWatch(self.workload, watched)
        kind = RaceJob if self.questions or self._wants_the_speedup([]) else ReportingJob
        while candidates := self._next_groups(results, out_of_time):
            context.say(f"racing in fresh processes until the result is clear: {len(results.processes)} so far")
            process_samples = context.measurer.race(
                candidates, self.workload, self.gate.include_transfers, hardware, watch, kind
            )
            if isinstance(process_samples, Failure):
                return process_samples
            results = Results((*results.processes, process_samples), results.verdicts)
            out_of_time = (seconds := context.executor.clock() - start) > self.gate.race_seconds
            for question in (question for question in self.questions if question not in results.verdicts):
                readings = results.readings(question.label, question.against)
                is_spared = seconds <= self.gate.suspect_seconds and _is_suspect(readings, question.test)
                if verdict := decide(readings, question.test, out_of_time=out_of_time and not is_spared):
                    results.verdicts[question] = verdict
        return results

    def _next_groups(self, results: Results, out_of_time: bool) -> list[Group]:
        """For the next process. Empty when there is nothing more to learn."""
        asked = {
            label
            for question in self.questions
            if question not in results.verdicts
            for label in (question.label, question.against)
        }
        is_early = len(results.processes) < MIN_PROCESSES
        if is_early or asked:
            return [
                self._group(entrants, is_asked)
                for entrants in self.groups
                if (is_asked := any(entrant.row.label in asked for entrant in entrants)) or is_early
            ]
        if out_of_time or not self._wants_the_speedup(results.readings(*self.pair)):
            return []
        rows = [results.timed(entrant.row) for entrant in self._entrants if entrant.row.label in self.pair]
        least, most = _SPEEDUP_SECONDS
        seconds = min(max(least, _ASKED_ROUNDS * sum(row.seconds for row in rows)), most)
        return [Group({row.label: row.candidate.code for row in rows}, seconds)]

    def _wants_the_speedup(self, readings: Sequence[LogRatio]) -> bool:
        if self.speedups is None or len(readings) + len(self.speedups) >= _SPEEDUP_PROCESSES:
            return False
        return not is_precise(speedup_readings(self.speedups, readings))

    def _group(self, entrants: Sequence[Entrant], is_asked: bool) -> Group:
        reported = _CONTENDER_SECONDS if entrants[0].row.role is Role.CONTENDER else _REPORTED_SECONDS
        least, most = _ASKED_SECONDS
        for_enough_rounds = _ASKED_ROUNDS * sum(entrant.rough_seconds for entrant in entrants)
        seconds = min(max(least, for_enough_rounds), most) if is_asked else reported
        is_headline = entrants[0].row.label in self.pair and entrants[0].rough_seconds < _SPEEDUP_CALL_SECONDS
        codes = {entrant.row.label: entrant.row.candidate.code for entrant in entrants}
        workloads = {entrant.row.label: entrant.workload for entrant in entrants if entrant.workload}
        return Group(codes, seconds, _SPEEDUP_ROUNDS if is_headline else MIN_ROUNDS, workloads)


def _is_suspect(readings: Sequence[LogRatio], test: Test) -> bool:
    return len(readings) >= MIN_PROCESSES and combine(readings).value > test.limit


def is_precise(readings: Sequence[LogRatio]) -> bool:
    if len(readings) < MIN_PROCESSES:
        return False
    ratio, (tightest, loosest) = combine(readings), _SPEEDUP_PRECISION
    return ratio.high / ratio.value <= min(max(tightest, float(ratio.value**_SHARE_OF_THE_GAIN)), loosest)


def speedup_readings(earlier: Sequence[LogRatio], todays: Sequence[LogRatio]) -> Sequence[LogRatio]:
    """The latest that give a precise speedup, or else all. They are of the same code."""
    return next(filter(is_precise, (todays, [*earlier, *todays], earlier)), [*earlier, *todays])
