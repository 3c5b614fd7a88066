"""What a candidate costs besides its time: peak memory, code size and the time to compile it."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.gate.baselines import Costs
from pytest_halide_tune.gate.earlier import EarlierCode
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import STORED_SAMPLES_THRESHOLD, Test, Verdict, decide, limit_for, verdict_of
from pytest_halide_tune.measure.log_ratios import LogRatio
from pytest_halide_tune.verify.prepared_variant import PreparedVariant

# With no threshold, a cost is shown once it has moved by both of a pair: (ratio, bytes or seconds).
_NOTABLE_MEMORY = (1.05, 4096)
_NOTABLE_SIZE = (1.1, 4096)
# Wider, since compiling is timed only once.
_NOTABLE_COMPILING = (1.5, 0.5)


class Cost(Enum):
    MEMORY = "peak memory"
    SIZE = "code size"
    COMPILING = "compile time"


@dataclass(frozen=True)
class CostChange:
    """A cost that has moved, or that is gated."""

    cost: Cost
    now: float | None
    earlier: float | None
    # Both None unless it is gated.
    threshold: float | None = None
    verdict: Verdict | None = None
    # From a race of the two compilations.
    ratio: Ratio | None = None


def measure(prepared: PreparedVariant, candidate: Candidate) -> Costs:
    context, build = prepared.context, prepared.builder.build(candidate.recipe)
    return Costs(
        context.measurer.peak_bytes(candidate.code, prepared.raced.workload),
        context.store.objects.path(candidate.code.pipeline).stat().st_size,
        None if isinstance(build, Failure) else float(f"{build.compile_seconds:.3g}"),
        prepared.builder.key(candidate.recipe),
    )


def of_earlier(prepared: PreparedVariant, earlier: EarlierCode) -> Costs | None:
    """What can be measured on today's workload is measured again."""
    if earlier.candidate is None or earlier.obstacle:
        return None
    workload = earlier.workload or prepared.raced.workload
    if source := earlier.source:
        return measure(replace(source, raced=replace(source.raced, workload=workload)), earlier.candidate)
    stored = earlier.record.costs if earlier.record else None
    code = earlier.candidate.code
    return Costs(
        prepared.context.measurer.peak_bytes(code, workload),
        prepared.context.store.objects.path(code.pipeline).stat().st_size,
        stored.compile_seconds if stored else None,
        stored.pipeline if stored else "",
    )


def compare(
    today: Costs, earlier: Costs | None, gate: GateSettings, race: Callable[[float], CostChange | None]
) -> tuple[CostChange, ...]:
    """`race` takes the threshold on compile time. It gives None if the earlier sources are not to be had."""
    earlier = earlier or Costs(None, None, None)
    changes = [
        _exact(Cost.MEMORY, today.peak_bytes, earlier.peak_bytes, gate.memory_threshold, _NOTABLE_MEMORY),
        _exact(Cost.SIZE, today.code_bytes, earlier.code_bytes, gate.size_threshold, _NOTABLE_SIZE),
    ]
    seconds = today.compile_seconds, earlier.compile_seconds
    if (threshold := gate.compile_threshold) is None:
        is_same = (today.pipeline, today.code_bytes) == (earlier.pipeline, earlier.code_bytes)
        changes.append(None if is_same else _exact(Cost.COMPILING, *seconds, None, _NOTABLE_COMPILING))
    else:
        wider = max(threshold, STORED_SAMPLES_THRESHOLD)
        changes.append(race(threshold) or _exact(Cost.COMPILING, *seconds, wider, _NOTABLE_COMPILING))
    return tuple(filter(None, changes))


def _exact(
    cost: Cost, now: float | None, earlier: float | None, threshold: float | None, notable: tuple[float, float]
) -> CostChange | None:
    if now is None or earlier is None:
        return None if threshold is None else CostChange(cost, now, earlier, threshold, Verdict.INCOMPARABLE)
    ratio = now / earlier if earlier else math.inf if now else 1.0
    if threshold is not None:
        limit = limit_for(threshold)
        verdict = Verdict.UNCHANGED if ratio == limit else verdict_of(Ratio(ratio, ratio, ratio), limit)
        return CostChange(cost, now, earlier, threshold, verdict)
    has_moved = not 1 / notable[0] < ratio < notable[0] and abs(now - earlier) >= notable[1]
    return CostChange(cost, now, earlier) if has_moved else None


def race_compiling(
    sides: tuple[tuple[PreparedVariant, Candidate], tuple[PreparedVariant, Candidate]],
    threshold: float,
    gate: GateSettings,
) -> CostChange | None:
    """Today's and the earlier, in turns and each in a fresh process, until the gate's own test has its answer."""
    context, test = sides[0][0].context, Test(limit_for(threshold), gate.questions_in_run)
    seconds: tuple[list[float], list[float]] = ([], [])
    readings, verdict, start = list[LogRatio](), None, context.executor.clock()
    while verdict is None:
        context.say(f"racing the compilations, round {len(readings) + 1}")
        for side in (1, 0) if len(readings) % 2 else (0, 1):
            prepared, candidate = sides[side]
            taken = prepared.builder.compile_seconds(candidate.recipe)
            if isinstance(taken, Failure):
                return None
            seconds[side].append(taken)
        readings.append(LogRatio(math.log(seconds[0][-1] / seconds[1][-1]), 0.0))
        verdict = decide(readings, test, out_of_time=context.executor.clock() - start > gate.race_seconds)
    now, earlier = map(statistics.median_high, seconds)
    return CostChange(Cost.COMPILING, now, earlier, threshold, verdict, combine(readings))
