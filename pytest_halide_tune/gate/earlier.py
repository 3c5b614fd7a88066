"""Finds the earlier code: in the store, in a git revision, or by building it again."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Conditions, Identity, Record
from pytest_halide_tune.gate.decision import Origin, Role
from pytest_halide_tune.generators import wheel
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Subject


@dataclass(frozen=True)
class Earlier:
    """One role's earlier code. With Origin.SAMPLES the code is gone, and only the record is left."""

    origin: Origin
    candidate: Candidate | None
    record: Record | None = None
    # Why there is nothing to compare with, though there should be.
    obstacle: str = ""


def stored_baseline(context: RunContext, identity: Identity, conditions: Conditions) -> Baseline | None:
    """A test with none of its own, such as one that was renamed, inherits one for the same workload."""
    if own := Baselines(context.store).load(identity):
        return own
    for sibling in Baselines(context.store).siblings(identity):
        if all(record.conditions.workload == conditions.workload for record in sibling.records.values()):
            return sibling
    return None


def objects_present(context: RunContext, identity: Identity) -> set[str]:
    """Ask before building, which may put them back. A damaged one is an error, not a missing one."""
    objects, present = context.store.objects, set()
    for baseline in Baselines(context.store).siblings(identity):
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
    context, record = subject.context, earlier.record
    if earlier.origin is not Origin.SAMPLES or record is None:
        return earlier
    code = record.candidate.code
    if not context.builder.has(code) and record.halide == wheel.version():
        context.say("building the baseline again from git")
        committed_in = context.revisions.last_to_change(Baselines(context.store).path(baseline.identity))
        for commit in filter(None, dict.fromkeys([committed_in, record.history[-1].commit, context.revisions.head()])):
            with suppress(TuneError):
                tree = context.revisions.export(context.revisions.resolve(commit), context.tree)
                context.builder.build(
                    tree, subject.variant, record.candidate.recipe, context.device.target, subject.estimates
                )
            if context.builder.has(code):
                break
    return replace(earlier, origin=Origin.REBUILT) if context.builder.has(code) else earlier
