"""Ranks correct candidates by racing them. These timings choose; they are never used to judge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.run.screen import Entry, Pace
from pytest_halide_tune.search.screening import Screened, screen
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.subject import Subject, Verified

# By their verified calls: one that is this many times the best, and these seconds more, is not raced.
_OUT_OF_REACH = (3, 0.05)
# As log ratios. Swapping the baseline's recipe for its equal would only make the gate race unlike code, and a tie
# with manual is no reason to leave it.
_INCUMBENT_ADVANTAGE, _MANUAL_ADVANTAGE = 0.03, 0.015


@dataclass(frozen=True)
class Ranking:
    # Fastest first, each with the log of its time over the first's.
    ranked: tuple[tuple[Verified, float], ...]
    # Those that failed in the race.
    setbacks: tuple[Setback, ...]
    # Of the first.
    seconds: float


def rank(
    subject: Subject, verified: Sequence[Verified], incumbents: Sequence[Recipe], transfers: bool, pace: Pace
) -> Ranking:
    """The likeliest winner should come first, since it takes every round."""
    if not verified:
        return Ranking((), (), 0.0)
    least, (ratio, spare) = min(one.verification.seconds for one in verified), _OUT_OF_REACH
    anchor, *_ = racing = [one for one in verified if one.verification.seconds < ratio * least + spare]
    seconds = anchor.verification.seconds
    times: dict[Code, Screened | Failure] = {one.candidate.code: Screened(0, seconds) for one in racing}
    if len(times) > 1:
        times = screen(subject, [Entry(one.candidate.code, is_trusted=True) for one in racing], transfers, pace)
    if isinstance(first := times[anchor.candidate.code], Failure):
        rest = rank(subject, [one for one in verified if one is not anchor], incumbents, transfers, pace)
        return Ranking(rest.ranked, (Setback(anchor.candidate.recipe, first), *rest.setbacks), rest.seconds)
    scored, setbacks = [], []
    for one in verified:
        found = times.get(one.candidate.code) or Screened(math.log(one.verification.seconds / seconds), seconds)
        if isinstance(found, Failure):
            setbacks.append(Setback(one.candidate.recipe, found))
        else:
            scored.append((one, found.log_ratio))

    def handicapped(pair: tuple[Verified, float]) -> float:
        recipe = pair[0].candidate.recipe
        return pair[1] - max(_INCUMBENT_ADVANTAGE * (recipe in incumbents), _MANUAL_ADVANTAGE * (recipe == MANUAL))

    scored.sort(key=handicapped)
    best = scored[0][1]
    return Ranking(
        tuple((one, score - best) for one, score in scored), tuple(setbacks), first.anchor_seconds * math.exp(best)
    )
