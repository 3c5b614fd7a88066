"""The whole job for one variant: build, verify, race, judge, record."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Setback, list_setbacks
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import FailureKind, TuneError
from pytest_halide_tune.gate import predecessors
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Conditions, Identity
from pytest_halide_tune.gate.decision import GATED, Decision, Origin, Role
from pytest_halide_tune.gate.earlier import Earlier, from_record, with_a_workload
from pytest_halide_tune.gate.judging import Lineup, judge
from pytest_halide_tune.gate.recording import Recorder
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.pipeline.signature import ArgumentKind, Region
from pytest_halide_tune.run.workload import regions_in
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.search import search
from pytest_halide_tune.tuning.explaining import Explainer
from pytest_halide_tune.tuning.outcome import Outcome
from pytest_halide_tune.tuning.remarks import remark, remark_on_the_generator
from pytest_halide_tune.tuning.revision import from_revision, inputs_needed
from pytest_halide_tune.tuning.room import with_room
from pytest_halide_tune.tuning.task import Task
from pytest_halide_tune.verify.arbitration import fault_of_manual
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.examination import examine
from pytest_halide_tune.verify.subject import Subject, Verified


def tune(
    context: RunContext, task: Task, folder: Path, on_subject: Callable[[Subject], None] = lambda _: None
) -> Outcome:
    """Raises `TuneError` when there is nothing correct to race. Anything less is in the outcome.

    The workload goes in `folder`, which the caller clears once it has no more use for the subject.
    """
    identity = Identity(task.stored_as or task.variant, context.device_kind, task.test)
    present = set() if task.gate.revision else predecessors.objects_present(context, identity, task.gate)
    context.say("building and verifying the manual schedule")
    patient = _gates_manual(context, identity, task)
    cases = CaseFactory.of(context, context.tree, task.variant, folder, task.search.seed, patient=patient)
    subject = cases.subject(task.given)
    subject = with_room(cases, subject, task.given, partial(_earlier_inputs, cases, subject, identity, task))
    attempt = cases.manual(subject)
    if isinstance(attempt, Setback) and not attempt.failure.lacks_manual:
        raise subject.blame("manual", attempt.failure, *subject.raced.oddities, *subject.raced.notes)
    manual = attempt if isinstance(attempt, Verified) else None
    if manual and (failure := examine(subject, manual.candidate.code, manual.verification)):
        raise subject.blame("manual", failure)
    on_subject(subject)
    conditions = _conditions(subject, task)

    if task.gate.revision:
        baseline, (earlier, move) = None, from_revision(cases, subject, task, task.gate.revision)
    else:
        baseline, move = predecessors.stored_baseline(subject, identity, conditions, task.gate)
        records = baseline.records if baseline else {}
        earlier = {Role(role): Earlier(Origin.STORE, one.candidate, one) for role, one in records.items()}
    incumbent = Lineup(manual, (), earlier).earlier_recipe(Role.TUNED) if task.search.searches else None
    if incumbent and incumbent.is_manual and task.gate.update and not task.search.uses_manual:
        incumbent = None  # There is no verdict for it to protect, and the user asked for a search without it.
    result = search(subject, task.search, manual, incumbent, task.gate.include_transfers)
    if manual and (failure := fault_of_manual(subject, manual.candidate.code, result.setbacks)):
        raise TuneError(f"The manual schedule fails: {explain(failure)}")

    lineup = _line_up(subject, manual, result, baseline, earlier, present)
    lineup = replace(lineup, fallback=manual if task.search.uses_manual else None)
    outcome = _judge_fairly(subject, task, conditions, lineup, result, incumbent)
    remark(outcome, cases, subject, task, lineup, result)
    remark_on_the_generator(outcome, subject, task, attempt, move)
    if baseline and (move.is_another_workload or baseline.identity.device != identity.device):
        other = baseline.identity if move.is_another_workload else baseline.identity.device
        outcome.remarks.notes.append(f"With no baseline of its own, it was held to that of {other}.")
    explainer = Explainer(subject, task, baseline, lineup.earlier)
    outcome = explainer.with_limit(explainer.with_profiles(explainer.with_costs(outcome)))
    match = (
        baseline.identity.variant
        if baseline and baseline.identity != identity and not move.is_another_workload
        else move.match
    )
    outcome = replace(outcome, predecessors=(*move.candidates, *filter(None, [match])))
    if move.is_ambiguous and not task.gate.update:
        return outcome
    if _is_in_doubt(outcome):
        outcome.remarks.notes.append("Nothing was recorded, since the outputs are in doubt.")
        return outcome
    rtol, atol = (None if one is None else float(one) for one in (subject.tolerance.rtol, subject.tolerance.atol))
    blank = Baseline(identity, {}, task.ad_hoc, task.configuration, rtol, atol)
    complete = partial(explainer.completed, outcome)
    is_right = partial(_is_right, subject, manual)
    recorder = Recorder(context, task.gate, blank, baseline, move, outcome, outcome.halide, complete, is_right)
    costs = (one.verdict for some in outcome.cost_changes.values() for one in some)
    return replace(
        outcome, recorded=recorder.record(has_failed=bool(outcome.remarks.problems) or Verdict.REGRESSED in costs)
    )


def _is_right(subject: Subject, manual: Verified | None, build: Build) -> bool:
    verified, standard = subject.verified(build), manual.candidate.code if manual else None
    return isinstance(verified, Verified) and not examine(
        subject, build.candidate.code, verified.verification, standard
    )


def _earlier_inputs(cases: CaseFactory, subject: Subject, identity: Identity, task: Task) -> dict[str, Region]:
    if task.gate.revision:
        return inputs_needed(cases, subject, task, task.gate.revision)
    baseline = None if task.gate.update else Baselines(subject.context.store).load(identity)
    outputs = subject.raced.workload.shape.of_kind(ArgumentKind.OUTPUT)
    stored = (regions_in(one.conditions.workload) for one in (baseline.records.values() if baseline else ()))
    return next((one for one in stored if all(one.get(output.name) == output.region for output in outputs)), {})


def _gates_manual(context: RunContext, identity: Identity, task: Task) -> bool:
    baseline = None if task.gate.revision or task.gate.update else Baselines(context.store).load(identity)
    return baseline is not None and Role.MANUAL.value in baseline.records


def _conditions(subject: Subject, task: Task) -> Conditions:
    device = subject.context.device
    transfers, stopwatch = task.gate.include_transfers and device.is_gpu, device.stopwatch
    return Conditions(
        str(subject.raced.workload), device.hardware.parallelism, transfers, stopwatch.timer, stopwatch.cold
    )


def _line_up(
    subject: Subject,
    manual: Verified | None,
    result: SearchResult,
    baseline: Baseline | None,
    earlier: dict[Role, Earlier],
    present: set[str],
) -> Lineup:
    lineup = Lineup(manual, _with_known_gains(manual, result.finalists, earlier), earlier)
    if not lineup.gated:
        tried = list_setbacks(result.setbacks) or "None was asked for."
        raise TuneError(f"It has no manual schedule, and no autoscheduler gave a correct one.\n{tried}")
    ready = {
        role: with_a_workload(
            subject, from_record(subject, baseline, one.record, present) if baseline and one.record else one
        )
        for role, one in earlier.items()
        if role in lineup.gated
    }
    return replace(lineup, earlier=earlier | ready)


def _with_known_gains(
    manual: Verified | None, finalists: tuple[Verified, ...], earlier: dict[Role, Earlier]
) -> tuple[Verified, ...]:
    """The baseline's account of its changes still holds while manual and tuned are both the same code."""
    before = {role: one.candidate for role, one in earlier.items() if one.candidate}
    codes = [one.candidate.code for one in (manual, *finalists[:1]) if one]
    if len(codes) < len(GATED) or codes != [before[role].code for role in GATED if role in before]:
        return finalists
    tuned = replace(finalists[0].candidate, changes=before[Role.TUNED].changes or finalists[0].candidate.changes)
    return replace(finalists[0], candidate=tuned), *finalists[1:]


def _judge_fairly(
    subject: Subject, task: Task, conditions: Conditions, lineup: Lineup, result: SearchResult, incumbent: Recipe | None
) -> Outcome:
    """If the search's winner loses to the baseline, the search may be at fault: try the baseline's recipe."""

    def passes(outcome: Decision) -> bool:
        tuned = outcome.judgements.get(Role.TUNED)
        return tuned is None or tuned.verdict not in (Verdict.REGRESSED, Verdict.INCONCLUSIVE)

    outcome = judge(subject, task.gate, conditions, lineup)
    if not passes(outcome) and incumbent in result.correct and incumbent is not None:
        rebuilt = subject.attempt(incumbent)
        if isinstance(rebuilt, Verified) and rebuilt.candidate.code != lineup.finalists[0].candidate.code:
            taken = (incumbent.origin, MANUAL.scheduler)
            others = (one for one in lineup.finalists if one.candidate.recipe.scheduler not in taken)
            second = judge(subject, task.gate, conditions, replace(lineup, finalists=(rebuilt, *others)))
            outcome = second if passes(second) else outcome
    outcome = _with_the_races_gain(outcome)
    decided = vars(replace(outcome, setbacks=(*result.setbacks, *outcome.setbacks)))
    device = subject.context.device_kind
    halide = subject.context.builder.pipelines.halide(subject.tree, task.variant).version
    return Outcome(
        **decided, variant=task.variant, params=task.params, device=device, halide=halide, progress=result.progress
    )


def _with_the_races_gain(outcome: Decision) -> Decision:
    """A lone change gains the whole speedup, which the final race knows better than the search did."""
    tuned, judgement = outcome.row(Role.TUNED), outcome.judgements.get(Role.TUNED)
    if not (tuned and outcome.speedup and len(changes := tuned.candidate.changes) == 1):
        return outcome
    if judgement and judgement.earlier and judgement.earlier.code == tuned.candidate.code:
        return outcome
    candidate = replace(tuned.candidate, changes=(replace(changes[0], gain=round(outcome.speedup.value, 3)),))
    return replace(
        outcome, rows=tuple(replace(one, candidate=candidate) if one is tuned else one for one in outcome.rows)
    )


def _is_in_doubt(outcome: Outcome) -> bool:
    """When every autoscheduled build disagrees with manual, manual may well be the one that is wrong."""
    return outcome.row(Role.TUNED) is None and any(one.failure.kind is FailureKind.WRONG for one in outcome.setbacks)
