"""The whole job for one variant: build, verify, race, judge, record."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.baseline import earlier as earlier_code
from pytest_halide_tune.baseline import recording
from pytest_halide_tune.baseline.earlier import Earlier
from pytest_halide_tune.diagnosis import explain, list_setbacks
from pytest_halide_tune.failure import FailureKind, TuneError
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.judging import Lineup, judge
from pytest_halide_tune.outcome import Outcome, Role
from pytest_halide_tune.recipe import MANUAL, Recipe
from pytest_halide_tune.remarking import remark
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.search.search import Field, search
from pytest_halide_tune.search.subject import Subject, Verified
from pytest_halide_tune.search.trials import Trials
from pytest_halide_tune.store.baselines import Baseline, Conditions, Identity
from pytest_halide_tune.task import Task


def tune(rig: Rig, task: Task, folder: Path, on_subject: Callable[[Subject], None] = lambda _: None) -> Outcome:
    """Raises `TuneError` when there is nothing correct to race. Anything less is in the outcome.

    The workload goes in `folder`, which the caller clears once it has no more use for the subject.
    """
    identity = Identity(task.variant, rig.device_kind, task.test)
    present = set() if task.gate.revision else earlier_code.objects_present(rig, identity)
    rig.say("building and verifying the manual schedule")
    trials = Trials.of(rig, rig.tree, task.variant, folder, task.search.seed)
    subject = trials.subject(task.given)
    manual = _verified_manual(subject)
    on_subject(subject)

    conditions = _conditions(subject, task)
    if task.gate.revision:
        baseline, earlier = None, earlier_code.from_revision(trials, subject, task, task.gate.revision)
    else:
        baseline = earlier_code.stored_baseline(rig, identity, conditions)
        earlier = earlier_code.from_store(baseline, present)
    incumbent = Lineup(manual, (), earlier).earlier_recipe(Role.TUNED) if task.search.autoschedulers else None
    field = search(subject, task.search, incumbent, task.gate.include_transfers)

    lineup = _line_up(subject, manual, field, baseline, earlier)
    outcome = _judge_fairly(subject, task, conditions, lineup, field, incumbent)
    remark(outcome, trials, subject, task, lineup, field)
    if _is_in_doubt(outcome):
        outcome.remarks.notes.append("Nothing was recorded, since the outputs are in doubt.")
        return outcome
    return replace(outcome, recorded=recording.record(rig, task, identity, baseline, outcome))


def _verified_manual(subject: Subject) -> Verified | None:
    manual = subject.attempt(MANUAL)
    if isinstance(manual, Verified):
        return manual
    if manual.failure.kind is FailureKind.NO_MANUAL:
        return None
    raise TuneError("\n".join([f"The manual schedule fails: {explain(manual.failure)}", *subject.raced.oddities]))


def _conditions(subject: Subject, task: Task) -> Conditions:
    device = subject.rig.device
    transfers, stopwatch = task.gate.include_transfers and device.is_gpu, device.stopwatch
    return Conditions(
        str(subject.raced.workload), device.hardware.parallelism, transfers, stopwatch.timer, stopwatch.cold
    )


def _line_up(
    subject: Subject, manual: Verified | None, field: Field, baseline: Baseline | None, earlier: dict[Role, Earlier]
) -> Lineup:
    lineup = Lineup(manual, field.finalists, earlier)
    if not lineup.gated:
        tried = list_setbacks(field.setbacks) or "None was asked for."
        raise TuneError(f"It has no manual schedule, and no autoscheduler gave a correct one.\n{tried}")
    if baseline is None:
        return lineup
    rebuilt = {
        role: earlier_code.rebuilt_if_possible(subject, baseline, earlier[role])
        for role in lineup.gated.keys() & earlier.keys()
    }
    return replace(lineup, earlier=earlier | rebuilt)


def _judge_fairly(
    subject: Subject, task: Task, conditions: Conditions, lineup: Lineup, field: Field, incumbent: Recipe | None
) -> Outcome:
    """If the search's winner loses to the baseline, the search may be at fault: try the baseline's recipe."""

    def passes(outcome: Outcome) -> bool:
        tuned = outcome.judgements.get(Role.TUNED)
        return tuned is None or tuned.verdict not in (Verdict.REGRESSED, Verdict.INCONCLUSIVE)

    outcome = judge(subject, task, conditions, lineup)
    if not passes(outcome) and incumbent in field.correct and incumbent is not None:
        rebuilt = subject.attempt(incumbent)
        if isinstance(rebuilt, Verified) and rebuilt.candidate.code != lineup.finalists[0].candidate.code:
            others = (one for one in lineup.finalists if one.candidate.recipe.schedule != incumbent.schedule)
            second = judge(subject, task, conditions, replace(lineup, finalists=(rebuilt, *others)))
            outcome = second if passes(second) else outcome
    return replace(outcome, setbacks=(*field.setbacks, *outcome.setbacks), progress=field.progress)


def _is_in_doubt(outcome: Outcome) -> bool:
    """When every autoscheduled build disagrees with manual, manual may well be the one that is wrong."""
    return outcome.row(Role.TUNED) is None and any(one.failure.kind is FailureKind.WRONG for one in outcome.setbacks)
