"""What one process's samples say of a ratio of times."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Samples = Sequence[float]


@dataclass(frozen=True)
class LogRatio:
    """One process's estimate of a log ratio."""

    value: float
    standard_error: float


def paired_log_ratio(times: Samples, others: Samples) -> LogRatio:
    """From the rounds that both were in. Whatever slowed a whole round divides out."""
    logs = sorted(math.log(a / b) for a, b in zip(times, others, strict=False))
    # The median's rank is uncertain by sqrt(n) / 2, whatever the distribution.
    middle, reach = (len(logs) - 1) / 2, math.sqrt(len(logs)) / 2
    within = min(reach, middle)
    spread = _at(logs, middle + within) - _at(logs, middle - within)
    return LogRatio(statistics.median(logs), spread * reach / max(1, 2 * within))


def _at(values: Sequence[float], rank: float) -> float:
    """Between two ranks too. Rounding outwards would let one freak among five samples set the error."""
    below = math.floor(rank)
    return values[below] + (rank - below) * (values[math.ceil(rank)] - values[below])


def unpaired_log_ratio(times: Samples, stored_seconds: float) -> LogRatio:
    return paired_log_ratio(times, [stored_seconds] * len(times))


def median_of(processes: Sequence[Samples]) -> float:
    return statistics.median(sample for samples in processes for sample in samples)
