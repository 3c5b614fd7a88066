"""Verifies and times an edition through the merged library. Each check raises `TuneError`."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export.edition import Edition, Winner
from pytest_halide_tune.export.offer import seeded_case
from pytest_halide_tune.gate import algorithms
from pytest_halide_tune.run.race import Group
from pytest_halide_tune.run.workload import Workload, describe_shape
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Case, Subject

_TIMING_SECONDS = 0.1
# Merged code is the same code. This much slower, in this many processes in a row, means that something is wrong.
_SUSPECT = (1.25, 3)
_DISPATCH_SECONDS = 2e-6


def at_its_workload(context: RunContext, winner: Winner, case: Case, merged: Code) -> float:
    """Gives the seconds for a call."""
    offer, alone = winner.offer, winner.candidate.code
    # The fallback answers bounds queries, and may ask for another layout than the winner was raced on.
    workload = replace(case.workload, shape=winner.shape)
    subject = Subject(context, context.tree, offer.variant, {}, offer.tolerance, case)
    checked = subject.check(merged, replace(case, workload=workload))
    # An earlier release may have accepted it without this check.
    failure = checked if isinstance(checked, Failure) else context.verifier.unsteadiness(alone, case.workload, checked)
    if failure:
        raise TuneError(f"{offer.name} fails in the merged library: {explain(failure)}")
    return _time(context, winner, workload, merged)


def at_other_shapes(edition: Edition, merged: Code) -> list[str]:
    """Gives those that it passed."""
    if edition.sweep is None:
        return []
    shapes = list(dict.fromkeys(edition.swept))
    trials = dict(zip(map(describe_shape, shapes), edition.sweep.trials(merged, shapes), strict=True))
    for shape, trial in trials.items():
        if trial.failure:
            raise TuneError(f"{edition.sweep.offer.name} fails in the merged library at {shape}: {trial.failure}")
    return [shape for shape, trial in trials.items() if trial.passed]


def has_the_algorithm_of(edition: Edition, other: Edition) -> None:
    """Two devices are tuned in separate runs, and the generator may have changed in between."""
    offers = [(one.context, one.winners[0].offer) for one in (edition, other)]
    known = [
        offer.algorithm or (algorithms.todays(context, offer.variant) if offer.is_todays(context) else None)
        for context, offer in offers
    ]
    if all(known):
        is_one = len({one.portable for one in known if one}) == 1
    else:
        is_one = len({offer.date for _, offer in offers}) == 1 or all(
            offer.is_todays(context) for context, offer in offers
        )
    if not is_one:
        older, newer = sorted(offers, key=lambda pair: pair[1].date)
        raise TuneError(
            f"What was accepted of {older[1].name} for {older[0].device.target} is not known to be the algorithm that "
            f"was accepted for {newer[0].device.target}. Run each again with --halide-update, or export them apart."
        )


def against_another_device(edition: Edition, other: Edition) -> None:
    """A generator may define another algorithm for each."""
    winner, context = edition.winners[0], edition.context
    offer = winner.offer
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        try:
            case = seeded_case(other.context, other.fallback.candidate.code, winner.shape, Path(folder))
        except TuneError:
            return  # Its schedule there does not take this workload.
        subject = Subject(context, context.tree, offer.variant, {}, offer.tolerance, case)
        checked = subject.check(winner.candidate.code, case)
    if isinstance(checked, Failure):
        raise TuneError(
            f"What was accepted of {offer.name} for {context.device.target} does not give the outputs of that for "
            f"{other.context.device.target}. Run each again with --halide-update, or export them apart. {checked}"
        )


def _time(context: RunContext, winner: Winner, workload: Workload, merged: Code) -> float:
    offer = winner.offer
    for _ in range(_SUSPECT[1]):
        group = Group({"merged": merged, "alone": winner.candidate.code}, _TIMING_SECONDS)
        if isinstance(heat := context.measurer.race([group], workload, offer.include_transfers), Failure):
            raise TuneError(f"{offer.name} fails in the merged library: {explain(heat)}")
        ours, theirs = (heat.timings[label].samples for label in group.entrants)
        # Our best, since on a busy machine any one sample may be long.
        if min(ours) < _SUSPECT[0] * statistics.median(theirs) + _DISPATCH_SECONDS:
            return statistics.median(ours)
    raise TuneError(f"{offer.name} is {min(ours) / statistics.median(theirs):.1f} times slower in the merged library.")
