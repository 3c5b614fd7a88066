"""Who is worth timing further in a screening, given the samples so far. Pure functions."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_halide_tune.ir.model import stem
from pytest_halide_tune.measure.log_ratios import LogRatio

# As a log ratio: the least noise that is believed of two samples.
_LEAST_NOISE = 0.01
# What is assumed before there are enough samples to tell.
_USUAL_NOISE = 0.12
# A standard error that is small enough for any choice.
_PRECISE = 0.006
# In a quick screening: by the number of rounds taken, how many candidates may be left beside the anchor.
_MOST_LEFT = {2: 6, 3: 4, 5: 3, 9: 2}
_ROUNDS_FOR_A_CLEAR_WIN = 4


@dataclass
class Times:
    # For one that was cut off, how long it had run.
    first_call: float = 0.0
    # From round 0 on, in seconds per call. None at all for a clear loser.
    samples: list[float] = field(default_factory=list)
    stages: list[dict[str, float]] = field(default_factory=list)


def noise_of(times: Iterable[Times]) -> float:
    """The standard deviation of the log ratio of two samples. It is the machine's, so all the candidates tell of it."""
    steps = [abs(math.log(a / b)) for candidate in times for a, b in itertools.pairwise(candidate.samples)]
    return max(_LEAST_NOISE, 1.6 * statistics.median(steps)) if len(steps) >= 4 else _USUAL_NOISE


def trimmed_log_ratio(times: Sequence[float], others: Sequence[float], noise: float) -> LogRatio:
    """A trimmed mean, which makes more of a few samples than their median does."""
    logs = sorted(math.log(a / b) for a, b in zip(times, others, strict=False))
    cut = (len(logs) + 1) // 4
    return LogRatio(statistics.fmean(logs[cut : len(logs) - cut]), 1.15 * noise / math.sqrt(len(logs)))


class Elimination:
    """`running` has each label that took the last round, with its parts in question. The first is the anchor."""

    def __init__(self, times: Mapping[str, Times], running: Mapping[str, Sequence[Sequence[str]]]) -> None:
        self._anchor, *others = running
        anchor, noise = times[self._anchor], noise_of(times.values())
        self._rounds = len(anchor.samples)
        self._totals = {label: trimmed_log_ratio(times[label].samples, anchor.samples, noise) for label in others}
        self._parts = {
            label: [ratio for part in running[label] if (ratio := _of_part(part, times[label], anchor, noise))]
            for label in others
        }

    def still_in(self, reach: float, *, is_quick: bool) -> list[str]:
        best = min([0, *(reading.value + reading.standard_error for reading in self._totals.values())])
        # In a quick screening anything that beats the anchor is wanted, since its change may add to the best one's.
        limit = reach + (0 if is_quick else best)
        hopes = {
            label: min(
                reading.value - (1.5 if self._rounds < 3 else 1.2) * reading.standard_error
                for reading in (total, *self._parts[label])
            )
            for label, total in self._totals.items()
        }
        left = sorted((label for label, hope in hopes.items() if hope < limit), key=hopes.__getitem__)
        most = min((count for start, count in _MOST_LEFT.items() if is_quick and self._rounds >= start), default=None)
        return [self._anchor, *left[:most]]

    def is_settled(self, running: Sequence[str], reach: float) -> bool:
        readings = [self._totals[label] for label in running[1:]]
        if len(readings) == 1 and math.isfinite(reach) and self._rounds >= _ROUNDS_FOR_A_CLEAR_WIN:
            return (
                readings[0].value + 4 * readings[0].standard_error < -abs(reach)
                or readings[0].standard_error < _PRECISE
            )
        return all(reading.standard_error < _PRECISE for reading in readings)


def _of_part(part: Sequence[str], own: Times, anchor: Times, noise: float) -> LogRatio | None:
    """As if the rest of the pipeline were the anchor's."""
    ours, theirs = (
        [
            sum(seconds for name, seconds in stages.items() if name in part or stem(name) in part)
            for stages in candidate.stages
        ]
        for candidate in (own, anchor)
    )
    if not all((*ours, *theirs)):
        return None
    found, share = trimmed_log_ratio(ours, theirs, noise), statistics.median(theirs) / statistics.median(anchor.samples)
    return LogRatio(share * found.value, share * found.standard_error)
