"""Data that uniform noise leaves out. Pure functions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from pytest_halide_tune.ir.signature import Argument, Range, Scalar
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dtypes import Array

# Below 1 in every type of float, so that it still indexes a table.
_HIGHEST_FRACTION = 1 - 2.0**-8
_LARGE_FLOAT = 4.0
_HIGHEST_INDEX = 15
_PATCHES_ALONG_AN_AXIS = 6
_LONGEST_CHANNEL_AXIS = 4
_TIED_VALUES = 3
_SHARE_OF_NANS = 1 / 16
# Far more than rounding, and far less than a mistake.
_FLOAT_NUDGE = {"float64": 2.0**-24, "float32": 2.0**-14, "float16": 2.0**-8, "bfloat16": 2.0**-6}


class DataKind(Enum):
    SIGNS = "negative and large values"
    EXTREMES = "zeros and extremes"
    FLAT = "flat regions"
    # The others can't make a long sum overflow, or come to nothing.
    HIGHEST = "the largest value in every element"
    ZEROS = "zeros everywhere"
    OTHER = "other values"
    TIES = "ties"
    NANS = "NaNs"


@dataclass(frozen=True)
class Domain:
    """The values that an input may take."""

    halide_type: str
    low: float
    high: float

    @classmethod
    def of(cls, halide_type: str, *, is_confined: bool) -> "Domain":
        """Confined, it is the range of the seeded data."""
        dtype = dtypes.numpy_type(halide_type)
        if dtype.kind == "f":
            return cls(halide_type, *((0, _HIGHEST_FRACTION) if is_confined else (-_LARGE_FLOAT, _LARGE_FLOAT)))
        if dtype.kind == "b":
            return cls(halide_type, 0, 1)
        if dtype.itemsize <= 2:
            return cls(halide_type, np.iinfo(dtype).min, np.iinfo(dtype).max)
        # Halide leaves their overflow undefined.
        return cls(halide_type, 0 if is_confined or dtype.kind == "u" else -_HIGHEST_INDEX, _HIGHEST_INDEX)

    def draw(self, kind: DataKind, shape: tuple[int, ...], rng: "np.random.Generator") -> Array:
        extremes = self._typed(np.array([self.low, 0, self.high]))
        if kind in (DataKind.SIGNS, DataKind.OTHER):
            return self._uniform(shape, rng)
        if kind is DataKind.NANS:
            return self._typed(np.where(rng.random(shape) < _SHARE_OF_NANS, np.nan, self._uniform(shape, rng)))
        if kind is DataKind.TIES:
            return np.asarray(
                self._uniform((_TIED_VALUES,), rng)[rng.integers(_TIED_VALUES, size=shape, dtype=np.uint8)]
            )
        if kind is DataKind.EXTREMES:
            return np.asarray(extremes[rng.integers(3, size=shape, dtype=np.uint8)])
        if kind is not DataKind.FLAT:
            return np.full(shape, extremes[2 if kind is DataKind.HIGHEST else 1])
        counts = [1 if side <= _LONGEST_CHANNEL_AXIS else min(side // 2, _PATCHES_ALONG_AN_AXIS) for side in shape]
        patches = self._uniform((math.prod(counts),), rng)
        places = rng.permutation(patches.size)[: patches.size // 2]
        patches[places] = np.resize(extremes[::-1], len(places))
        patches = patches.reshape(counts)
        for axis, (side, count) in enumerate(zip(shape, counts, strict=True)):
            patches = patches.take(np.arange(side) * count // side, axis)
        return patches

    def nudged(self, values: Array, rng: "np.random.Generator") -> tuple[Array, Array]:
        """Each value moved a little one way, and then the other. That breaks every tie in both directions."""
        steps = rng.random(values.shape, np.float32) * 2 - 1
        if self.halide_type in _FLOAT_NUDGE:
            steps = steps * _FLOAT_NUDGE[self.halide_type] * np.maximum(np.abs(values), 1)
        else:
            steps = np.sign(steps)
        up, down = (self._typed(np.clip(values + way * steps, self.low, self.high)) for way in (1, -1))
        return up, down

    def _uniform(self, shape: tuple[int, ...], rng: "np.random.Generator") -> Array:
        if self.halide_type in _FLOAT_NUDGE:
            return self._typed(self.low + (self.high - self.low) * rng.random(shape, np.float32))
        return self._typed(rng.integers(int(self.low), int(self.high), shape, np.int32, endpoint=True))

    def _typed(self, values: Array) -> Array:
        return dtypes.representable(np.asarray(values, dtypes.numpy_type(self.halide_type)), self.halide_type)


@dataclass(frozen=True)
class Variation:
    """Data of one kind for some of a workload's inputs, and other values for some of its scalars."""

    kind: DataKind
    domains: Mapping[Argument, Domain]
    scalars: Mapping[str, Scalar] = field(default_factory=dict)

    def __str__(self) -> str:
        data = [f"{self.kind.value} in {', '.join(argument.name for argument in self.domains)}"] * bool(self.domains)
        return " and ".join([*(f"{name}={value}" for name, value in self.scalars.items()), *data])

    def draw(self) -> dict[str, Array]:
        return {
            argument.name: domain.draw(
                self.kind, argument.array_shape, np.random.default_rng([*argument.name.encode()])
            )
            for argument, domain in self.domains.items()
        }

    def nudged(self, data: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """Where ties are the point, equal values stay equal."""
        rng, up, down = np.random.default_rng(0), {}, {}
        for argument, domain in self.domains.items():
            if self.kind is DataKind.TIES:
                values, places = np.unique(data[argument.name], return_inverse=True)
                pair = [way[places].reshape(data[argument.name].shape) for way in domain.nudged(values, rng)]
            else:
                pair = list(domain.nudged(data[argument.name], rng))
            up[argument.name], down[argument.name] = pair
        return up, down

    def parts(self) -> Iterator["Variation"]:
        """With one scalar at a time, and then with none."""
        if len(self.scalars) > 1:
            yield from (replace(self, scalars={name: value}) for name, value in self.scalars.items())
        if self.scalars and self.domains:
            yield replace(self, scalars={})


def other_value(scalar: Argument, declared: Range | None, way: int, place: int) -> Scalar:
    """Near its own, since a generator seldom declares what it takes. Its `place` makes equal scalars differ."""
    value, dtype = scalar.value or 0, dtypes.numpy_type(scalar.type)
    if dtype.kind == "b":
        return bool(value) != (way < 0)
    _, low, high = declared or Range(None, None, None)
    step = way * ((0.25 + place % 8 / 32) * (abs(value) or 1) if dtype.kind == "f" else 1 + place % 2)
    others = (other for other in (value + step, value - step, high if way > 0 else low) if other is not None)
    return next((held for other in others if (held := held_value(scalar, declared, other)) is not None), value)


def held_value(scalar: Argument, declared: Range | None, value: Scalar) -> Scalar | None:
    """As the scalar's type holds it. None if that, or its declared range, can't."""
    dtype, (_, low, high) = dtypes.numpy_type(scalar.type), declared or Range(None, None, None)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
    is_within = (low is None or low <= value) and (high is None or value <= high)
    return dtypes.representable(np.array([value], dtype), scalar.type).item() if is_within else None
