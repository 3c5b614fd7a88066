"""Widens the inputs whose sizes the plugin chose, so that earlier code with a larger stencil can still be raced."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.ir.signature import Region, Span, with_estimates
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import describe_argument


def with_padded_inputs(
    cases: CaseFactory, prepared: PreparedVariant, given: WorkloadSpec, needs: Callable[[], Mapping[str, Region]]
) -> PreparedVariant:
    """`needs` gives the earlier code's inputs, for today's outputs. Today's code may refuse them."""
    shape = prepared.raced.workload.shape
    declared = {argument.name: argument.region for argument in cases.declared.arguments}
    ours = [
        buffer
        for buffer in shape.inputs
        if buffer.region != declared[buffer.name] and buffer.name not in (*given.inputs, *given.estimates)
    ]
    needed = needs() if ours and given.reference is None else {}
    regions = {
        argument.name: tuple(map(Span.union, argument.region, needed[argument.name]))
        for argument in ours
        if argument.region and len(needed.get(argument.name, ())) == argument.dimensions
    }
    if (wider := with_estimates(shape, dict(regions))) == shape:
        return prepared
    estimates = {
        argument.name: argument.value if argument.region is None else argument.region[::-1]
        for argument in wider.arguments
    }
    try:
        padded = cases.prepared(replace(given, estimates=estimates))
    except TuneError:
        return prepared
    if isinstance(manual := cases.manual(padded), FailedCandidate) and not manual.failure.lacks_manual:
        return prepared
    changed = ", ".join(describe_argument(argument) for argument in wider.arguments if argument not in shape.arguments)
    notes = (*prepared.raced.notes, f"So that the earlier code fits too, it got {changed}.")
    return replace(padded, raced=replace(padded.raced, notes=notes))
