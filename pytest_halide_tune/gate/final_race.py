"""The final race: fresh processes, one after another, until each question has its answer."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.devices.device import Hardware
from pytest_halide_tune.devices.readout import Readout
from pytest_halide_tune.gate.decision import Role, Row
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import MIN_PROCESSES, combine
from pytest_halide_tune.gate.verdict import Test, Verdict, decide
from pytest_halide_tune.run.device_pool import DeviceLostError
from pytest_halide_tune.run.race import MIN_ROUNDS, Group, Heat, Transfers
from pytest_halide_tune.run.readings import Reading, paired_reading
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.repeats import RepeatWatch
from pytest_halide_tune.verify.verification import Verification

# Seconds in each process: for a group whose verdict is open, and for one that is only reported.
_ASKED_SECONDS = (0.3, 2.0)
_ASKED_ROUNDS = 10
_REPORTED_SECONDS = 0.06
_CONTENDER_SECONDS = 0.02
# The speedup is a headline. It is measured until its interval is within this ratio of it, in so many processes at most.
_SPEEDUP_PRECISION = 1.05
_SPEEDUP_PROCESSES = 24
_PAIR = (Role.MANUAL.value, Role.TUNED.value)
_SPEEDUP_SECONDS = (0.15, 2.5)
# In each process, for calls up to this long. It leaves room for a rough time that was taken on a busy machine.
_SPEEDUP_ROUNDS, _SPEEDUP_CALL_SECONDS = 5, 1.0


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
    heats: tuple[Heat, ...]
    verdicts: dict[Question, Verdict]

    def timed(self, row: Row) -> Row:
        return replace(row, timings=tuple(heat.timings[row.label] for heat in self.heats if row.label in heat.timings))

    def readings(self, label: str, against: str) -> list[Reading]:
        timings = [heat.timings for heat in self.heats if label in heat.timings]
        return [paired_reading(one[label].samples, one[against].samples) for one in timings if against in one]

    @property
    def readout(self) -> Readout | None:
        """The last one, with what happened in any."""
        readouts = [heat.readout for heat in self.heats if heat.readout]
        if not readouts:
            return None
        reasons = [one.throttle_reasons for one in readouts if one.throttle_reasons is not None]
        return replace(
            readouts[-1],
            throttle_reasons=tuple(sorted({reason for some in reasons for reason in some})) if reasons else None,
            other_processes=max(
                (one.other_processes for one in readouts if one.other_processes is not None), default=None
            ),
            rounds_dropped=sum(one.rounds_dropped for one in readouts),
            rounds_slowed=sum(one.rounds_slowed for one in readouts),
        )

    @property
    def transfers(self) -> Transfers | None:
        measured = [heat.transfers for heat in self.heats if heat.transfers]
        if not measured:
            return None
        return Transfers(
            statistics.median(one.to_device for one in measured), statistics.median(one.to_host for one in measured)
        )


@dataclass(frozen=True)
class Race:
    context: RunContext
    workload: Workload
    groups: Sequence[Sequence[Entrant]]
    questions: Sequence[Question]
    gate: GateSettings
    # The speedup's readings from earlier races of the same code. None if the speedup is not wanted.
    speedups: Sequence[Reading] | None = None

    def run(self) -> Results | Failure:
        """All on one device. A failure's stage is the label of the candidate at fault."""
        while True:
            with suppress(DeviceLostError):
                return self._run_on(self.context.runner.pool.pick())

    def _run_on(self, hardware: Hardware) -> Results | Failure:
        context, results, out_of_time = self.context, Results((), {}), False
        start = context.executor.clock()
        watched = {one.row.label: one.verification for group in self.groups for one in group if one.verification}
        watch = RepeatWatch(self.workload, watched)
        while lineup := self._lineup(results, out_of_time):
            context.say(f"racing, process {len(results.heats) + 1}")
            heat = context.measurer.race(lineup, self.workload, self.gate.include_transfers, hardware, watch)
            if isinstance(heat, Failure):
                return heat
            results = Results((*results.heats, heat), results.verdicts)
            out_of_time = (seconds := context.executor.clock() - start) > self.gate.race_seconds
            for question in (one for one in self.questions if one not in results.verdicts):
                readings = results.readings(question.label, question.against)
                is_spared = seconds <= self.gate.suspect_seconds and _is_suspect(readings, question.test)
                if verdict := decide(readings, question.test, out_of_time=out_of_time and not is_spared):
                    results.verdicts[question] = verdict
        return results

    def _lineup(self, results: Results, out_of_time: bool) -> list[Group]:
        """For the next process. Empty when there is nothing more to learn."""
        asked = {label for one in self.questions if one not in results.verdicts for label in (one.label, one.against)}
        is_early = len(results.heats) < MIN_PROCESSES
        if is_early or asked:
            return [
                self._group(entrants, is_asked)
                for entrants in self.groups
                if (is_asked := any(one.row.label in asked for one in entrants)) or is_early
            ]
        readings = results.readings(*_PAIR)
        if self.speedups is None or out_of_time or len(readings) + len(self.speedups) >= _SPEEDUP_PROCESSES:
            return []
        if is_precise(readings) or is_precise([*self.speedups, *readings]):
            return []
        rows = [results.timed(one.row) for group in self.groups for one in group if one.row.label in _PAIR]
        least, most = _SPEEDUP_SECONDS
        seconds = min(max(least, _ASKED_ROUNDS * sum(row.seconds for row in rows)), most)
        return [Group({row.label: row.candidate.code for row in rows}, seconds)]

    def _group(self, entrants: Sequence[Entrant], is_asked: bool) -> Group:
        reported = _CONTENDER_SECONDS if entrants[0].row.role is Role.CONTENDER else _REPORTED_SECONDS
        least, most = _ASKED_SECONDS
        for_enough_rounds = _ASKED_ROUNDS * sum(entrant.rough_seconds for entrant in entrants)
        seconds = min(max(least, for_enough_rounds), most) if is_asked else reported
        is_headline = entrants[0].row.label in _PAIR and entrants[0].rough_seconds < _SPEEDUP_CALL_SECONDS
        codes = {entrant.row.label: entrant.row.candidate.code for entrant in entrants}
        workloads = {entrant.row.label: entrant.workload for entrant in entrants if entrant.workload}
        return Group(codes, seconds, _SPEEDUP_ROUNDS if is_headline else MIN_ROUNDS, workloads)


def _is_suspect(readings: Sequence[Reading], test: Test) -> bool:
    return len(readings) >= MIN_PROCESSES and combine(readings).value > test.limit


def is_precise(readings: Sequence[Reading]) -> bool:
    return (ratio := combine(readings)).high <= _SPEEDUP_PRECISION * ratio.value
