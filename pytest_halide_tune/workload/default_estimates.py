"""What to try for the arguments that nobody gave an estimate. Pure functions."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pytest_halide_tune.ir.constraints import Constraints
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Estimates, Range, Region, Scalar, Signature, Span
from pytest_halide_tune.workload import sizing
from pytest_halide_tune.workload.advice import option_for
from pytest_halide_tune.workload.workload import describe_argument

# By the most dimensions that any buffer has: a signal, an image, a colour image, and tensors.
_EXTENTS = {1: (1 << 20,), 2: (1024, 1024), 3: (1024, 1024, 3), 4: (32, 64, 64, 4)}
_LARGER_TENSOR = (32, 32, 32, 4, 4, 4, 2)
# Each try after the first has about this share of the elements.
_SHARES = (1, 1 / 64, 1 / 4096)
_CHANNELS = 4
_TAPS = 3
_SCALARS = (1, 2, 8, 0)
_PAST_A_BOUND = re.compile(r"\(from (-?\d+) to (-?\d+)\) do not cover required region \(from (-?\d+) to (-?\d+)\)")


def candidate_estimates(shape: Signature, ranges: Mapping[str, Range], constraints: Constraints) -> Iterator[Estimates]:
    """Values for all that `shape` lacks, the likeliest first."""
    missing = [argument for argument in shape.arguments if argument.estimate is None]
    values = {
        argument.name: _values(argument, ranges.get(argument.name))
        for argument in missing
        if argument.kind is ArgumentKind.SCALAR
    }
    seen: list[Estimates] = []
    for share, turn in itertools.product(_SHARES, range(max(map(len, values.values()), default=1))):
        chosen: Estimates = {name: some[min(turn, len(some) - 1)] for name, some in values.items()}
        chosen |= {
            argument.name: _region(argument, shape, constraints, share)
            for argument in missing
            if argument.name not in values
        }
        if chosen not in seen:
            seen.append(chosen)
            yield chosen


def within_the_bound(shape: Signature, free: Collection[str], complaint: str) -> Estimates:
    """An inner Func's bound shows only when a call fails. The outermost axis of the size that it names is cut to it."""
    if not (match := _PAST_A_BOUND.search(complaint)):
        return {}
    low, high, first, last = map(int, match.groups())
    cut: Estimates = {}
    for output in (output for output in shape.outputs if output.name in free):
        spans = list(output.region or ())
        if axes := [index for index, span in enumerate(spans) if span == Span(first, last - first + 1)]:
            spans[axes[-1]] = Span(low, high - low + 1)
            cut[output.name] = tuple(spans)
    return cut


def describe(generator: str, shape: Signature, assumed: Sequence[str], given: Collection[str]) -> str:
    some = [as_typed(argument) for argument in shape.arguments if argument.name in assumed]
    listed = ", ".join(map(describe_argument, some))
    is_sized = any(buffer.name in given for buffer in shape.inputs)
    to_choose = [argument for argument in some if not (is_sized and argument.kind is ArgumentKind.OUTPUT)]
    if not to_choose:
        return f"To suit the inputs that were given, it was run on {listed}."
    example = min(to_choose, key=lambda argument: argument.kind is ArgumentKind.SCALAR)
    return f"With no estimates to go by, it was run on {listed}. {how_to_set(generator, example)}"


def as_typed(argument: Argument) -> Argument:
    """2.2, and not 2.200000047683716."""
    is_single = argument.kind is ArgumentKind.SCALAR and argument.type == "float32"
    return replace(argument, value=float(str(np.float32(argument.value)))) if is_single else argument


def how_to_set(generator: str, argument: Argument) -> str:
    example = argument.value if argument.kind is ArgumentKind.SCALAR else str(argument.array_shape).replace(" ", "")
    return (
        f"To choose, pass {option_for('estimates', generator, argument.name, example)}, or set halide_estimates in "
        "pytest's configuration, or call set_estimates() in the generator."
    )


def _values(scalar: Argument, declared: Range | None) -> list[Scalar]:
    default, low, high = declared or (None, None, None)
    kind = bool if scalar.type == "bool" else float if "float" in scalar.type else int
    middle = None if low is None or high is None else (low + high) / 2
    values = (value for value in (default, middle, *_SCALARS) if value is not None and math.isfinite(value))
    clamped = (min(max(value, value if low is None else low), math.inf if high is None else high) for value in values)
    return list(dict.fromkeys(map(kind, clamped)))


def _region(buffer: Argument, shape: Signature, constraints: Constraints, share: float) -> Region:
    """Only a start: constraints and a bounds query have the last word."""
    rules, inputs = constraints.on(buffer), shape.inputs
    rank = max(argument.dimensions for argument in shape.arguments)
    start = _like_a_known_buffer(buffer, shape) or _default(rank, share)[: buffer.dimensions]
    widest_output = max(output.dimensions for output in shape.outputs)
    # A later input that is summed over for every output value is a filter, not an image.
    is_filter = buffer in inputs[1:] and (
        sum(rule.is_reduced for rule in rules) > 1 or buffer.dimensions < widest_output
    )
    are_channels = [rule.extent_estimate is not None and rule.extent_estimate <= _CHANNELS for rule in rules]
    if are_channels == [True, False, False] and start[2].extent <= _CHANNELS:
        start = (start[2], start[0], start[1])
    return tuple(
        Span(
            span.min if rule.min_estimate is None else rule.min_estimate,
            rule.extent_estimate or (_TAPS if is_filter and rule.is_reduced else span.extent),
        )
        for span, rule in zip(start, rules, strict=True)
    )


def _like_a_known_buffer(buffer: Argument, shape: Signature) -> Region | None:
    if buffer.kind is ArgumentKind.OUTPUT and (guess := sizing.guess_output(buffer, shape, shape)):
        return guess
    known = (
        argument.region for argument in shape.arguments if argument.region and argument.dimensions == buffer.dimensions
    )
    return next(known, None)


def _default(rank: int, share: float) -> Region:
    extents = _EXTENTS.get(rank) or (*_LARGER_TENSOR, *[1] * rank)[:rank]
    large = sum(extent > _CHANNELS for extent in extents)
    divisor = 2 ** round(-math.log2(share) / max(1, large))
    return tuple(Span(0, max(_CHANNELS, extent // divisor) if extent > _CHANNELS else extent) for extent in extents)
