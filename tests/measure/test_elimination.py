import math
import random

import pytest

from pytest_halide_tune.measure.elimination import Elimination, Times
from pytest_halide_tune.measure.screen import batch_size


def times(seconds, rounds, noise=0.02, **stages):
    rng = random.Random(seconds)
    return Times(0, [seconds * math.exp(rng.gauss(0, noise)) for _ in range(rounds)], [stages] * rounds)


def left(everyone, reach=-0.012, parts=None, is_quick=True):
    return Elimination(everyone, {label: (parts or {}).get(label, ()) for label in everyone}).still_in(
        reach, is_quick=is_quick
    )


def test_losers_leave_and_the_anchor_stays():
    everyone = {"anchor": times(1.0, 4), "fast": times(0.5, 4), "better": times(0.9, 4), "slow": times(1.2, 4)}
    assert left(everyone) == ["anchor", "fast", "better"]
    assert left(everyone, 0.04, is_quick=False) == ["anchor", "fast"]


def test_on_a_noisy_machine_one_bad_sample_is_not_enough():
    assert left({"anchor": Times(0, [1.0]), "unlucky": Times(0, [1.1]), "slow": Times(0, [2.0])}) == [
        "anchor",
        "unlucky",
    ]


def test_one_that_is_slower_in_all_stays_for_a_stage_that_is_faster():
    everyone = {"anchor": times(1.0, 4, a=0.2, b=0.8), "mixed": times(1.5, 4, **{"a$1": 0.1, "b": 1.4})}
    assert left(everyone) == left(everyone, parts={"mixed": [["b"]]}) == ["anchor"]
    assert left(everyone, parts={"mixed": [["a"], ["b"]]}) == ["anchor", "mixed"]


def test_a_slow_candidate_is_not_batched_like_a_fast_one():
    assert [batch_size(seconds, 1e-6) for seconds in (1e-6, 2e-6, 0.02)] == [pytest.approx(200, abs=1)] * 2 + [1]
