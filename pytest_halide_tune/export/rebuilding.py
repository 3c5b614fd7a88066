"""What an export compiles for itself, from today's sources. What it ships of that must match the accepted code."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export.offer import Offer
from pytest_halide_tune.generators import targets
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Subject


def general(context: RunContext, offer: Offer) -> Candidate:
    """For a generator with no manual schedule: one with no tiles, so no size is wrong for it. Raises `TuneError`."""
    assert offer.tuned
    if (recipe := context.builder.pipelines.breadth_first(context.tree, offer.variant, context.device.target)) is None:
        raise TuneError("that takes a generator that runs, and a C++ compiler to read it with")
    return _built(context, offer, recipe, {}, offer.tuned)


def with_checks(context: RunContext, offer: Offer, candidate: Candidate) -> Candidate:
    """The same schedule, checking its arguments and answering bounds queries. Raises `TuneError`."""
    if (target := context.inspector.declared(candidate.code).target) == targets.checked(target):
        return candidate
    return _built(context, offer, candidate.recipe, context.inspector.signature(candidate.code).estimates, candidate)


def is_unchecked(context: RunContext, candidate: Candidate) -> bool:
    return "no_asserts" in context.inspector.declared(candidate.code).target


def is_outdated(context: RunContext, offer: Offer) -> bool:
    """Whether today's generator is another algorithm, or builds to other code than the accepted manual."""
    if offer.algorithm and context.tree.locate(offer.variant.path).exists() and not offer.is_todays(context):
        return True
    if offer.manual:
        with suppress(TuneError):
            build = context.builder.build(context.tree, offer.variant, MANUAL, context.device.target)
            return not isinstance(build, Failure) and build.candidate.code != offer.manual.code
    return False


def _built(context: RunContext, offer: Offer, recipe: Recipe, estimates: Estimates, accepted: Candidate) -> Candidate:
    """With its checks."""
    if not offer.is_todays(context):
        raise TuneError("today's generator does not define the accepted algorithm")
    tree = replace(context.tree, keeps_checks=True)
    build = context.builder.build(tree, offer.variant, recipe, context.device.target, estimates)
    if isinstance(build, Failure):
        raise TuneError(explain(build))
    if build.candidate.code.runtime != accepted.code.runtime:
        raise TuneError("today's Halide is not the one that built the accepted code")
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        case = offer.case(Path(folder), accepted)
        subject, code = Subject(context, tree, offer.variant, {}, offer.tolerance, case), build.candidate.code
        if isinstance(checked := subject.check(code, case), Failure):
            raise TuneError(f"today's generator does not match the accepted code: {explain(checked)}")
    return build.candidate
