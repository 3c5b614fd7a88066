"""What else a user should know of an outcome, beyond its verdicts."""

from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.devices.device import unsupported_type_advice
from pytest_halide_tune.gate.decision import GATED, Role
from pytest_halide_tune.gate.judging import RaceCandidates
from pytest_halide_tune.gate.moves import Move
from pytest_halide_tune.gate.recording import drift_warning
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.strategy.autoschedulers import seconds_for_shipped
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune.outcome import Outcome
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.comparison import ROUNDING_UNIT
from pytest_halide_tune.verify.other_sizes import find_size_failure
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified
from pytest_halide_tune.verify.verification import Placement
from pytest_halide_tune.workload import specializations

# A launch and a wait take 10 to 20 microseconds.
_LAUNCH_BOUND_SECONDS = 5e-5
_CLEARLY_SLOWER = 0.97


def remark(
    outcome: Outcome,
    cases: CaseFactory,
    prepared: PreparedVariant,
    task: Task,
    candidates: RaceCandidates,
    result: SearchResult,
) -> None:
    outcome.remarks.warnings += prepared.raced.oddities
    outcome.remarks.notes += prepared.raced.notes
    if candidates.manual and (model := prepared.builder.any_model):
        outcome.remarks.notes += filter(None, [specializations.describe(model, prepared.raced.workload.shape)])
    trouble = unsupported_type_advice(cases.declared, prepared.context.device)
    trouble += "".join(f"\n{text}" for text in prepared.doubts(failed.failure for failed in result.failed_candidates))
    _on_the_search(outcome, task, candidates, result, trouble, prepared.context.store)
    _on_the_baseline(outcome, task, candidates, prepared.context.store)
    _on_the_outputs(outcome, cases, prepared, candidates)
    _on_the_device(outcome)
    _on_launching(outcome)
    outcome.remarks.warnings += prepared.context.news()


def remark_on_the_generator(
    outcome: Outcome, prepared: PreparedVariant, task: Task, manual: Verified | FailedCandidate, move: Move
) -> None:
    remarks, pipelines = outcome.remarks, prepared.context.builder.pipelines
    if move.match or (move.is_ambiguous and task.gate.update):
        remarks.notes.append(str(move))
    elif move.is_ambiguous:
        remarks.problems.append(f"{move} To accept it as it is, add --halide-update.")
    if isinstance(manual, FailedCandidate) and manual.failure.kind is FailureKind.UNSCHEDULED:
        remarks.notes.append(f"There is no manual row: the generator has no schedule, and {manual.failure.message}.")
    halide = pipelines.halide(prepared.tree, task.variant)
    if (program := pipelines.program(prepared.tree, task.variant)) and program.is_guess:
        remarks.warnings.append(
            f"{task.variant.path} does not find its libHalide.so, so it was given the wheel's, version "
            f"{halide.version}. If it was built for another, name that with --halide-root."
        )
    elif not halide.is_wheel:
        remarks.notes.append(f"Built by Halide {halide.version}, {halide.library or 'which the executable holds'}.")


def why_not_compared(shipped: FailedCandidate, task: Task) -> str:
    start = f"There is no speedup over {shipped.recipe.scheduler}, whose schedule ships today"
    if shipped.failure.kind is FailureKind.BUDGET:
        seconds = seconds_for_shipped(task.search)
        return f"{start}: it did not finish in {seconds:g} s. A larger --halide-budget gives it longer."
    if shipped.failure.kind in (FailureKind.TIMEOUT, FailureKind.MEMORY):
        return f"{start}: it did not finish, and was {shipped.failure.message}."
    return f"{start}: {shipped.failure.kind.value}. Add -v for Halide's message."


def _on_the_search(
    outcome: Outcome, task: Task, candidates: RaceCandidates, result: SearchResult, trouble: str, store: Store
) -> None:
    remarks, asked = outcome.remarks, task.search.autoschedulers
    tuned, incumbent = outcome.row(Role.TUNED), candidates.earlier_recipe(Role.TUNED)
    working = {recipe.origin for recipe in result.correct} if tuned else set()
    cut_short = {
        failed.recipe.origin for failed in result.failed_candidates if failed.failure.kind is FailureKind.BUDGET
    }
    if asked and not (working | cut_short) & set(asked):
        # Edits may have given a tuned schedule all the same.
        is_fatal = task.gate.strict or tuned is None or not task.search.edits
        (remarks.problems if is_fatal else remarks.warnings).append(
            f"Every autoscheduler failed: {', '.join(asked)}.{trouble}"
        )
    elif (
        asked
        and incumbent
        and incumbent.origin not in {MANUAL.scheduler, *working, *cut_short}
        and not task.gate.update
    ):
        remarks.problems.append(f"{incumbent.origin} made the baseline's tuned schedule, and no longer works.")
    if incumbent and not task.search.searches:
        remarks.notes.append("The baseline's tuned schedule was not gated, since no autoscheduler was asked for.")
    wanted = [*asked, *[MANUAL.scheduler] * task.search.uses_manual]
    wanted += ["rules"] * bool(asked and task.search.edits)
    if tuned and tuned.candidate.recipe.origin not in wanted:
        remarks.notes.append(
            f"Tuned comes from {tuned.candidate.recipe.origin}. These options leave that out of the search, but it "
            "made the baseline's tuned schedule, which always competes."
        )
    if task.search.knobs and not (candidates.manual and task.search.uses_manual):
        remarks.warnings.append(
            "The knobs were not tried: they choose among manual schedules, and the search has none."
        )
    if tuned and tuned.candidate.recipe == MANUAL:
        knobs = ", with the knobs as the generator has them" * bool(task.search.knobs)
        remarks.notes.append(f"The search found nothing faster than your schedule{knobs}.")
    elif not task.search.uses_manual and outcome.speedup and outcome.speedup.value < _CLEARLY_SLOWER:
        option = "--halide-from-scratch" if task.search.from_scratch else "--halide-edits=0"
        remarks.notes.append(
            f"Tuned is slower than manual, which {option} ignores. Run without that before you ship it."
        )
    elif (
        tuned
        and candidates.manual
        and not tuned.candidate.changes
        and tuned.candidate.code != candidates.manual.candidate.code
        and outcome.judgements[Role.TUNED].earlier is None
    ):
        remarks.notes.append(
            f"Tuned is a new schedule, not an edit of yours. {store.command('show', '--schedules')} prints it, and "
            f"{store.command('export', 'shipped')} ships it."
        )
    remarks.notes += result.notes


def _on_the_baseline(outcome: Outcome, task: Task, candidates: RaceCandidates, store: Store) -> None:
    remarks = outcome.remarks
    if not candidates.manual and candidates.earlier_recipe(Role.MANUAL) and not task.gate.update:
        remarks.problems.append("The earlier code has a manual schedule, and the generator no longer does.")
    if task.gate.min_speedup is not None and outcome.floor is None:
        (remarks.problems if task.gate.strict else remarks.warnings).append(
            "--halide-min-speedup was not checked: it needs tuned, and either manual or shipped."
        )
    for role, judgement in outcome.judgements.items():
        record = candidates.earlier[role].record if role in candidates.earlier else None
        if task.gate.same_outputs and judgement.same_outputs is None and judgement.origin and not task.gate.update:
            (remarks.problems if task.gate.strict else remarks.warnings).append(
                f"The outputs of {role.value} were not compared, since the earlier code did not run on today's data."
            )
        if record and record.halide != outcome.halide:
            remarks.notes.append(f"{role.value} is from Halide {outcome.halide}, and was from {record.halide}.")
        if row := outcome.row(role):
            remarks.warnings += filter(None, [drift_warning(role, record, judgement, row.candidate.code, store)])


def _on_the_outputs(
    outcome: Outcome, cases: CaseFactory, prepared: PreparedVariant, candidates: RaceCandidates
) -> None:
    notes, manual, tuned = outcome.remarks.notes, outcome.row(Role.MANUAL), outcome.row(Role.TUNED)
    slacks = dict(item for verified in candidates.gated.values() for item in verified.verification.slack.items())
    for name, slack in slacks.items():
        if any(argument.name == name and argument.type in ROUNDING_UNIT for argument in cases.declared.arguments):
            notes.append(f"{name} is a long sum, so it may be off by up to {slack:.3g}. Set rtol to choose.")
        else:
            notes.append(
                f"{name} is rounded from floats, so a few values may be off by up to {slack:g}. Set atol to choose."
            )
    if (
        manual
        and tuned
        and manual.candidate.code != tuned.candidate.code
        and (finding := find_size_failure(cases, prepared, manual.candidate.code, tuned.candidate.code).finding)
    ):
        notes.append(
            f"The tuned schedule fails at a size where manual runs: {finding}. An exported library uses manual there. "
            "To have only schedules that take such sizes, list them in sizes= on the marker or in halide_sizes."
        )


def _on_the_device(outcome: Outcome) -> None:
    if (sensor_readings := outcome.sensor_readings) is None:
        return
    remarks, gpu = outcome.remarks, f"GPU {outcome.hardware.index}"
    if count := sensor_readings.other_processes:
        others = "Another process was" if count == 1 else f"{count} other processes were"
        remarks.warnings.append(f"{others} using {gpu} during the race. See nvidia-smi.")
    slowed = f"{gpu} slowed down ({', '.join(sensor_readings.throttle_reasons or ['its clock fell'])})"
    if sensor_readings.rounds_slowed:
        remarks.warnings.append(
            f"{slowed} and did not recover, so {sensor_readings.rounds_slowed} rounds were kept as they were. "
            "Their ratios are still paired, but the times are long."
        )
    elif sensor_readings.rounds_dropped:
        remarks.notes.append(f"{slowed}, so {sensor_readings.rounds_dropped} rounds were dropped and taken again.")


def _on_launching(outcome: Outcome) -> None:
    for row in (row for row in map(outcome.row, GATED) if row and row.placement is not Placement.CPU):
        device, launch = row.device_and_launch or (0.0, 0.0)
        if launch > device:
            outcome.remarks.notes.append(
                f"The verdict on {row.label} is about launching: the host takes {duration(launch)} for a call, and the "
                f"device {duration(device)}. A larger workload would show the kernels."
            )
        elif not launch and row.seconds < _LAUNCH_BOUND_SECONDS:
            outcome.remarks.notes.append(
                f"The verdict on {row.label} may be about launching: a call takes only {duration(row.seconds)}, and "
                "that includes the launch and the wait. A larger workload would show the kernels."
            )
