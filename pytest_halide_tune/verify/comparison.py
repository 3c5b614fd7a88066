"""Whether an output is the reference's, within a tolerance."""

import sys
from dataclasses import dataclass, field

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.run.elements import Array

_DEFAULT_RTOL = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-4, "float64": 1e-9}
_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
_LOOSEST_RTOL = 3e-2
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Tolerance:
    """A value is right when |got - expected| <= atol + rtol * |expected|. None is the default for the type."""

    rtol: float | None = None
    atol: float | None = None
    # In place of the default atol, for integer outputs that are known to depend on rounding.
    slack: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (
                isinstance(value, int | float | np.number) and 0 <= value <= sys.float_info.max
            ):
                raise TuneError(f"{name} must be a number, 0 or more, not {value!r}.")

    def resolve(self, halide_type: str, expected: Array, fan_in: float) -> tuple[float, float]:
        """`fan_in` is input values per output value: how long a sum the pipeline may be doing."""
        default = 0.0
        if halide_type in _DEFAULT_RTOL:
            # Summed one by one, small terms are rounded away, and a tree of partial sums keeps them.
            long_sum = min(fan_in * _ROUNDING[halide_type] / 32, _LOOSEST_RTOL)
            default = max(_DEFAULT_RTOL[halide_type], long_sum)
        rtol = default if self.rtol is None else self.rtol
        # A value near zero carries the rounding of the larger terms that cancelled to make it.
        return rtol, min(rtol, default) * _typical_size(expected) if self.atol is None else self.atol


def _typical_size(values: Array) -> float:
    flat = values.reshape(-1)
    picks = np.random.default_rng(0).integers(flat.size, size=4096) if flat.size > 4096 else slice(None)
    sizes = np.abs(flat[picks].astype(np.float64))
    # Sentinels, such as the lowest float standing for "nothing here", are no guide to rounding.
    sizes = sizes[(sizes > 0) & (sizes < 1e15)]
    return float(np.median(sizes)) if sizes.size else 0.0


def wrong_values(got: Array, expected: Array, rtol: float, atol: float) -> Array:
    """A mask. NaN matches only NaN, and an infinity only itself."""
    wrong = np.array(got != expected, order="C")
    if (rtol or atol or got.dtype.kind == "f") and wrong.any():
        flat_wrong, flat_got, flat_expected = wrong.reshape(-1), got.reshape(-1), expected.reshape(-1)
        for start in range(0, wrong.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            with np.errstate(invalid="ignore", over="ignore"):
                a, b = flat_got[part].astype(np.float64), flat_expected[part].astype(np.float64)
                flat_wrong[part] &= ~np.isclose(a, b, rtol, atol, equal_nan=True)
    return wrong


def mostly_equal(got: Array, expected: Array) -> bool:
    """Rounding tips a few integers, however far. It does not move them all."""
    differing = got != expected
    return bool(np.abs(got[differing].astype(np.float64) - expected[differing]).sum() <= got.size / 2)


def describe_difference(name: str, wrong: Array, got: Array, expected: Array, rtol: float, atol: float) -> str:
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    text = (
        f"{np.count_nonzero(wrong)} of {wrong.size} values of {name} are wrong (rtol={rtol:.2g}, atol={atol:.2g}). "
        f"The first is at {list(first)} in numpy's order: got {got[first]!s}, expected {expected[first]!s}."
    )
    with np.errstate(invalid="ignore"):
        largest = np.abs(got[wrong].astype(np.float64) - expected[wrong]).max()
    if got.dtype.kind in "iu" and largest <= 1 < expected.max():
        return f"{text} None is off by more than 1; if they are rounded floats, allow that with atol=1."
    return f"{text} The largest difference is {largest:.3g}." if np.isfinite(largest) else text
