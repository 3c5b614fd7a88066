"""Whether an output is the reference's, within a tolerance."""

import math
import sys
from dataclasses import dataclass, field

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.workload.dtypes import Array

_DEFAULT_RTOL = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-4, "float64": 1e-9}
ROUNDING_UNIT = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
LOOSEST_RTOL = 3e-2
_CHUNK = 1 << 18
# Rounding may change this share of an integer output, even if no build showed it doing so.
_RARE = 1e-2
# This share may all be off in the same direction.
_RARE_ONE_WAY = 5e-4
_TIES = 2e-2
_AMPLIFIED = (
    "The pipeline amplifies rounding: computed more precisely on the CPU, {count} of its own values move, by up to "
    "{largest:.3g}. So no two devices or schedules need agree. Make that step exact, as with an integer hash in place "
    "of a sine's fraction, or allow for it with atol."
)

# Places in the flattened output, each with a value that rounding can give it.
Ties = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Noise:
    """What rounding alone does to an output."""

    # How far that may put a value off.
    slack: float = 1.0
    # Between builds that differ only in their rounding: how many values were not the same, and by how much at most.
    count: int = 0
    largest: float = 0.0
    # Where it decides a threshold or a comparison, and so may put a value off by any amount.
    ties: Ties = ()


@dataclass(frozen=True)
class Tolerance:
    """A value is right when |got - expected| <= atol + rtol * |expected|. None is the default for the type."""

    rtol: float | None = None
    atol: float | None = None
    # For the outputs that are known to depend on rounding.
    noise: dict[str, Noise] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (
                isinstance(value, int | float | np.number) and 0 <= value <= sys.float_info.max
            ):
                raise TuneError(f"{name} must be a number, 0 or more, not {value!r}.")

    def resolve(self, halide_type: str, typical: float, fan_in: float) -> tuple[float, float]:
        default = 0.0
        if halide_type in _DEFAULT_RTOL:
            # The errors of a long sum add up as a random walk does, at the least.
            long_sum = min(math.sqrt(fan_in) * ROUNDING_UNIT[halide_type], LOOSEST_RTOL)
            default = max(_DEFAULT_RTOL[halide_type], long_sum)
        rtol = default if self.rtol is None else self.rtol
        # A value near zero carries the rounding of the larger terms that cancelled to make it.
        return rtol, min(rtol, default) * typical if self.atol is None else self.atol


@dataclass(frozen=True)
class Comparison:
    # Empty if the output is right.
    difference: str = ""
    # The likely cause, if the difference suggests one.
    advice: str = ""
    # What it needed to be right, of its noise's.
    slack: float = 0.0
    # No measurement of the rounding could make it right.
    is_gross: bool = False
    # So few values are wrong that all may be at ties.
    is_sparse: bool = False


def compare(
    name: str, halide_type: str, got: Array, expected: Array, tolerance: Tolerance, fan_in: float
) -> Comparison:
    if np.array_equal(got, expected):
        return Comparison()
    typical, is_float = typical_size(expected), halide_type in ROUNDING_UNIT
    rtol, atol = tolerance.resolve(halide_type, typical, fan_in)
    if not (wrong := wrong_values(got, expected, rtol, atol)).any():
        return Comparison()
    noise, is_open = tolerance.noise.get(name), (tolerance.rtol if is_float else tolerance.atol) is None
    is_tied = _at_ties(got, expected, noise.ties if noise else (), rtol, atol)
    if not (wrong := wrong & ~is_tied).any():
        return Comparison()
    with np.errstate(invalid="ignore"):
        steps = got[wrong].astype(np.float64) - expected[wrong]
    if noise and is_open and (is_float or _looks_like_rounding(steps, got.size, noise)):
        atol += noise.slack
        if not (wrong := wrong_values(got, expected, rtol, atol) & ~is_tied).any():
            return Comparison(slack=noise.slack)
    advice = ""
    if noise and noise.largest > noise.slack and len(steps) <= 10 * noise.count:
        advice = _AMPLIFIED.format(count=noise.count, largest=noise.largest)
    elif not is_float and np.abs(steps).max() <= 1 < expected.max():
        advice = (
            f"None is off by more than 1: {(steps > 0).sum()} are too high, and {(steps < 0).sum()} "
            "too low. Rounding tips only a few values, and either way, so look for a truncation where the reference "
            "rounds, or the like. If it is meant, allow it with atol=1."
        )
    is_slight = np.abs(steps).max() <= LOOSEST_RTOL * typical if is_float else np.abs(steps).sum() <= got.size / 2
    difference = describe_difference(name, wrong, got, expected, rtol, atol)
    is_sparse = np.count_nonzero(wrong) <= most_ties(got.size) and np.isfinite(steps).all()
    return Comparison(difference, advice, is_gross=not (is_open and is_slight), is_sparse=bool(is_sparse))


def most_ties(size: int) -> float:
    """With more, the output is rounding's and not the algorithm's."""
    return max(1, _TIES * size)


def _at_ties(got: Array, expected: Array, ties: Ties, rtol: float, atol: float) -> Array:
    """A mask of the places where both have a value that rounding can give."""
    masks = np.zeros((2, got.size), bool)
    places, values = np.array([place for place, _ in ties], int), np.array([value for _, value in ties])
    for mask, array in zip(masks, (got, expected), strict=True):
        mask[places[np.isclose(array.reshape(-1)[places], values, rtol, atol)]] = True
    return np.asarray(masks.all(axis=0).reshape(got.shape))


def _looks_like_rounding(steps: Array, size: int, noise: Noise) -> bool:
    """Rounding tips few integers, and as many up as down. Where exact ties make it do more, that has been measured."""
    chance, one_way = 5 * math.sqrt(len(steps)), abs(float(np.sign(steps).sum()))
    is_rare = len(steps) <= max(_RARE * size, min(4 * noise.count, 0.6 * size))
    return is_rare and one_way <= chance + max(_RARE_ONE_WAY * size, 2 * noise.count)


def typical_size(values: Array) -> float:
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


def describe_difference(name: str, wrong: Array, got: Array, expected: Array, rtol: float, atol: float) -> str:
    first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    where = f"The first is at {list(first)} in numpy's order:" if first else "It"
    text = (
        f"{np.count_nonzero(wrong)} of {wrong.size} values of {name} are wrong (rtol={rtol:.2g}, atol={atol:.2g}). "
        f"{where} got {got[first]!s}, expected {expected[first]!s}."
    )
    with np.errstate(invalid="ignore"):
        largest = np.abs(got[wrong].astype(np.float64) - expected[wrong]).max()
    return f"{text} The largest difference is {largest:.3g}." if np.isfinite(largest) else text
