"""Ranks correct candidates by racing them. These timings choose; they are never used to judge."""

import statistics
from collections.abc import Sequence

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.run.race import Group, Heat
from pytest_halide_tune.run.readings import paired_reading
from pytest_halide_tune.verify.subject import Subject, Verified, hopeless

_SCREENING_SECONDS = 0.06
_PLAYOFF_SECONDS = 0.12
_PLAYOFF_PROCESSES = 2
_PLAYOFF_SIZE = 4
_PLAYOFF_REACH = 1.3
# As a log ratio. Swapping the baseline's recipe for its equal would only make the gate race unlike code.
_INCUMBENT_ADVANTAGE = 0.03


def rank(
    subject: Subject, verified: Sequence[Verified], incumbents: Sequence[Recipe], include_transfers: bool
) -> tuple[list[Verified], list[Setback]]:
    """The fastest first, and those that failed in a race. Of recipes that give the same code, the first races."""
    distinct = {one.candidate.code: one for one in reversed(verified)}
    racing = {str(index): one for index, one in enumerate(reversed(distinct.values())) if not hopeless(one, verified)}
    too_slow = [one for one in distinct.values() if hopeless(one, verified)]
    setbacks = []
    while isinstance(order := _order(subject, racing, incumbents, include_transfers), Failure):
        if order.stage not in racing:
            raise TuneError(f"The race could not be run: {order}")
        setbacks.append(Setback(racing.pop(order.stage).candidate.recipe, Failure(order.kind, order.message)))
    leaders = [racing[label] for label in order] + sorted(too_slow, key=lambda one: one.verification.seconds)
    return [one for leader in leaders for one in verified if one.candidate.code == leader.candidate.code], setbacks


def _order(
    subject: Subject, racing: dict[str, Verified], held: Sequence[Recipe], include_transfers: bool
) -> list[str] | Failure:
    def heat(groups: list[Group]) -> Heat | Failure:
        return subject.context.runner.heat(groups, subject.raced.workload, include_transfers)

    if len(racing) < 2:
        return list(racing)
    screening = heat([Group({label: one.candidate.code}, _SCREENING_SECONDS) for label, one in racing.items()])
    if isinstance(screening, Failure):
        return screening
    medians = {label: statistics.median(timing.samples) for label, timing in screening.timings.items()}
    order = sorted(racing, key=medians.__getitem__)
    incumbents = [label for label in order if racing[label].candidate.recipe in held]
    close = [
        label
        for label in dict.fromkeys([*order[:_PLAYOFF_SIZE], *incumbents])
        if medians[label] < _PLAYOFF_REACH * medians[order[0]]
    ]
    scores = {label: -_INCUMBENT_ADVANTAGE if label in incumbents else 0.0 for label in close}
    for _ in range(_PLAYOFF_PROCESSES if len(close) > 1 else 0):
        playoff = heat([Group({label: racing[label].candidate.code for label in close}, _PLAYOFF_SECONDS * len(close))])
        if isinstance(playoff, Failure):
            return playoff
        for label in close:
            reading = paired_reading(playoff.timings[label].samples, playoff.timings[order[0]].samples)
            scores[label] += reading.value / _PLAYOFF_PROCESSES
    return sorted(close, key=scores.__getitem__) + [label for label in order if label not in close]
