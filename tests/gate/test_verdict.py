import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pytest_halide_tune.gate.statistics import Ratio, combine, student_t
from pytest_halide_tune.gate.verdict import Test, Verdict, decide, drift, verdict_of
from pytest_halide_tune.measure.log_ratios import LogRatio, paired_log_ratio

THREE_PERCENT = Test(1.03)


def readings(*ratios, error=0.001):
    return [LogRatio(math.log(ratio), error) for ratio in ratios]


def simulate(rng, ratio, spread, test, most=40):
    taken = []
    while True:
        taken.append(LogRatio(rng.gauss(math.log(ratio), spread), spread / 3))
        if verdict := decide(taken, test, out_of_time=len(taken) >= most):
            return verdict


@given(st.lists(st.floats(1e-6, 1e3), min_size=3, max_size=50), st.floats(0.1, 10))
def test_pairing_divides_out_whatever_slows_a_round(load, ratio):
    reading = paired_log_ratio([ratio * seconds for seconds in load], load)
    assert reading.value == pytest.approx(math.log(ratio), abs=1e-9)
    assert reading.standard_error == pytest.approx(0, abs=1e-9)


def test_one_freak_among_five_samples_does_not_set_the_error():
    assert paired_log_ratio([0.89, 0.995, 1.0, 1.005, 1.01], [1] * 5).standard_error < 0.015


def test_a_readings_error_is_that_of_a_median():
    rng = random.Random(1)
    reading = paired_log_ratio([math.exp(rng.gauss(0, 0.1)) for _ in range(40_000)], [1.0] * 40_000)
    assert reading.standard_error == pytest.approx(math.sqrt(math.pi / 2) * 0.1 / 200, rel=0.15)


@given(st.integers(1, 200), st.floats(0.5, 0.999999))
def test_students_t_is_scipys(freedom, confidence):
    assert student_t(freedom, confidence) == pytest.approx(stats.t.ppf((1 + confidence) / 2, freedom), rel=1e-6)


def test_few_processes_give_students_interval():
    ratios = [1.0, 1.04, 1.1, 1.05]
    logs = list(map(math.log, ratios))
    low, high = stats.t.interval(0.95, 3, sum(logs) / 4, stats.sem(logs))
    combined = combine(readings(*ratios))
    assert (combined.low, combined.high) == pytest.approx((math.exp(low), math.exp(high)))


def test_processes_that_agree_by_luck_are_not_believed():
    assert combine(readings(1.1, 1.1, 1.1, error=0.1)).low < 1


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ((1.0, 1.0), None),
        ((1.0, 1.001, 0.999), Verdict.UNCHANGED),
        ((0.9, 0.901, 0.899), Verdict.IMPROVED),
        ((2.0, 2.001, 1.999), None),
        ((2.0, 2.001, 1.999, 2.0), None),
        ((2.0, 2.001, 1.999, 2.0, 2.0), Verdict.REGRESSED),
        ((2.0, 2.001, 1.999, 1.0, 1.0), Verdict.INCONCLUSIVE),
        ((0.8, 1.3, 1.0), Verdict.INCONCLUSIVE),
        ((1.04, 1.1, 1.12, 1.16), Verdict.REGRESSED),
        ((1.03, 1.04, 1.05, 1.06), Verdict.INCONCLUSIVE),
        ((0.9, 1.2, 1.5), Verdict.INCONCLUSIVE),
        ((1.0, 1.001, 3.0, 0.999, 1.0), Verdict.UNCHANGED),
    ],
)
def test_verdicts_when_time_is_up(ratios, verdict):
    assert decide(readings(*ratios), THREE_PERCENT, out_of_time=True) is verdict


def test_noise_asks_for_more_while_there_is_time():
    assert decide(readings(0.8, 1.3, 1.0), THREE_PERCENT, out_of_time=False) is None


def test_many_variants_ask_for_more_evidence():
    taken = readings(1.06, 1.062, 1.058, 1.064, 1.056)
    assert decide(taken, THREE_PERCENT, out_of_time=False) is Verdict.REGRESSED
    assert decide(taken, Test(1.03, family=1000), out_of_time=False) is None


def test_error_rates_when_processes_differ_by_two_percent():
    rng = random.Random(0)
    same = [simulate(rng, 1.0, 0.02, Test(1.03, 2)) for _ in range(1000)]
    slower = [simulate(rng, 1.05, 0.02, Test(1.03, 2)) for _ in range(300)]
    assert Verdict.REGRESSED not in same
    assert slower.count(Verdict.REGRESSED) >= 0.95 * len(slower)


def test_strict_passes_only_what_was_shown_to_be_no_slower():
    assert [verdict.value for verdict in Verdict if verdict.fails(strict=False)] == ["regressed", "incomparable"]
    assert [verdict.value for verdict in Verdict if not verdict.fails(strict=True)] == ["unchanged", "improved"]


def test_reading_off_an_interval():
    intervals = [(0.5, 0.7), (0.7, 1.1), (1.1, 1.4), (1.3, 1.4)]
    verdicts = [verdict_of(Ratio(low, low, high), 1.25).value for low, high in intervals]
    assert verdicts == ["improved", "unchanged", "inconclusive", "regressed"]


def test_drift_is_measured_from_the_best_since_the_last_break():
    def unnamed(*ratios):
        return drift([(ratio, "") for ratio in ratios])

    assert unnamed(None, *[1.02] * 10) == pytest.approx(1.02**10)
    assert unnamed(None, 0.5, 1.1) == pytest.approx(1.1)
    assert unnamed(None, 2.0, None, 0.9) == 1


def test_code_that_comes_back_has_not_drifted():
    assert drift([(None, "a"), (10.1, "b"), (0.108, "a")]) == 1
    assert drift([(None, "a"), (10.1, "b"), (0.108, "a"), (1.02, "c")]) == pytest.approx(1.02)
    assert drift([(None, "a"), (None, "b"), (2.0, "a")]) == 2


@pytest.mark.parametrize(
    ("speedup", "minimum", "passes"),
    [(1.1, 1.5, False), (0.8, 1.5, False), (9, 1000, False), (1.6, 1.5, True), (0.95, 0.9, True), (0.8, 0.9, False)],
)
def test_a_speedup_is_held_to_its_minimum(speedup, minimum, passes):
    readings = [LogRatio(-math.log(speedup) + 0.001 * index, 0.001) for index in range(8)]
    assert decide(readings, Test(1 / minimum), out_of_time=False).is_no_slower == passes
