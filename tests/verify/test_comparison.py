import numpy as np
import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.verify.comparison import Noise, Tolerance, compare, typical_size, wrong_values
from pytest_halide_tune.workload import dtypes


def count_wrong(got, expected, tolerance=None, fan_in=1):
    rtol, atol = (tolerance or Tolerance()).resolve(str(got.dtype), typical_size(expected), fan_in)
    return np.count_nonzero(wrong_values(got, expected, rtol, atol))


def test_the_order_of_a_sum_is_forgiven_and_a_wrong_tap_is_not():
    terms = np.random.default_rng(0).standard_normal((500, 1000), np.float32)
    in_order = np.cumsum(terms, axis=1)[:, -1]
    assert not np.array_equal(terms.sum(axis=1), in_order)
    assert count_wrong(terms.sum(axis=1), in_order, fan_in=1000) == 0
    assert count_wrong(terms[:, 1:].sum(axis=1), in_order, fan_in=1000) > 490


def test_nan_and_infinity_match_only_themselves():
    values = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    assert count_wrong(values, values) == 0
    assert count_wrong(np.roll(values, 1), values) == 4


def test_sentinels_do_not_loosen_the_tolerance():
    expected = np.array([-3e38] * 9 + [1], np.float32)
    assert count_wrong(expected + 1, expected) == 1


def test_integers_are_exact_unless_the_user_says_otherwise():
    big = np.array([2**62], np.int64)
    assert count_wrong(big + 1, big) == 1
    pixels = np.array([0, 200], np.uint8)
    assert count_wrong(pixels + 1, pixels, Tolerance(atol=1)) == 0
    assert count_wrong(pixels - 1, pixels, Tolerance(atol=1)) == 1
    assert "atol=1" in compare("out", "uint8", pixels + 1, pixels, Tolerance(), 1).advice


@pytest.mark.parametrize(
    ("up", "down", "step", "noise", "passes"),
    [
        (7, 0, 1, Noise(), True),
        (3000, 3100, 1, Noise(), True),
        (3000, 0, 1, Noise(), False),
        (50_000, 50_000, 1, Noise(), False),
        (7, 0, 2, Noise(), False),
        (7, 0, 1, None, False),
        (50_000, 0, 1, Noise(count=40_000), True),
        (0, 450_000, 1, Noise(count=110_000), False),
    ],
)
def test_rounding_tips_few_integers_and_either_way_unless_more_was_measured(up, down, step, noise, passes):
    expected = np.full(10**6, 100, np.uint8)
    got = expected.copy()
    got[:up] += step
    got[up : up + down] -= step
    assert passes is not bool(
        compare("out", "uint8", got, expected, Tolerance(noise={"out": noise} if noise else {}), 1).difference
    )


@pytest.mark.parametrize("bad", [-1, float("nan"), "1e-3"])
def test_a_bad_tolerance_is_refused(bad):
    with pytest.raises(TuneError, match="rtol must be"):
        Tolerance(rtol=bad)


def test_bfloat16_is_the_top_half_of_a_float32():
    stored = dtypes.to_storage(np.array([1.0, -2.5], np.float32), "bfloat16")
    assert stored.tolist() == [0x3F80, 0xC020]
    assert dtypes.from_storage(stored, "bfloat16").tolist() == [1.0, -2.5]
