"""Ranks correct candidates by racing them. These timings choose; they are never used to judge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.measure.screen import Entry, MeasureOptions
from pytest_halide_tune.search.screening import ScreenResult, screen
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

# By their verified calls: one that is this many times the best, and these seconds more, is not raced.
_OUT_OF_REACH = (3, 0.05)
# As a log ratio. Swapping the baseline's recipe for its equal would only make the gate race unlike code.
_INCUMBENT_ADVANTAGE = 0.03
# A tie with manual is no reason to leave it.
_MANUAL_ADVANTAGE = 0.015


@dataclass(frozen=True)
class Ranking:
    # Fastest first, each with the log of its time over the first's.
    ranked: tuple[tuple[Verified, float], ...]
    # Those that failed in the race.
    failed_candidates: tuple[FailedCandidate, ...]
    # Of the first.
    seconds: float


def rank(
    prepared: PreparedVariant,
    verified: Sequence[Verified],
    incumbents: Sequence[Recipe],
    transfers: bool,
    options: MeasureOptions,
) -> Ranking:
    """The likeliest winner should come first, since it takes every round."""
    if not verified:
        return Ranking((), (), 0.0)
    least, (ratio, spare) = min(other.verification.seconds for other in verified), _OUT_OF_REACH
    anchor, *_ = racing = [other for other in verified if other.verification.seconds < ratio * least + spare]
    seconds = anchor.verification.seconds
    times: dict[Code, ScreenResult | Failure] = {
        verified.candidate.code: ScreenResult(0, seconds) for verified in racing
    }
    if len(times) > 1:
        times = screen(
            prepared, [Entry(verified.candidate.code, is_trusted=True) for verified in racing], transfers, options
        )
    if isinstance(first := times[anchor.candidate.code], Failure):
        rest = rank(prepared, [other for other in verified if other is not anchor], incumbents, transfers, options)
        return Ranking(
            rest.ranked, (FailedCandidate(anchor.candidate.recipe, first), *rest.failed_candidates), rest.seconds
        )
    scored, failed_candidates = [], []
    for candidate in verified:
        found = times.get(candidate.candidate.code) or ScreenResult(
            math.log(candidate.verification.seconds / seconds), seconds
        )
        if isinstance(found, Failure):
            failed_candidates.append(FailedCandidate(candidate.candidate.recipe, found))
        else:
            scored.append((candidate, found.log_ratio))

    def handicapped(pair: tuple[Verified, float]) -> float:
        recipe = pair[0].candidate.recipe
        return pair[1] - max(_INCUMBENT_ADVANTAGE * (recipe in incumbents), _MANUAL_ADVANTAGE * (recipe == MANUAL))

    scored.sort(key=handicapped)
    best = scored[0][1]
    return Ranking(
        tuple((verified, score - best) for verified, score in scored),
        tuple(failed_candidates),
        first.anchor_seconds * math.exp(best),
    )
