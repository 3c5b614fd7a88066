"""Verifies and times an export plan through the merged library. Each check raises `TuneError`."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export.export_input import seeded_case
from pytest_halide_tune.export.export_plan import ExportPlan, Winner
from pytest_halide_tune.gate import algorithms
from pytest_halide_tune.measure.measurer import Measurer
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Case
from pytest_halide_tune.workload.workload import Workload, describe_shape

_TIMING_SECONDS = 0.1
# Merged code is the same code. This much slower, in this many processes in a row, means that something is wrong.
_SUSPECT = (1.25, 3)
_DISPATCH_SECONDS = 2e-6


def at_its_workload(context: RunContext, winner: Winner, case: Case, merged: Code) -> float:
    """Gives the seconds for a call."""
    export_input, alone = winner.export_input, winner.candidate.code
    # The fallback answers bounds queries, and may ask for another layout than the winner was raced on.
    workload = replace(case.workload, shape=winner.shape)
    checked = export_input.prepared(context, case).check(merged, replace(case, workload=workload))
    # An earlier release may have accepted it without this check.
    failure = (
        checked if isinstance(checked, Failure) else context.verifier.nondeterminism(alone, case.workload, checked)
    )
    if failure:
        raise TuneError(f"{export_input.name} fails in the merged library: {explain(failure)}")
    return _time(context.measurer, winner, workload, merged)


def at_other_shapes(export_plan: ExportPlan, merged: Code) -> list[str]:
    """Gives those that it passed."""
    if export_plan.sweep is None:
        return []
    shapes = list(dict.fromkeys(export_plan.swept))
    trials = dict(zip(map(describe_shape, shapes), export_plan.sweep.trials(merged, shapes), strict=True))
    for shape, trial in trials.items():
        if trial.failure:
            raise TuneError(
                f"{export_plan.sweep.export_input.name} fails in the merged library at {shape}: {trial.failure}"
            )
    return [shape for shape, trial in trials.items() if trial.passed]


def has_the_algorithm_of(export_plan: ExportPlan, other: ExportPlan) -> None:
    """Two devices are tuned in separate runs, and the generator may have changed in between."""
    export_inputs = [(side.context, side.export_input) for side in (export_plan, other)]
    known = [
        export_input.algorithm
        or (algorithms.todays(context, export_input.variant) if export_input.is_todays(context) else None)
        for context, export_input in export_inputs
    ]
    if all(known):
        is_one = len({algorithm.portable for algorithm in known if algorithm}) == 1
    else:
        is_one = len({export_input.date for _, export_input in export_inputs}) == 1 or all(
            export_input.is_todays(context) for context, export_input in export_inputs
        )
    if not is_one:
        older, newer = sorted(export_inputs, key=lambda pair: pair[1].date)
        raise TuneError(
            f"What was accepted of {older[1].name} for {older[0].device.target} is not known to be the algorithm that "
            f"was accepted for {newer[0].device.target}. Run each again with --halide-update, or export them apart."
        )


def against_another_device(export_plan: ExportPlan, other: ExportPlan) -> None:
    """A generator may define another algorithm for each."""
    winner, context = export_plan.winners[0], export_plan.context
    export_input = winner.export_input
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        try:
            case = seeded_case(other.context.verifier, other.fallback.candidate.code, winner.shape, Path(folder))
        except TuneError:
            return  # Its schedule there does not take this workload.
        checked = export_input.prepared(context, case).check(winner.candidate.code, case)
    if isinstance(checked, Failure):
        raise TuneError(
            f"What was accepted of {export_input.name} for {context.device.target} does not give the outputs of "
            f"that for {other.context.device.target}. Run each again with --halide-update, or export them apart. "
            f"{checked}"
        )


def _time(measurer: Measurer, winner: Winner, workload: Workload, merged: Code) -> float:
    export_input = winner.export_input
    for _ in range(_SUSPECT[1]):
        group = Group({"merged": merged, "alone": winner.candidate.code}, _TIMING_SECONDS)
        if isinstance(process_samples := measurer.race([group], workload, export_input.include_transfers), Failure):
            raise TuneError(f"{export_input.name} fails in the merged library: {explain(process_samples)}")
        ours, theirs = (process_samples.timings[label].samples for label in group.entrants)
        # Our best, since on a busy machine any one sample may be long.
        if min(ours) < _SUSPECT[0] * statistics.median(theirs) + _DISPATCH_SECONDS:
            return statistics.median(ours)
    raise TuneError(
        f"{export_input.name} is {min(ours) / statistics.median(theirs):.1f} times slower in the merged library."
    )
