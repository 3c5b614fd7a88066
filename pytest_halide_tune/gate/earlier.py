"""Finds the earlier code: in the store, in a git revision, or by building it again."""

import difflib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Conditions, Identity, Record
from pytest_halide_tune.gate.decision import Origin, Role
from pytest_halide_tune.gate.moves import Behaviour, Gone, Move, follow
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.store.objects import Code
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
    # What it was just built from, if it was.
    source: Subject | None = None


def stored_baseline(
    subject: Subject, identity: Identity, conditions: Conditions, gate: GateSettings
) -> tuple[Baseline | None, Move]:
    """With none of its own, it inherits another test's for the same workload, or that of an item that is gone."""
    baselines = Baselines(subject.context.store)
    if own := baselines.load(identity):
        return own, Move()
    for sibling in baselines.siblings(identity):
        if all(record.conditions.workload == conditions.workload for record in sibling.records.values()):
            return sibling, Move()

    def heritage(variant: Variant) -> list[Baseline]:
        """The most like today's test first."""
        found = (baselines.load(one.identity) for one in orphans if one.identity.variant == variant)
        return sorted(filter(None, found), key=lambda one: _likeness(one, identity, conditions), reverse=True)

    orphans = [
        one
        for one in gate.orphans
        if one.identity.device == identity.device and one.identity.variant.params == identity.variant.params
    ]
    unclaimed = [one.identity for one in orphans if not one.has_heir]
    if renamed := [one for one in heritage(identity.variant) if one.identity in unclaimed]:
        return renamed[0], Move(
            identity.variant, renamed[0].identity.test or str(renamed[0].identity), is_of_the_test=True
        )

    def behaviour(variant: Variant) -> Behaviour:
        for baseline in heritage(variant)[:1]:
            record = next(iter(baseline.records.values()))
            rebuilt_if_possible(subject, baseline, Earlier(Origin.SAMPLES, record.candidate, record))
            if subject.context.builder.has(record.candidate.code):
                return behaviour_of(record.candidate.code, subject)
        return Behaviour.UNKNOWN

    gone = {
        repr(one.identity.variant): gone_generator(subject, one.identity.variant, has_heir=one.has_heir)
        for one in sorted(orphans, key=lambda one: not one.has_heir)
        if one.lost_its_generator
    }
    move = follow(identity.variant, list(gone.values()), behaviour)
    return next(iter(heritage(move.match)), None) if move.match else None, move


def gone_generator(subject: Subject, variant: Variant, *, has_heir: bool = False, new_path: str | None = None) -> Gone:
    """One that lives on under its name, in the file that git points to or in today's, has an heir there."""
    context = subject.context
    if new_path is None and not context.tree.locate(variant.path).exists():
        new_path = context.revisions.new_path(variant.path)
    for path in filter(None, {new_path, subject.variant.path}):
        with suppress(TuneError):
            generators = context.builder.pipelines.describe(context.tree, path).generators
            is_today = (path, variant.generator) == (subject.variant.path, subject.variant.generator)
            has_heir |= not is_today and any(one.name == variant.generator for one in generators)
    return Gone(variant, new_path, has_heir)


def behaviour_of(code: Code, subject: Subject) -> Behaviour:
    if isinstance(ran := subject.run(code, subject.raced), Failure):
        return Behaviour.CANNOT_RUN
    return Behaviour.OTHER_OUTPUTS if ran.wrong else Behaviour.SAME_OUTPUTS


def _likeness(baseline: Baseline, identity: Identity, conditions: Conditions) -> tuple[bool, float, str]:
    record = next(iter(baseline.records.values()))
    same_test = baseline.identity.test.partition("::")[2] == identity.test.partition("::")[2]
    workloads = difflib.SequenceMatcher(None, record.conditions.workload, conditions.workload).ratio()
    return same_test, workloads, record.history[-1].date


def objects_present(context: RunContext, identity: Identity, gate: GateSettings) -> set[str]:
    """Ask before building, which may put them back. A damaged one is an error, not a missing one."""
    objects, present = context.store.objects, set()
    baselines = Baselines(context.store)
    orphans = [] if baselines.path(identity).exists() else gate.orphans
    inheritable = (
        baselines.load(one.identity)
        for one in orphans
        if one.identity.device == identity.device and one.identity.variant.params == identity.variant.params
    )
    for baseline in [*baselines.siblings(identity), *filter(None, inheritable)]:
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
    builder, record = subject.context.builder, earlier.record
    if earlier.origin is not Origin.SAMPLES or record is None:
        return earlier
    if not builder.has(record.candidate.code):
        source_of(subject, baseline, record)
    return replace(earlier, origin=Origin.REBUILT) if builder.has(record.candidate.code) else earlier


def source_of(subject: Subject, baseline: Baseline, record: Record) -> Subject | None:
    """The variant at a commit that builds to the record's very bytes."""
    context, revisions = subject.context, subject.context.revisions
    if record.halide != context.builder.pipelines.halide(context.tree, subject.variant).version:
        return None
    context.say("building the baseline again from git")
    committed_in = revisions.last_to_change(Baselines(context.store).path(baseline.identity))
    for commit in filter(None, dict.fromkeys([committed_in, record.history[-1].commit, revisions.head()])):
        with suppress(TuneError):
            export = revisions.export(revisions.resolve(commit), context.tree)
            if library := context.tree.library(subject.variant):
                export = revisions.with_libraries(export, Path(library.build))
            then = replace(subject, tree=export.tree, variant=baseline.identity.variant, is_earlier=True)
            build = then.build(record.candidate.recipe)
            if isinstance(build, Build) and build.candidate.code == record.candidate.code:
                return then
    return None
