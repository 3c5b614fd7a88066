"""Widens the inputs whose sizes the plugin chose, so that earlier code with a larger stencil can still be raced."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.ir.signature import ArgumentKind, Region, Span, with_estimates
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import describe_argument


def with_padded_inputs(
    cases: CaseFactory, prepared: PreparedVariant, given: WorkloadSpec, needs: Callable[[], Mapping[str, Region]]
) -> PreparedVariant:
    """`needs` gives the earlier code's inputs, for today's outputs. Today's code may refuse them."""
    shape, declared = prepared.raced.workload.shape, {one.name: one.region for one in cases.declared.arguments}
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
        return prepared
    estimates = {one.name: one.value if one.region is None else one.region[::-1] for one in wider.arguments}
    try:
        padded = cases.prepared(replace(given, estimates=estimates))
    except TuneError:
        return prepared
    if isinstance(manual := cases.manual(padded), FailedCandidate) and not manual.failure.lacks_manual:
        return prepared
    changed = ", ".join(describe_argument(one) for one in wider.arguments if one not in shape.arguments)
    notes = (*prepared.raced.notes, f"So that the earlier code fits too, it got {changed}.")
    return replace(padded, raced=replace(padded.raced, notes=notes))
