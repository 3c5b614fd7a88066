"""Ratios of times, with intervals. docs/gate.md explains the method.

The unit of evidence is a process, not a sample: where a process's memory happens to lie moves all its samples
together, so a million samples from one process say no more than a hundred do.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from pytest_halide_tune.common.units import decimals
from pytest_halide_tune.measure.log_ratios import LogRatio

CONFIDENCE = 0.95
MIN_PROCESSES = 3
_TRIMMED_SHARE = 0.2


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float


def combine(readings: Sequence[LogRatio], confidence: float = CONFIDENCE) -> Ratio:
    """A trimmed mean with Yuen's interval, so that one freak process neither decides nor blurs the answer."""
    count = len(readings)
    cut = int(_TRIMMED_SHARE * count)
    values = sorted(reading.value for reading in readings)
    kept = values[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    between = math.sqrt(statistics.variance(winsorised) * (count - 1) / (len(kept) * (len(kept) - 1)))
    # A few processes can agree by luck more closely than their own samples allow. This error rests on all the
    # samples, so it needs no allowance for being estimated from a few.
    within = statistics.median(reading.standard_error for reading in readings) / math.sqrt(count)
    normal = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    reach = max(student_t(len(kept) - 1, confidence) * between, normal * within)
    centre = statistics.fmean(kept)
    reach = min(reach, 100.0)  # Keeps the ends finite, for JSON.
    return Ratio(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


@cache
def student_t(freedom: int, confidence: float) -> float:
    """Half the width of a two-sided interval, in standard errors.

    For whole degrees of freedom the probability is a finite series in the angle atan(t / sqrt(freedom)), which is
    solved by bisection. That spares every user scipy.
    """

    def probability(angle: float) -> float:
        odd = freedom % 2
        series, term = 0.0, math.cos(angle) ** odd
        for power in range(odd, freedom - 1, 2):
            series += term
            term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
        return 2 / math.pi * (angle + math.sin(angle) * series) if odd else math.sin(angle) * series

    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if probability(middle) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def interval(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    digits = 3 if abs(ratio.value - 1) < 0.1 else decimals(ratio.value)
    high = f"{ratio.high:.{digits}f}" if ratio.high < 1000 * ratio.value else "inf"
    return f"{ratio.value:.{digits}f}x [{ratio.low:.{digits}f}, {high}]"
