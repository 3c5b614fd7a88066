"""Gets a baseline's code ready to race: from the store, or by building it again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.frontend import targets
from pytest_halide_tune.frontend.git.revisions import Checkout
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Record
from pytest_halide_tune.gate.decision import Origin
from pytest_halide_tune.gate.own_workload import own_workload
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import Workload, regions_in, respelled


@dataclass(frozen=True)
class EarlierCode:
    """One role's earlier code."""

    origin: Origin
    candidate: Candidate | None
    record: Record | None = None
    # Why there is nothing to compare with, though there should be.
    obstacle: str = ""
    # What it was just built from, if it was.
    source: PreparedVariant | None = None
    # Set if it can't be called with today's arguments.
    workload: Workload | None = None


def from_record(prepared: PreparedVariant, baseline: Baseline, record: Record, present: set[str]) -> EarlierCode:
    """Code for another target is built again for today's if it can be, since it would race at a handicap."""
    context, code, target = prepared.context, record.candidate.code, baseline.identity.device.target
    stored = EarlierCode(
        Origin.STORE if {code.pipeline, code.runtime} <= present else Origin.REBUILT, record.candidate, record
    )
    is_here = context.builder.has(code)
    if is_here and target == context.device.target:
        return stored
    if (source := source_of(prepared, baseline, record)) and isinstance(
        build := source.builder.build(record.candidate.recipe), Build
    ):
        return EarlierCode(Origin.REBUILT, replace(record.candidate, code=build.candidate.code), record, source=source)
    is_alike = targets.generic_target([target]) == targets.generic_target([context.device.target])
    if is_here and is_alike and not targets.why_unrunnable(context.device.target, target):
        return stored
    why = f"its objects are for {target}" if is_here else "its objects are not in the store"
    cure = "To race a commit in its place, add --halide-baseline=REVISION" * bool(context.revisions.head())
    if context.revisions.is_shallow():
        cure = "This is a shallow clone: run `git fetch --unshallow`, or in GitHub Actions set fetch-depth: 0"
    return replace(stored, obstacle=f"{why}, and no commit that git has builds to the same code. {cure}".strip())


def with_a_workload(prepared: PreparedVariant, earlier: EarlierCode) -> EarlierCode:
    if earlier.candidate is None or earlier.obstacle or earlier.workload:
        return earlier
    context, code = prepared.context, earlier.candidate.code
    if not (isinstance(ran := prepared.run(code, prepared.raced), Failure) and ran.kind is FailureKind.MISFIT):
        return earlier
    stored = regions_in(earlier.record.conditions.workload) if earlier.record else {}
    own = own_workload(context, code, context.inspector.signature(code), prepared.raced.workload, stored)
    return replace(earlier, workload=own)


def source_of(prepared: PreparedVariant, baseline: Baseline, record: Record) -> PreparedVariant | None:
    """The variant in the sources that build to the record's very bytes: today's, or a commit's."""
    context, variant = prepared.context, baseline.identity.variant
    if record.halide != context.builder_of(prepared.variant).halide.version:
        return None
    context.say("building the baseline again")
    estimates = prepared.estimates
    if respelled(record.conditions.workload) != respelled(str(prepared.raced.workload)):
        estimates = {
            **{k: v for k, v in estimates.items() if not isinstance(v, tuple)},
            **regions_in(record.conditions.workload),
        }
    for tree in _trees(prepared, baseline, record):
        with suppress(TuneError):
            builder = VariantBuilder(context.builder, tree, variant, baseline.identity.device.target, estimates)
            build = builder.build(record.candidate.recipe)
            if isinstance(build, Build) and build.candidate.code == record.candidate.code:
                return replace(prepared, tree=tree, variant=variant, estimates=estimates, is_earlier=True)
    return None


def _trees(prepared: PreparedVariant, baseline: Baseline, record: Record) -> Iterator[SourceTree]:
    context, revisions = prepared.context, prepared.context.revisions
    yield context.tree
    committed_in = revisions.last_to_change(Baselines(context.store).path(baseline.identity))
    for commit in filter(None, dict.fromkeys([committed_in, record.history[-1].commit, revisions.head()])):
        with suppress(TuneError):
            yield with_its_build(prepared, revisions.export(revisions.resolve(commit), context.tree)).tree


def with_its_build(today: PreparedVariant, export: Checkout) -> Checkout:
    library = today.context.tree.library(today.variant)
    return today.context.revisions.with_libraries(export, Path(library.build)) if library else export
