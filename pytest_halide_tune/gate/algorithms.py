"""Whether stored code computes what today's generator does. The IR decides, since equal outputs prove nothing."""

from contextlib import suppress
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Algorithm, Candidate
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.verify.context import RunContext


def todays(context: RunContext, variant: Variant) -> Algorithm | None:
    """None if the generator can't be read."""
    with suppress(TuneError):
        return context.builder_of(variant).algorithm()
    return None


def is_todays(context: RunContext, variant: Variant, algorithm: Algorithm | None, candidate: Candidate) -> bool:
    """Where one is unknown, as in a baseline before version 5, today's sources must build to the very bytes."""
    if algorithm and (today := todays(context, variant)):
        return algorithm.on_device == today.on_device
    return rebuilt(context, variant, candidate) is not None


def rebuilt(context: RunContext, variant: Variant, candidate: Candidate) -> Build | None:
    """From today's sources. None unless that gives the same bytes."""
    with suppress(TuneError):
        estimates = context.inspector.signature(candidate.code).estimates if context.builder.has(candidate.code) else {}
        build = replace(context.builder_of(variant), estimates=estimates).build(candidate.recipe)
        return build if isinstance(build, Build) and build.candidate.code == candidate.code else None
    return None
