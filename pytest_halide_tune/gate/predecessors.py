"""Finds the baseline that a variant is raced against, when its name, its parameters or its machine may have changed."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate import algorithms
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Conditions, Identity
from pytest_halide_tune.gate.decision import Role
from pytest_halide_tune.gate.earlier import from_record
from pytest_halide_tune.gate.moves import Behaviour, MissingGenerator, Move, follow, nearest_parameters
from pytest_halide_tune.gate.obsolete import Orphan
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import respelled


def stored_baseline(
    prepared: PreparedVariant, identity: Identity, conditions: Conditions, orphans: Sequence[Orphan]
) -> tuple[Baseline | None, Move]:
    """With none of its own, it takes another test's for the same workload, another machine's, or an orphan."""
    baselines = Baselines(prepared.context.store)
    if own := baselines.load(identity):
        return own, Move()

    def likeliest_first(some: list[Baseline]) -> list[Baseline]:
        return sorted(some, key=lambda baseline: _likeness(baseline, identity, conditions), reverse=True)

    elsewhere = baselines.on_its_backend(identity)
    for other in likeliest_first(elsewhere):
        is_alike = all(
            respelled(record.conditions.workload) == respelled(conditions.workload) for record in other.records.values()
        )
        if is_alike or other.identity.test == identity.test:
            return other, Move()

    def heritage(variant: Variant) -> list[Baseline]:
        found = (baselines.load(orphan.identity) for orphan in orphans if orphan.identity.variant == variant)
        return likeliest_first(list(filter(None, found)))

    unclaimed = [orphan.identity for orphan in orphans if not orphan.has_heir]
    if renamed := [baseline for baseline in heritage(identity.variant) if baseline.identity in unclaimed]:
        was = renamed[0].identity
        return renamed[0], Move(identity.variant, was.test or str(was), is_of_the_test=True)
    if elsewhere:
        return _if_edited_since(prepared, max(elsewhere, key=_accepted)), Move(is_another_workload=True)
    own_generator = (identity.variant.path, identity.variant.generator)
    if others := [lost.variant for lost in unclaimed if (lost.variant.path, lost.variant.generator) == own_generator]:
        match = nearest_parameters(identity.variant, others)
        return next(iter(heritage(match)), None), Move(match, "only its parameters differ", is_another_pipeline=True)

    def behaviour(variant: Variant) -> Behaviour:
        for baseline in heritage(variant)[:1]:
            earlier = from_record(prepared, baseline, next(iter(baseline.records.values())), set())
            if earlier.candidate and not earlier.obstacle:
                return behaviour_of(earlier.candidate.code, prepared)
        return Behaviour.UNKNOWN

    gone = {
        repr(lost.identity.variant): missing_generator(prepared, lost.identity.variant, has_heir=lost.has_heir)
        for lost in sorted(orphans, key=lambda orphan: not orphan.has_heir)
        if lost.lost_its_generator
    }
    move = follow(identity.variant, list(gone.values()), behaviour)
    return next(iter(heritage(move.match)), None) if move.match else None, move


def _if_edited_since(prepared: PreparedVariant, baseline: Baseline) -> Baseline | None:
    """A new workload of the accepted code is new. Of edited code, it must not become a way to accept that unraced.

    Only one role is raced, manual if it can be, since a tuned schedule need not suit another size.
    """
    role, record = min(baseline.records.items())
    if role == Role.MANUAL.value:
        build = prepared.builder.build(MANUAL)
        is_same = isinstance(build, Build) and build.candidate.code == record.candidate.code
    else:
        is_same = algorithms.is_todays(prepared.context, prepared.variant, record.algorithm, record.candidate)
    return None if is_same else replace(baseline, records={role: record})


def _accepted(baseline: Baseline) -> str:
    return max(record.history[-1].date for record in baseline.records.values())


def missing_generator(
    prepared: PreparedVariant, variant: Variant, *, has_heir: bool = False, new_path: str | None = None
) -> MissingGenerator:
    """One that lives on under its name, in the file that git points to or in today's, has an heir there."""
    context = prepared.context
    if new_path is None and not context.tree.locate(variant.path).exists():
        new_path = context.revisions.new_path(variant.path)
    for path in filter(None, {new_path, prepared.variant.path}):
        with suppress(TuneError):
            generators = context.builder.pipelines.describe(context.tree, path).generators
            is_today = (path, variant.generator) == (prepared.variant.path, prepared.variant.generator)
            has_heir |= not is_today and any(generator.name == variant.generator for generator in generators)
    return MissingGenerator(variant, new_path, has_heir)


def behaviour_of(code: Code, prepared: PreparedVariant) -> Behaviour:
    if isinstance(ran := prepared.run(code, prepared.raced), Failure):
        return Behaviour.CANNOT_RUN
    return Behaviour.OTHER_OUTPUTS if ran.wrong else Behaviour.SAME_OUTPUTS


def _likeness(baseline: Baseline, identity: Identity, conditions: Conditions) -> tuple[object, ...]:
    record, device = next(iter(baseline.records.values())), baseline.identity.device
    same_test = baseline.identity.test.partition("::")[2] == identity.test.partition("::")[2]
    workloads = difflib.SequenceMatcher(None, record.conditions.workload, conditions.workload).ratio()
    return (
        device == identity.device,
        same_test,
        workloads,
        _accepted(baseline),
        replace(device, name="") == replace(identity.device, name=""),
    )


def objects_present(store: Store, identity: Identity, orphans: Sequence[Orphan]) -> set[str]:
    """Ask before building, which may put them back. A damaged one is an error, not a missing one."""
    objects, present, baselines = store.objects, set[str](), Baselines(store)
    possible = baselines.siblings(identity)
    if not baselines.path(identity).exists():
        orphaned = (baselines.load(orphan.identity) for orphan in orphans)
        possible = [*baselines.on_its_backend(identity), *filter(None, orphaned)]
    for code in {record.candidate.code for baseline in possible for record in baseline.records.values()}:
        for name in {code.pipeline, code.runtime} - present:
            if objects.path(name).exists() and objects.read(name):
                present.add(name)
    return present
