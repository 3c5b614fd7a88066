"""Which of a variant's candidates ships."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.gate.decision import Role, Row
from pytest_halide_tune.gate.final_race import Entrant, Question, Race
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD, Test, Verdict, limit_for
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.verification import Placement
from pytest_halide_tune.workload.workload import Workload

# A gain that takes longer than this to show is too close to the threshold to matter. A likely one has the gate's time.
_RACE_SECONDS = 6.0


@dataclass(frozen=True)
class RaceResult:
    """Is the first slower than the second, by more than the gate's threshold? In the cache, by their code."""

    is_slower: bool
    # The first's time over the second's.
    ratio: Ratio


def race_pair(
    context: RunContext,
    first: Candidate,
    second: Candidate,
    workload: Callable[[Path], Workload],
    shape: str,
    transfers: bool,
) -> RaceResult:
    """The gate's own race and rule, on fresh samples. The workload is made, in a folder, only if there is a race."""
    if first.code == second.code:
        return RaceResult(False, Ratio(1, 1, 1))
    key = [first.code, second.code, shape, transfers, context.device_kind, context.device.timer_options]
    if (found := context.store.cache.get(RaceResult, key)) is None:
        rows = [Row(Role.MANUAL, first, Placement.DEVICE), Row(Role.TUNED, second, Placement.DEVICE)]
        question = Question(rows[0].label, rows[1].label, Test(limit_for(DEFAULT_THRESHOLD)))
        gate = GateSettings(include_transfers=transfers, race_seconds=_RACE_SECONDS)
        with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
            entrants = [Entrant(row, 0.0) for row in rows]
            results = Race(context, workload(Path(folder)), [entrants], [question], gate).run()
        if isinstance(results, Failure):
            raise TuneError(f"The race failed: {explain(results)}")
        ratio = combine(results.readings(question.label, question.against))
        context.store.cache.put(key, found := RaceResult(results.verdicts[question] is Verdict.REGRESSED, ratio))
    return found
