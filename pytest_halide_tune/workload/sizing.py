"""Decides a workload's shapes and scalars from the estimates and from what the user gave. Pure functions."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import (
    Argument,
    ArgumentKind,
    Estimates,
    Region,
    Scalar,
    Signature,
    Span,
    shape_of,
    with_estimates,
)
from pytest_halide_tune.workload import dtypes

# Copies that exist at once: pytest's, the buffer, two poisoned runs, the expected values and the device's.
_COPIES = 6
_MIN_SHRINKABLE = 16
_INT32 = 2**31 - 1


def named(signature: Signature, name: str, *kinds: ArgumentKind) -> list[Argument]:
    """`out` also names the buffers of a Tuple or an array, out.0 and out.1."""
    candidates = signature.of_kind(*kinds)
    matches = [argument for argument in candidates if name in (argument.name, argument.name.partition(".")[0])]
    if not matches:
        what = "argument" if len(kinds) == len(ArgumentKind) else kinds[-1].name.lower()
        listed = ", ".join(argument.name for argument in candidates) or "none"
        raise TuneError(f"The generator has no {what} {name!r}. Its {what}s: {listed}.")
    return matches


def read_estimates(signature: Signature, given: Mapping[str, Any]) -> Estimates:
    """From users' form: a number for a scalar; for a buffer, an extent or a (min, extent) for each numpy axis."""
    return {
        argument.name: scalar(argument, value) if argument.kind is ArgumentKind.SCALAR else region(argument, value)
        for name, value in given.items()
        for argument in named(signature, name, *ArgumentKind)
    }


def region(argument: Argument, axes: Any) -> Region:
    """A bare extent keeps the min that the generator estimates."""
    axes = [axes] if isinstance(axes, numbers.Integral) else axes
    if not isinstance(axes, Sequence) or len(axes) != argument.dimensions:
        raise TuneError(f"{argument.name} has {argument.dimensions} dimensions, but its shape is given as {axes!r}.")
    mins = [span.min for span in argument.region] if argument.region else [0] * len(axes)
    spans = []
    for default_min, axis in zip(mins, reversed(axes), strict=True):
        pair = axis if isinstance(axis, Sequence) else (default_min, axis)
        if len(pair) != 2 or not all(isinstance(number, numbers.Integral) for number in pair) or pair[1] < 1:
            raise TuneError(f"Each axis of {argument.name} takes a positive extent or (min, extent), not {axis!r}.")
        if pair[1] > _INT32 or not -_INT32 <= int(pair[0]) <= _INT32 - int(pair[1]):
            raise TuneError(f"An axis of {argument.name} goes past Halide's 32-bit coordinates.")
        spans.append(Span(int(pair[0]), int(pair[1])))
    return tuple(spans)


def scalar(argument: Argument, value: Any) -> Scalar:
    dtype, given = dtypes.numpy_type(argument.type), np.asarray(value)
    if given.ndim == 0 and given.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            converted = dtypes.representable(given.astype(dtype), argument.type)
        if dtype.kind == "f" or converted.item() == given.item():
            result: Scalar = converted.item()
            return result
    raise TuneError(f"{argument.name} is a scalar of type {argument.type}, which can't hold {value!r}.")


def changed_estimates(declared: Signature, shape: Signature) -> Estimates:
    return {name: value for name, value in shape.estimates.items() if value != declared.estimates.get(name)}


def with_expected(declared: Signature, estimates: Estimates, expected: Mapping[str, dtypes.Array]) -> Signature:
    """The outputs take the reference's shapes, unless those contradict estimates that still hold."""
    shape = with_estimates(declared, estimates)
    regions: Estimates = {}
    for output in shape.outputs:
        returned = expected[output.name].shape
        settled = output.name in estimates or not changed_estimates(declared, shape)
        if settled and output.region is not None and shape_of(output.region) != returned:
            raise TuneError(
                f"The reference's {output.name} has shape {returned}, but the estimates give "
                f"{shape_of(output.region)}. Arrays are in numpy's axis order, the reverse of Halide's."
            )
        regions[output.name] = region(output, returned)
    return with_estimates(shape, regions)


def require_room(arguments: list[Argument], memory_bytes: int) -> None:
    sizes = {
        argument.name: max(math.prod(shape_of(argument.region)), _reach(argument))
        * dtypes.storage_type(argument.type).itemsize
        for argument in arguments
        if argument.region is not None
    }
    if empty := [name for name, size in sizes.items() if size <= 0]:
        raise TuneError(f"The estimates of {', '.join(empty)} hold no values. Every extent must be 1 or more.")
    if _COPIES * sum(sizes.values()) > memory_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        raise TuneError(
            f"The workload is too large for this machine's memory: {largest} alone takes "
            f"{sizes[largest] / 2**30:,.1f} GiB, verifying takes {_COPIES} times the size of the buffers, and there "
            f"are {memory_bytes / 2**30:.1f} GiB. Pass smaller inputs= or estimates=."
        )


def _reach(argument: Argument) -> int:
    pairs = zip(argument.strides or (), argument.region or (), strict=False)
    return sum(stride * (span.extent - 1) for stride, span in pairs)


def following_outputs(before: Signature, estimates: Estimates) -> Estimates:
    """For the outputs that had a region, and that `estimates` leaves out while it changes the inputs."""
    shape = with_estimates(before, estimates)
    if [buffer.region for buffer in before.inputs] == [buffer.region for buffer in shape.inputs]:
        return {}
    return {
        output.name: guess
        for output in shape.outputs
        if output.name not in estimates and output.region and (guess := guess_output(output, before, shape))
    }


def guess_output(output: Argument, declared: Signature, shape: Signature) -> Region | None:
    """Carry a change in the inputs' shapes over to an output. None when nothing suggests a shape."""
    inputs = zip(declared.inputs, shape.inputs, strict=True)
    pairs = [(before.region, after.region or ()) for before, after in inputs]
    if output.region is None:
        return next((after[: output.dimensions] for _, after in pairs if len(after) >= output.dimensions), None)
    changes = [
        (dimension, old.extent, new.extent)
        for before, after in pairs
        if before is not None and before != after
        for dimension, (old, new) in enumerate(zip(before, after, strict=True))
    ]
    return tuple(
        Span(span.min, _follow(dimension, span.extent, changes)) for dimension, span in enumerate(output.region)
    )


def surprising_outputs(declared: Signature, shape: Signature, settled: Estimates) -> tuple[str, ...]:
    """A reference that crops or transposes by mistake would have only that part verified and timed."""
    surprises = []
    for before, output in zip(declared.outputs, shape.outputs, strict=True):
        guess = guess_output(before, declared, shape) if before.region and output.name not in settled else None
        actual, likely = output.array_shape, shape_of(guess or ())
        if any(not math.isclose(a, b, rel_tol=0.25, abs_tol=2) for a, b in zip(actual, likely, strict=False)):
            surprises.append(
                f"{output.name} takes the reference's shape, {actual}, though the inputs suggest {likely}. "
                "If that is meant, say so in estimates=."
            )
    return tuple(surprises)


def _follow(dimension: int, extent: int, changes: list[tuple[int, int, int]]) -> int:
    # An equal extent in any dimension is the better clue: a transpose or a row sum moves dimensions about.
    clues = sorted(changes, key=lambda change: (change[1] != extent, change[0] != dimension))
    if not clues or (clues[0][1] != extent and clues[0][0] != dimension):
        return extent
    _, old, new = clues[0]
    is_border = 4 * abs(old - extent) < old
    return max(1, extent + new - old if is_border else extent * new // old)


def other_sizes(shape: Signature) -> list[Estimates]:
    """Inputs a little smaller and odd, and about half the size. Short axes are channels or taps, and stay."""
    sizes: list[Estimates] = []
    for divisor in (1, 2):
        size: Estimates = {
            argument.name: tuple(
                Span(start, (extent // divisor - 2) | 1 if extent > _MIN_SHRINKABLE else extent)
                for start, extent in argument.region or ()
            )
            for argument in shape.inputs
        }
        if with_estimates(shape, size) != shape:
            sizes.append(size)
    return sizes
