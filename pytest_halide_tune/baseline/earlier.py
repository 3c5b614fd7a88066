"""Finds the earlier code: in the store, in a git revision, or by building it again."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_halide_tune.build.programs import is_prebuilt
from pytest_halide_tune.candidate import Candidate, Setback
from pytest_halide_tune.failure import FailureKind, TuneError
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.outcome import GATED, Origin, Role
from pytest_halide_tune.recipe import MANUAL
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.run import sizing
from pytest_halide_tune.search.search import search
from pytest_halide_tune.search.subject import Subject, Trial, Verified
from pytest_halide_tune.search.trials import Trials
from pytest_halide_tune.store.baselines import Baseline, Conditions, Identity, Record
from pytest_halide_tune.task import Task


@dataclass(frozen=True)
class Earlier:
    """One role's earlier code. With Origin.SAMPLES the code is gone, and only the record is left."""

    origin: Origin
    candidate: Candidate | None
    record: Record | None = None
    # Why there is nothing to compare with, though there should be.
    obstacle: str = ""


def stored_baseline(rig: Rig, identity: Identity, conditions: Conditions) -> Baseline | None:
    """A test with none of its own, such as one that was renamed, inherits one for the same workload."""
    if own := rig.store.baselines.load(identity):
        return own
    for sibling in rig.store.baselines.siblings(identity):
        if all(record.conditions.workload == conditions.workload for record in sibling.records.values()):
            return sibling
    return None


def objects_present(rig: Rig, identity: Identity) -> set[str]:
    """Ask before building, which may put them back. A damaged one is an error, not a missing one."""
    objects, present = rig.store.objects, set()
    for baseline in rig.store.baselines.siblings(identity):
        for record in baseline.records.values():
            for name in (record.candidate.code.pipeline, record.candidate.code.runtime):
                if objects.path(name).exists() and objects.read(name):
                    present.add(name)
    return present


def from_store(baseline: Baseline | None, present: set[str]) -> dict[Role, Earlier]:
    return {
        Role(role): Earlier(
            Origin.STORE
            if {record.candidate.code.pipeline, record.candidate.code.runtime} <= present
            else Origin.SAMPLES,
            record.candidate,
            record,
        )
        for role, record in (baseline.records.items() if baseline else ())
    }


def rebuilt_if_possible(subject: Subject, baseline: Baseline, earlier: Earlier) -> Earlier:
    """Today's builds may have given the same bytes; so may the commit that the baseline was accepted in."""
    rig, record = subject.rig, earlier.record
    if earlier.origin is not Origin.SAMPLES or record is None:
        return earlier
    code = record.candidate.code
    if not rig.builder.has(code) and record.halide == wheel.version():
        rig.say("building the baseline again from git")
        committed_in = rig.revisions.last_to_change(rig.store.baselines.path(baseline.identity))
        for commit in filter(None, dict.fromkeys([committed_in, record.history[-1].commit, rig.revisions.head()])):
            with suppress(TuneError):
                tree = rig.revisions.export(rig.revisions.resolve(commit), rig.tree)
                rig.builder.build(tree, subject.variant, record.candidate.recipe, rig.device.target, subject.estimates)
            if rig.builder.has(code):
                break
    return replace(earlier, origin=Origin.REBUILT) if rig.builder.has(code) else earlier


def from_revision(trials: Trials, today: Subject, task: Task, revision: str) -> dict[Role, Earlier]:
    """Tune the revision's generator on today's workload. Empty if the variant did not exist then."""
    rig = today.rig
    rig.say(f"building {revision}")
    tree = rig.revisions.export(rig.revisions.resolve(revision), rig.tree)
    try:
        if not tree.locate(task.variant.path).is_file():
            if is_prebuilt(task.variant.path):
                raise TuneError("git does not hold this executable. Name its source file, or use the store's baseline")
            return {}
        catalog = rig.builder.describe(tree, task.variant.path)
        namesakes = [one for one in catalog.generators if one.name == task.variant.generator]
        if not any(set(task.variant.params) <= set(one.parameters) for one in namesakes):
            return {}
        then = Trials.of(rig, tree, task.variant, trials.folder, trials.seed)
        workload = today.raced.workload
        if difference := then.declared.difference(workload.shape):
            raise TuneError(difference)
        # Its own reference, since the algorithm may have been edited since.
        raced = Trial(workload, then.default_reference(workload))
        estimates = sizing.changed_estimates(then.declared, workload.shape)
        return _tune(replace(today, tree=tree, estimates=estimates, raced=raced, required=()), task)
    except TuneError as error:
        return dict.fromkeys(GATED, Earlier(Origin.REVISION, None, obstacle=f"at {revision}: {error}"))


def _tune(subject: Subject, task: Task) -> dict[Role, Earlier]:
    found = {}
    manual = subject.attempt(MANUAL)
    if isinstance(manual, Setback) and manual.failure.kind is not FailureKind.NO_MANUAL:
        raise TuneError(f"the manual schedule fails: {manual.failure}")
    field = search(subject, task.search, None, task.gate.include_transfers)
    for role, verified in zip(GATED, (manual, next(iter(field.finalists), None)), strict=True):
        if isinstance(verified, Verified):
            if leaks := subject.rig.revisions.leaks(verified.sources, subject.tree):
                raise TuneError(
                    f"the generator still reads today's {leaks[0]}. Make its folder importable through pytest's "
                    "pythonpath setting, not an editable install or an absolute path"
                )
            found[role] = Earlier(Origin.REVISION, verified.candidate)
    return found
