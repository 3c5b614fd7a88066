"""Works out shapes from a loaded pipeline's bounds queries. Only for use in a child."""

import bisect
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import JobError
from pytest_halide_tune.ir.signature import Estimates, Signature, Span, with_estimates
from pytest_halide_tune.runtime.call import lay_out
from pytest_halide_tune.runtime.pipeline import Pipeline


def cover(pipeline: Pipeline, shape: Signature) -> Signature:
    """Widens inputs whose estimates are smaller than the outputs' estimates need. Autoschedulers never notice."""
    required = pipeline.query(shape)
    regions: Estimates = {
        argument.name: tuple(map(Span.union, argument.region or (), required[argument.name].region))
        for argument in shape.inputs
    }
    return with_estimates(shape, regions)


def infer(pipeline: Pipeline, shape: Signature, names: Collection[str]) -> Signature:
    """Gives the named buffers the regions that the pipeline requires."""
    required = pipeline.query(shape)
    regions = {name: required[name].region for name in names}
    return with_estimates(
        shape, {name: region for name, region in regions.items() if all(span.extent > 0 for span in region)}
    )


@dataclass(frozen=True)
class Shapes:
    shapes: tuple[Signature, ...]


def nearest_valid(pipeline: Pipeline, shapes: Iterable[Signature]) -> Shapes:
    """Makes each shape the nearest that the pipeline takes, with no input larger than it must be. Some have none."""
    found = []
    for shape in shapes:
        with suppress(JobError):
            for _ in range(2):  # An output that grows needs more of the inputs.
                shape = with_estimates(shape, {name: need.region for name, need in pipeline.query(shape).items()})
            if all(span.extent > 0 for argument in shape.arguments for span in argument.region or ()):
                found.append(shape)
    return Shapes(tuple(found))


def with_strides(pipeline: Pipeline, shape: Signature) -> Signature:
    """Fills in the strides that the pipeline would be raced on."""
    strides = {argument.name: chosen for argument, chosen in lay_out(pipeline, shape)}
    return Signature(tuple(replace(argument, strides=strides.get(argument.name)) for argument in shape.arguments))


def fit(pipeline: Pipeline, shape: Signature, guessed: Collection[str]) -> Signature:
    """Trims guessed outputs until the inputs cover what they need, as a stencil with no boundary requires."""
    for dimension in range(max(argument.dimensions for argument in shape.arguments if argument.name in guessed)):
        for low in (True, False):
            shape = _trim_enough(pipeline, shape, guessed, dimension, low)
    return shape


def _trim_enough(pipeline: Pipeline, shape: Signature, names: Collection[str], dimension: int, low: bool) -> Signature:
    outputs = {
        output.name: output.region or ()
        for output in shape.arguments
        if output.name in names and dimension < output.dimensions
    }

    def trimmed(cut: int) -> Signature:
        regions: Estimates = {}
        for name, region in outputs.items():
            span = Span(region[dimension].min + cut * low, region[dimension].extent - cut)
            regions[name] = (*region[:dimension], span, *region[dimension + 1 :])
        return with_estimates(shape, regions)

    cuts = range(min(region[dimension].extent for region in outputs.values()))
    least = _overreach(pipeline, trimmed(cuts[-1]), low)
    return trimmed(bisect.bisect_left(cuts, True, key=lambda cut: _overreach(pipeline, trimmed(cut), low) <= least))


def _overreach(pipeline: Pipeline, shape: Signature, low: bool) -> int:
    """How far the pipeline would read past the inputs' low or high edges, all added up."""
    required = pipeline.query(shape)
    return sum(
        max(0, have.min - need.min if low else need.end - have.end)
        for argument in shape.inputs
        for need, have in zip(required[argument.name].region, argument.region or (), strict=True)
    )
