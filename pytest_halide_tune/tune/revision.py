"""--halide-baseline: tunes a git revision's generator on today's workload, to serve as the earlier code."""

from contextlib import suppress
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.programs import is_prebuilt
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend.cmake.library import is_a_build
from pytest_halide_tune.frontend.detection import holds_generators
from pytest_halide_tune.frontend.git.revisions import Checkout
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.decision import GATED, Origin, Role
from pytest_halide_tune.gate.earlier import EarlierCode, with_its_build
from pytest_halide_tune.gate.moves import Behaviour, MissingGenerator, Move, follow
from pytest_halide_tune.gate.own_workload import own_workload
from pytest_halide_tune.gate.predecessors import behaviour_of, missing_generator
from pytest_halide_tune.ir.signature import Region
from pytest_halide_tune.search.search import search
from pytest_halide_tune.tune.revision_isolation import isolate, require_submodules
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.prepared_variant import Case, PreparedVariant, Verified
from pytest_halide_tune.workload import sizing


def from_revision(
    cases: CaseFactory, today: PreparedVariant, task: Task, revision: str, incumbent: Recipe | None = None
) -> tuple[dict[Role, EarlierCode], Move]:
    """Empty if the variant did not exist then, under any name."""
    context, commit, move = today.context, today.context.revisions.resolve(revision), Move()
    context.say(f"building {revision}")
    export = context.revisions.export(commit, context.tree)
    try:
        export = with_its_build(today, export)
        require_submodules(context, export, task.variant, task.search.autoschedulers)
        variant, tree = task.variant, _tree_with(today, export, task, task.variant)
        if tree is None and (renamed := _with_its_parameters(today, export, task)):
            variant, tree = renamed, _tree_with(today, export, task, renamed)
            move = Move(variant, "only its parameters differ", is_another_pipeline=True)
        if tree is None:
            gone = _gone_since(today, export, task, commit)
            move = follow(task.variant, gone, lambda variant: _behaviour(cases, today, export, task, variant))
            if move.match is None or (tree := _tree_with(today, export, task, variant := move.match)) is None:
                return {}, move
        return _tune(CaseFactory.of(context, tree, variant, cases.folder, cases.seed), today, task, incumbent), move
    except TuneError as error:
        return dict.fromkeys(GATED, EarlierCode(Origin.REVISION, None, obstacle=f"at {revision}: {error}")), move


def inputs_needed(cases: CaseFactory, today: PreparedVariant, task: Task, revision: str) -> dict[str, Region]:
    """By the revision's generator, for today's outputs. What goes wrong here is met again when it is tuned."""
    context = today.context
    export = context.revisions.export(context.revisions.resolve(revision), context.tree)
    with suppress(TuneError):
        if tree := _tree_with(today, with_its_build(today, export), task, task.variant):
            then = CaseFactory.of(context, tree, task.variant, cases.folder, cases.seed)
            if (shape := then.declared.as_called_on(today.raced.workload.shape)).estimated:
                covered = then.shape_inference.cover(shape)
                return {argument.name: argument.region for argument in covered.arguments if argument.region}
    return {}


def _tree_with(today: PreparedVariant, export: Checkout, task: Task, variant: Variant) -> SourceTree | None:
    """None if the revision does not have the variant."""
    if not export.tree.locate(variant.path).is_file():
        if is_prebuilt(variant.path):
            raise TuneError("git does not hold this executable. Name its source file, or use the store's baseline")
        return None
    if is_a_build(variant.path) and not export.tree.library(variant):
        return None
    tree = isolate(today.context, export, variant, task.search.autoschedulers)
    pipelines = today.context.builder.pipelines
    generators = (
        [pipelines.generator(tree, variant)]
        if tree.library(variant)
        else pipelines.describe(tree, variant.path).generators
    )
    has_it = any(
        generator.name == variant.generator and set(variant.params) <= set(generator.parameters)
        for generator in generators
    )
    return tree if has_it else None


def _with_its_parameters(today: PreparedVariant, export: Checkout, task: Task) -> Variant | None:
    """The revision's generator, if it lacks a parameter that is set. That may be one that has since gone."""
    context, bare = today.context, replace(task.variant, params={})
    if not task.variant.params or (tree := _tree_with(today, export, task, bare)) is None:
        return None
    then, now = (context.builder_of(bare, source).generator for source in (tree, context.tree))
    gone, params = [name for name in then.parameters if name not in now.parameters], {}
    for name, value in task.variant.params.items():
        alike = (old for old in gone if then.parameters[old].kind is now.parameters[name].kind and old not in params)
        if earlier := name if name in then.parameters else next(alike, None):
            params[earlier] = value
    return replace(bare, params=params)


def _gone_since(today: PreparedVariant, export: Checkout, task: Task, commit: str) -> list[MissingGenerator]:
    context = today.context
    gone = [
        missing_generator(today, then)
        for then in (Variant(library.path, library.name, task.variant.params) for library in export.tree.libraries)
        if not context.tree.library(then)
    ]
    for path, now in context.revisions.changes_since(commit).items():
        if (
            is_prebuilt(path)
            or is_a_build(path)
            or not export.tree.locate(path).is_file()
            or not holds_generators(export.tree.locate(path))
        ):
            continue
        try:
            tree = isolate(context, export, Variant(path, ""), ())
            before = context.builder.pipelines.describe(tree, path).generators
            still = context.builder.pipelines.describe(context.tree, path).generators if now == path else ()
        except TuneError:
            if now == task.variant.path:
                raise
            continue
        gone += [
            missing_generator(
                today, Variant(path, generator.name, task.variant.params), new_path=None if now == path else now
            )
            for generator in before
            if generator.declared_here
            and not generator.only_names_a_recipe
            and set(task.variant.params) <= set(generator.parameters)
            if all(other.name != generator.name for other in still)
        ]
    return gone


def _behaviour(cases: CaseFactory, today: PreparedVariant, export: Checkout, task: Task, variant: Variant) -> Behaviour:
    context = today.context
    with suppress(TuneError):
        if tree := _tree_with(today, export, task, variant):
            then = CaseFactory.of(context, tree, variant, cases.folder, cases.seed)
            return behaviour_of(then.code, today)
    return Behaviour.UNKNOWN


def _tune(then: CaseFactory, today: PreparedVariant, task: Task, incumbent: Recipe | None) -> dict[Role, EarlierCode]:
    workload, own = today.raced.workload, None
    if then.declared.counterparts(workload.shape) is None:
        own = own_workload(today.context, then.code, then.declared, workload, {})
        if own is None:
            raise TuneError(then.declared.difference(workload.shape))
        workload = own
    prepared = replace(
        today,
        tree=then.tree,
        variant=then.variant,
        estimates=sizing.changed_estimates(then.declared, then.declared.as_called_on(workload.shape)),
        # Its own reference, since the algorithm may have been edited since.
        raced=Case(workload, then.default_reference(workload)),
        required=(),
        is_earlier=True,
    )
    manual = then.manual(prepared)
    if isinstance(manual, FailedCandidate) and not manual.failure.lacks_manual:
        raise TuneError(f"the manual schedule fails: {manual.failure}")
    finalists = search(
        prepared, task.search, manual if isinstance(manual, Verified) else None, incumbent, task.gate.include_transfers
    ).finalists
    found = zip(GATED, (manual, *finalists[:1]), strict=False)
    return {
        role: EarlierCode(Origin.REVISION, result.candidate, source=prepared, workload=own)
        for role, result in found
        if isinstance(result, Verified)
    }
