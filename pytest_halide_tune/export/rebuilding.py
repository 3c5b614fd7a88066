"""What an export compiles for itself, from today's sources. What it ships of that must match the accepted code."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.export.export_input import ExportInput
from pytest_halide_tune.frontend import targets
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.runtime.inspector import Inspector
from pytest_halide_tune.verify.context import RunContext


def general(context: RunContext, export_input: ExportInput) -> Candidate:
    """For a generator with no manual schedule: one with no tiles, so no size is wrong for it. Raises `TuneError`."""
    assert export_input.tuned
    if (recipe := context.builder_of(export_input.variant).breadth_first()) is None:
        raise TuneError("that takes a generator that runs")
    return _built(context, export_input, recipe, {}, export_input.tuned)


def with_checks(context: RunContext, export_input: ExportInput, candidate: Candidate) -> Candidate:
    """The same schedule, checking its arguments and answering bounds queries. Raises `TuneError`."""
    if (target := context.inspector.declared(candidate.code).target) == targets.with_checks(target):
        return candidate
    estimates = context.inspector.signature(candidate.code).estimates
    return _built(context, export_input, candidate.recipe, estimates, candidate)


def is_unchecked(inspector: Inspector, candidate: Candidate) -> bool:
    return "no_asserts" in inspector.declared(candidate.code).target


def is_outdated(context: RunContext, export_input: ExportInput) -> bool:
    """Whether today's generator is another algorithm, or builds to other code than the accepted manual."""
    exists = context.tree.locate(export_input.variant.path).exists()
    if export_input.algorithm and exists and not export_input.is_todays(context):
        return True
    if export_input.manual:
        with suppress(TuneError):
            build = context.builder_of(export_input.variant).build(MANUAL)
            return not isinstance(build, Failure) and build.candidate.code != export_input.manual.code
    return False


def _built(
    context: RunContext, export_input: ExportInput, recipe: Recipe, estimates: Estimates, accepted: Candidate
) -> Candidate:
    """With its checks."""
    if not export_input.is_todays(context):
        raise TuneError("today's generator does not define the accepted algorithm")
    tree = replace(context.tree, keeps_checks=True)
    build = replace(context.builder_of(export_input.variant, tree), estimates=estimates).build(recipe)
    if isinstance(build, Failure):
        raise TuneError(explain(build))
    if build.candidate.code.runtime != accepted.code.runtime:
        raise TuneError("today's Halide is not the one that built the accepted code")
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        case = export_input.case(Path(folder), accepted)
        prepared = replace(export_input.prepared(context, case), tree=tree)
        if isinstance(checked := prepared.check(build.candidate.code, case), Failure):
            raise TuneError(f"today's generator does not match the accepted code: {explain(checked)}")
    return build.candidate
