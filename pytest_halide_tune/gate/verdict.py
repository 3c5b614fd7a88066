"""When the readings are enough, and what they say."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from pytest_halide_tune.gate.statistics import CONFIDENCE, MIN_PROCESSES, Ratio, combine
from pytest_halide_tune.measure.log_ratios import LogRatio

DEFAULT_THRESHOLD = 3.0
# Between two sittings on a shared machine, identical code often differs by more than 10%.
STORED_SAMPLES_THRESHOLD = 25.0
CONFIRMING_PROCESSES = 2
# `improved` and `unchanged` both pass, so telling them apart is worth only this many processes.
_PROCESSES_FOR_IMPROVED = 6


class Verdict(Enum):
    NEW = "new"
    UNCHANGED = "unchanged"
    IMPROVED = "improved"
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"

    def fails(self, *, strict: bool) -> bool:
        return self in (Verdict.REGRESSED, Verdict.INCOMPARABLE) or (strict and not self.is_no_slower)

    @property
    def is_no_slower(self) -> bool:
        return self in (Verdict.UNCHANGED, Verdict.IMPROVED)


@dataclass(frozen=True)
class Test:
    """Is a ratio of times above `limit`?"""

    __test__ = False  # Not for pytest to collect.

    limit: float
    # How many such questions the whole run asks. They share one chance of a false alarm.
    family: int = 1


def limit_for(threshold_percent: float) -> float:
    return 1 + threshold_percent / 100


def decide(readings: Sequence[LogRatio], test: Test, *, out_of_time: bool) -> Verdict | None:
    """None asks for one more process. A suspected regression gets its confirming processes even after time."""
    if len(readings) < MIN_PROCESSES:
        return None
    ratio = combine(readings)
    # The limit is under 1 when it asks for a speedup.
    if ratio.high < min(test.limit, 1 / test.limit):
        return Verdict.IMPROVED
    if ratio.high < test.limit:
        maybe_improved = ratio.value < 1 / test.limit and len(readings) < _PROCESSES_FOR_IMPROVED
        return None if maybe_improved and not out_of_time else Verdict.UNCHANGED
    suspected_at = _first_suspicion(readings, test.limit)
    if suspected_at is not None:
        fresh = [reading.value for reading in readings[suspected_at:]]
        if len(fresh) < CONFIRMING_PROCESSES:
            return None
        cautious = combine(readings, 1 - (1 - CONFIDENCE) / test.family)
        if statistics.median(fresh) > math.log(test.limit) and cautious.low > test.limit:
            return Verdict.REGRESSED
    if not out_of_time:
        return None
    # Noise must not let a large slowdown by.
    is_far_past = ratio.low > 1 and ratio.value - 1 > 2 * (test.limit - 1) > 0
    return Verdict.REGRESSED if is_far_past else Verdict.INCONCLUSIVE


def verdict_of(ratio: Ratio, limit: float) -> Verdict:
    """For what is known exactly, or where no more samples can be taken."""
    if ratio.high < limit:
        return Verdict.IMPROVED if ratio.high < 1 / limit else Verdict.UNCHANGED
    return Verdict.REGRESSED if ratio.low > limit else Verdict.INCONCLUSIVE


def _first_suspicion(readings: Sequence[LogRatio], limit: float) -> int | None:
    counts = range(MIN_PROCESSES, len(readings) + 1)
    return next((count for count in counts if combine(readings[:count]).low > limit), None)


def drift(steps: Sequence[tuple[float | None, str]]) -> float:
    """How many times slower the last of a chain of baselines is than the best of them.

    Each step is a baseline's raced ratio to the one before, and its object's hash if that is known. None is a break
    in the chain, such as a new workload; what came before it can't be compared. Code that comes back is as fast as it
    was, whatever the errors of the ratios between add up to. Stored times are not used: they are from other days.
    """
    level = best = 1.0
    levels: dict[str, float] = {}
    for ratio, code in steps:
        if ratio is None:
            level, best, levels = 1.0, 1.0, {}
        else:
            level *= ratio
        level = levels.setdefault(code, level) if code else level
        best = min(best, level)
    return level / best
