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
from pytest_halide_tune.gate.statistics import MIN_PROCESSES
from pytest_halide_tune.gate.verdict import Test, Verdict, decide
from pytest_halide_tune.run.device_pool import DeviceLostError
from pytest_halide_tune.run.race import Group, Heat, Transfers
from pytest_halide_tune.run.readings import Reading, paired_reading, unpaired_reading
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.verify.context import RunContext

# Seconds in each process: for a group whose verdict is open, and for one that is only reported.
_ASKED_SECONDS = (0.3, 2.0)
_ASKED_ROUNDS = 10
_REPORTED_SECONDS = 0.06
_CONTENDER_SECONDS = 0.02


@dataclass(frozen=True)
class Entrant:
    row: Row
    rough_seconds: float


@dataclass(frozen=True)
class Question:
    """Is the candidate with this label slower than another, or than a stored time, by more than a limit?"""

    label: str
    against: str | float
    test: Test


@dataclass(frozen=True)
class Results:
    heats: tuple[Heat, ...]
    verdicts: dict[Question, Verdict]

    def timed(self, row: Row) -> Row:
        return replace(row, timings=tuple(heat.timings[row.label] for heat in self.heats if row.label in heat.timings))

    def readings(self, label: str, against: str | float) -> list[Reading]:
        timings = [heat.timings for heat in self.heats if label in heat.timings]
        if isinstance(against, str):
            return [paired_reading(one[label].samples, one[against].samples) for one in timings if against in one]
        return [unpaired_reading(one[label].samples, against) for one in timings]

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


def race(
    context: RunContext,
    workload: Workload,
    groups: Sequence[Sequence[Entrant]],
    questions: Sequence[Question],
    gate: GateSettings,
) -> Results | Failure:
    """All on one device. A failure's stage is the label of the candidate at fault."""
    while True:
        with suppress(DeviceLostError):
            return _race_on(context.runner.pool.pick(), context, workload, groups, questions, gate)


def _race_on(
    hardware: Hardware,
    context: RunContext,
    workload: Workload,
    groups: Sequence[Sequence[Entrant]],
    questions: Sequence[Question],
    gate: GateSettings,
) -> Results | Failure:
    results = Results((), {})
    start = context.executor.clock()
    while (open_questions := [one for one in questions if one not in results.verdicts]) or len(
        results.heats
    ) < MIN_PROCESSES:
        context.say(f"racing, process {len(results.heats) + 1}")
        asked = {label for question in open_questions for label in (question.label, question.against)}
        lineup = [
            _group(entrants, is_asked)
            for entrants in groups
            if (is_asked := any(one.row.label in asked for one in entrants)) or len(results.heats) < MIN_PROCESSES
        ]
        heat = context.runner.heat(lineup, workload, gate.include_transfers, hardware)
        if isinstance(heat, Failure):
            return heat
        results = Results((*results.heats, heat), results.verdicts)
        out_of_time = context.executor.clock() - start > gate.race_seconds
        for question in open_questions:
            if verdict := decide(
                results.readings(question.label, question.against), question.test, out_of_time=out_of_time
            ):
                results.verdicts[question] = verdict
    return results


def _group(entrants: Sequence[Entrant], is_asked: bool) -> Group:
    reported = _CONTENDER_SECONDS if entrants[0].row.role is Role.CONTENDER else _REPORTED_SECONDS
    least, most = _ASKED_SECONDS
    for_enough_rounds = _ASKED_ROUNDS * sum(entrant.rough_seconds for entrant in entrants)
    seconds = min(max(least, for_enough_rounds), most) if is_asked else reported
    return Group({entrant.row.label: entrant.row.candidate.code for entrant in entrants}, seconds)
