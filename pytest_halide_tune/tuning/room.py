"""Widens the inputs whose sizes the plugin chose, so that earlier code with a larger stencil can still be raced."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.pipeline.signature import ArgumentKind, Region, Span, with_estimates
from pytest_halide_tune.run.workload import describe_argument
from pytest_halide_tune.verify.cases import CaseFactory, Given
from pytest_halide_tune.verify.subject import Subject


def with_room(cases: CaseFactory, subject: Subject, given: Given, needs: Callable[[], Mapping[str, Region]]) -> Subject:
    """`needs` gives the earlier code's inputs, for today's outputs. Today's code may refuse them."""
    shape, declared = subject.raced.workload.shape, {one.name: one.region for one in cases.declared.arguments}
    ours = [
        one
        for one in shape.of_kind(ArgumentKind.INPUT)
        if one.region != declared[one.name] and one.name not in (*given.inputs, *given.estimates)
    ]
    needed = needs() if ours and given.reference is None else {}
    regions = {
        one.name: tuple(map(Span.union, one.region, needed[one.name]))
        for one in ours
        if one.region and len(needed.get(one.name, ())) == one.dimensions
    }
    if (wider := with_estimates(shape, dict(regions))) == shape:
        return subject
    estimates = {one.name: one.value if one.region is None else one.region[::-1] for one in wider.arguments}
    try:
        roomy = cases.subject(replace(given, estimates=estimates))
    except TuneError:
        return subject
    if isinstance(manual := cases.manual(roomy), Setback) and not manual.failure.lacks_manual:
        return subject
    changed = ", ".join(describe_argument(one) for one in wider.arguments if one not in shape.arguments)
    notes = (*subject.raced.notes, f"So that the earlier code fits too, it got {changed}.")
    return replace(roomy, raced=replace(roomy.raced, notes=notes))
