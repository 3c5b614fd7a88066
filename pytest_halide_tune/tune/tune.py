"""The whole job for one variant: build, verify, race, judge, record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate, list_failed
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.gate import predecessors
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Conditions, Identity
from pytest_halide_tune.gate.decision import GATED, Decision, Origin, Role
from pytest_halide_tune.gate.earlier import EarlierCode, from_record, with_a_workload
from pytest_halide_tune.gate.judging import RaceCandidates, judge
from pytest_halide_tune.gate.moves import Move
from pytest_halide_tune.gate.recording import Recorder
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.ir.signature import Region
from pytest_halide_tune.search.result import SearchResult
from pytest_halide_tune.search.search import overrule, search
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune.explaining import Explainer
from pytest_halide_tune.tune.input_padding import with_padded_inputs
from pytest_halide_tune.tune.outcome import Outcome
from pytest_halide_tune.tune.remarks import remark, remark_on_the_generator, why_not_compared
from pytest_halide_tune.tune.revision import from_revision, inputs_needed
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified
from pytest_halide_tune.verify.second_opinion import fault_of_manual
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly
from pytest_halide_tune.workload.workload import regions_in

_LEAST_SPEEDUP = 1.01


class Searched(NamedTuple):
    cases: CaseFactory
    prepared: PreparedVariant
    # Of manual.
    attempt: Verified | FailedCandidate
    baseline: Baseline | None
    move: Move
    earlier: dict[Role, EarlierCode]
    incumbent: Recipe | None
    result: SearchResult
    shipped: Recipe | None


def searched(
    context: RunContext, task: Task, folder: Path, on_prepared: Callable[[PreparedVariant], None] = lambda _: None
) -> Searched:
    """The part of `tune` that the budget is for. It records nothing, so it may be done ahead."""
    identity = Identity(task.stored_as or task.variant, context.device_kind, task.test)
    context.builder.pipelines.reader(context.tree, task.variant)  # Compiling that is no part of a variant's budget.
    start = context.executor.clock()
    context.say("building and verifying the generator as it is")
    patient = _gates_manual(context.store, identity, task)
    cases = CaseFactory.of(context, context.tree, task.variant, folder, task.search.seed, patient=patient)
    prepared = cases.prepared(task.given)
    prepared = with_padded_inputs(
        cases, prepared, task.given, partial(_earlier_inputs, cases, prepared, identity, task)
    )
    attempt = cases.manual(prepared)
    if isinstance(attempt, FailedCandidate) and not attempt.failure.lacks_manual:
        raise prepared.blame("manual", attempt.failure, *prepared.raced.oddities, *prepared.raced.notes)
    manual = attempt if isinstance(attempt, Verified) else None
    if manual and (failure := verify_thoroughly(prepared, manual.candidate.code, manual.verification)):
        raise prepared.blame("manual", failure)
    on_prepared(prepared)

    if task.gate.revision:
        baseline, (earlier, move) = None, from_revision(cases, prepared, task, task.gate.revision)
    else:
        baseline, move = predecessors.stored_baseline(
            prepared, identity, _conditions(prepared, task), task.gate.orphans
        )
        records = baseline.records if baseline else {}
        earlier = {Role(role): EarlierCode(Origin.STORE, record.candidate, record) for role, record in records.items()}
    incumbent = RaceCandidates(manual, (), earlier).earlier_recipe(Role.TUNED) if task.search.searches else None
    if incumbent and incumbent.is_manual and task.gate.update and not task.search.uses_manual:
        incumbent = None  # There is no verdict for it to protect, and the user asked for a search without it.
    named = (recipe for recipe in task.search.recipes if recipe.scheduler in task.search.autoschedulers)
    shipped = next(named, None) if manual is None or prepared.builder.is_unscheduled else None
    settings = replace(task.search, shipped=shipped)
    result = search(prepared, settings, manual, incumbent, task.gate.include_transfers, start)
    return Searched(cases, prepared, attempt, baseline, move, earlier, incumbent, result, shipped)


def tune(
    context: RunContext, task: Task, folder: Path, on_prepared: Callable[[PreparedVariant], None] = lambda _: None
) -> Outcome:
    """Raises `TuneError` when there is nothing correct to race. Anything less is in the outcome.

    The workload goes in `folder`, which the caller clears once it has no more use for the prepared variant.
    """
    identity = Identity(task.stored_as or task.variant, context.device_kind, task.test)
    present = set() if task.gate.revision else predecessors.objects_present(context.store, identity, task.gate.orphans)
    found = searched(context, task, folder, on_prepared)
    cases, prepared, attempt, baseline, move, earlier, incumbent, result, _ = found
    manual, conditions = attempt if isinstance(attempt, Verified) else None, _conditions(prepared, task)
    if manual and (failure := fault_of_manual(prepared, manual.candidate.code, result.failed_candidates)):
        raise TuneError(f"The manual schedule fails: {explain(failure)}")

    candidates = _race_candidates(prepared, manual, result, baseline, earlier, present)
    shipped = _shipped(found)
    working = shipped if isinstance(shipped, Verified) else None
    candidates = replace(candidates, shipped=working, fallback=working or (manual if task.search.uses_manual else None))
    outcome = _judge_fairly(prepared, task, conditions, candidates, result, incumbent)
    remark(outcome, cases, prepared, task, candidates, result)
    remark_on_the_generator(outcome, prepared, task, attempt, move)
    if isinstance(shipped, FailedCandidate):
        outcome.remarks.notes.append(why_not_compared(shipped, task))
    if baseline and (move.is_another_workload or baseline.identity.device != identity.device):
        other = baseline.identity if move.is_another_workload else baseline.identity.device
        outcome.remarks.notes.append(f"With no baseline of its own, it was held to that of {other}.")
    explainer = Explainer(prepared, task, baseline, candidates.earlier)
    outcome = explainer.with_limit(explainer.with_profiles(explainer.with_costs(outcome)))
    outcome = explainer.with_kernels(explainer.with_advice(outcome))
    match = move.match
    if baseline and baseline.identity != identity and not move.is_another_workload:
        match = baseline.identity.variant
    outcome = replace(outcome, predecessors=(*move.candidates, *filter(None, [match])))
    if move.is_ambiguous and not task.gate.update:
        return outcome
    if _is_in_doubt(outcome):
        outcome.remarks.notes.append("Nothing was recorded, since the outputs are in doubt.")
        return outcome
    rtol, atol = (
        None if limit is None else float(limit) for limit in (prepared.tolerance.rtol, prepared.tolerance.atol)
    )
    blank = Baseline(identity, {}, task.ad_hoc, task.configuration, rtol, atol)
    complete = partial(explainer.completed, outcome)
    is_right = partial(_is_right, prepared, manual)
    recorder = Recorder(context, task.gate, blank, baseline, move, outcome, outcome.halide, complete, is_right)
    costs = (change.verdict for some in outcome.cost_changes.values() for change in some)
    return replace(
        outcome, recorded=recorder.record(has_failed=bool(outcome.remarks.problems) or Verdict.REGRESSED in costs)
    )


def _shipped(found: Searched) -> Verified | FailedCandidate | None:
    """The search has built it, or has seen it fail."""
    failures = (failed for failed in found.result.failed_candidates if failed.recipe == found.shipped)
    return (next(failures, None) or found.prepared.attempt(found.shipped)) if found.shipped else None


def _is_right(prepared: PreparedVariant, manual: Verified | None, build: Build) -> bool:
    verified, standard = prepared.verified(build), manual.candidate.code if manual else None
    return isinstance(verified, Verified) and not verify_thoroughly(
        prepared, build.candidate.code, verified.verification, standard
    )


def _earlier_inputs(cases: CaseFactory, prepared: PreparedVariant, identity: Identity, task: Task) -> dict[str, Region]:
    if task.gate.revision:
        return inputs_needed(cases, prepared, task, task.gate.revision)
    baseline = None if task.gate.update else Baselines(prepared.context.store).load(identity)
    outputs = prepared.raced.workload.shape.outputs
    stored = (regions_in(record.conditions.workload) for record in (baseline.records.values() if baseline else ()))
    return next(
        (regions for regions in stored if all(regions.get(output.name) == output.region for output in outputs)), {}
    )


def _gates_manual(store: Store, identity: Identity, task: Task) -> bool:
    baseline = None if task.gate.revision or task.gate.update else Baselines(store).load(identity)
    return baseline is not None and Role.MANUAL.value in baseline.records


def _conditions(prepared: PreparedVariant, task: Task) -> Conditions:
    device = prepared.context.device
    transfers, timer_options = task.gate.include_transfers and device.is_gpu, device.timer_options
    return Conditions(
        str(prepared.raced.workload), device.hardware.parallelism, transfers, timer_options.timer, timer_options.cold
    )


def _race_candidates(
    prepared: PreparedVariant,
    manual: Verified | None,
    result: SearchResult,
    baseline: Baseline | None,
    earlier: dict[Role, EarlierCode],
    present: set[str],
) -> RaceCandidates:
    candidates = RaceCandidates(manual, _with_known_gains(manual, result.finalists, earlier), earlier)
    if not candidates.gated:
        tried = list_failed(result.failed_candidates) or "None was asked for."
        raise TuneError(f"It has no manual schedule, and no autoscheduler gave a correct one.\n{tried}")
    ready = {
        role: with_a_workload(
            prepared, from_record(prepared, baseline, code.record, present) if baseline and code.record else code
        )
        for role, code in earlier.items()
        if role in candidates.gated
    }
    return replace(candidates, earlier=earlier | ready)


def _with_known_gains(
    manual: Verified | None, finalists: tuple[Verified, ...], earlier: dict[Role, EarlierCode]
) -> tuple[Verified, ...]:
    """The baseline's account of its changes still holds while manual and tuned are both the same code."""
    before = {role: code.candidate for role, code in earlier.items() if code.candidate}
    codes = [verified.candidate.code for verified in (manual, *finalists[:1]) if verified]
    if len(codes) < len(GATED) or codes != [before[role].code for role in GATED if role in before]:
        return finalists
    tuned = replace(finalists[0].candidate, changes=before[Role.TUNED].changes or finalists[0].candidate.changes)
    return replace(finalists[0], candidate=tuned), *finalists[1:]


def _judge_fairly(
    prepared: PreparedVariant,
    task: Task,
    conditions: Conditions,
    candidates: RaceCandidates,
    result: SearchResult,
    incumbent: Recipe | None,
) -> Outcome:
    """If the search's winner loses to the baseline or to manual, the search may be at fault: try those instead."""

    def passes(outcome: Decision) -> bool:
        tuned = outcome.judgements.get(Role.TUNED)
        return tuned is None or tuned.verdict not in (Verdict.REGRESSED, Verdict.INCONCLUSIVE)

    def with_finalists(*finalists: Verified) -> Decision:
        if not passes(second := judge(prepared, task.gate, conditions, replace(candidates, finalists=finalists))):
            return outcome
        overrule(prepared.context.store.cache, result, finalists)
        return second

    outcome = judge(prepared, task.gate, conditions, candidates)
    if not passes(outcome) and incumbent in result.correct and incumbent is not None:
        rebuilt = prepared.attempt(incumbent)
        if isinstance(rebuilt, Verified) and rebuilt.candidate.code != candidates.finalists[0].candidate.code:
            taken = (incumbent.origin, MANUAL.scheduler)
            others = (verified for verified in candidates.finalists if verified.candidate.recipe.scheduler not in taken)
            outcome = with_finalists(rebuilt, *others)
    if candidates.fallback and _gives_way(outcome, kept=(incumbent, candidates.fallback.candidate.recipe)):
        autoscheduled = (verified for verified in candidates.finalists if verified.candidate.recipe.is_autoscheduled)
        outcome = with_finalists(candidates.fallback, *autoscheduled)
    outcome = _with_the_races_gain(outcome)
    decided = vars(replace(outcome, failed_candidates=(*result.failed_candidates, *outcome.failed_candidates)))
    return Outcome(
        **decided,
        variant=task.variant,
        params=task.params,
        device=prepared.context.device_kind,
        halide=prepared.builder.halide.version,
        progress=result.progress,
        search=result.task,
    )


def _gives_way(outcome: Decision, kept: Sequence[Recipe | None]) -> bool:
    """A new schedule must gain something. One that is in use goes only if it clearly loses."""
    if not (outcome.speedup and (tuned := outcome.row(Role.TUNED))):
        return False
    return outcome.speedup.high < 1 or (outcome.speedup.value < _LEAST_SPEEDUP and tuned.candidate.recipe not in kept)


def _with_the_races_gain(outcome: Decision) -> Decision:
    """A lone change gains the whole speedup, which the final race knows better than the search did."""
    tuned, judgement = outcome.row(Role.TUNED), outcome.judgements.get(Role.TUNED)
    if outcome.row(Role.SHIPPED) or not (tuned and outcome.speedup and len(changes := tuned.candidate.changes) == 1):
        return outcome
    if judgement and judgement.earlier and judgement.earlier.code == tuned.candidate.code:
        return outcome
    candidate = replace(tuned.candidate, changes=(replace(changes[0], gain=round(outcome.speedup.value, 3)),))
    return replace(
        outcome, rows=tuple(replace(row, candidate=candidate) if row is tuned else row for row in outcome.rows)
    )


def _is_in_doubt(outcome: Outcome) -> bool:
    """When every autoscheduled build disagrees with manual, manual may well be the one that is wrong."""
    return outcome.row(Role.TUNED) is None and any(
        failed.failure.kind is FailureKind.WRONG for failed in outcome.failed_candidates
    )
