"""Halide's element types in numpy, which has no bfloat16: those are float32 outside the runner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BFLOAT = "bfloat16"


def numpy_type(halide_type: str) -> np.dtype[Any]:
    """What users give and get."""
    return np.dtype("float32" if halide_type == _BFLOAT else halide_type)


def storage_type(halide_type: str) -> np.dtype[Any]:
    """What is in memory. Bools are bytes, since numpy would read a poisoned one as True."""
    return np.dtype({_BFLOAT: "uint16", "bool": "uint8"}.get(halide_type, halide_type))


def to_storage(values: Array, halide_type: str) -> Array:
    if halide_type == _BFLOAT:
        values = np.asarray(values.view(np.uint32) >> 16)
    return values.astype(storage_type(halide_type), copy=False)


def from_storage(stored: Array, halide_type: str) -> Array:
    if halide_type == _BFLOAT:
        return np.asarray(stored.astype(np.uint32) << 16).view(np.float32)
    return stored


def representable(values: Array, halide_type: str) -> Array:
    """The values as the pipeline will see them."""
    return from_storage(to_storage(values, halide_type), halide_type) if halide_type == _BFLOAT else values


def seeded(halide_type: str, shape: tuple[int, ...], rng: "np.random.Generator") -> Array:
    dtype = numpy_type(halide_type)
    if dtype.kind == "f":
        drawn = rng.random(shape, dtype=np.float64 if dtype.itemsize == 8 else np.float32)
        # Rounding to float16 would otherwise reach 1, which is past the end of a table that the value indexes.
        below_one = np.minimum(drawn, 1 - np.finfo(dtype).epsneg)
        return representable(np.asarray(below_one, dtype), halide_type)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    # Narrow integers are pixels. Wide ones are mostly indices or counts, and would overflow if summed.
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 15)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
