import pytest

from pytest_halide_tune.gate.baselines import Costs
from pytest_halide_tune.gate.costs import Cost, compare
from pytest_halide_tune.gate.settings import GateSettings

BEFORE = Costs(100_000, 50_000, 2.0, "a")


def verdicts(today, earlier=BEFORE, **thresholds):
    found = compare(today, earlier, GateSettings(**thresholds), lambda _: None)
    return {change.cost: change.verdict and change.verdict.value for change in found}


def test_with_no_threshold_only_what_moved_is_shown_and_nothing_is_judged():
    assert verdicts(Costs(101_000, 50_040, 2.4, "b")) == {}
    assert verdicts(Costs(200_000, 25_000, 4.0, "b")) == dict.fromkeys(Cost)
    assert verdicts(Costs(100_000, 50_000, 4.0, "a")) == {}


@pytest.mark.parametrize(
    ("peak", "percent", "verdict"),
    [(100_000, 0, "unchanged"), (100_001, 0, "regressed"), (110_000, 10, "unchanged"), (50_000, 10, "improved")],
)
def test_memory_is_gated_exactly(peak, percent, verdict):
    assert verdicts(Costs(peak, 50_000, 2.0, "a"), memory_threshold=percent) == {Cost.MEMORY: verdict}


def test_memory_where_there_was_none_is_a_regression():
    assert verdicts(BEFORE, Costs(0, 50_000, 2.0, "a"), memory_threshold=900) == {Cost.MEMORY: "regressed"}


def test_a_compile_time_that_was_not_raced_gets_the_wide_threshold():
    assert verdicts(Costs(100_000, 50_000, 2.4), compile_threshold=5) == {Cost.COMPILING: "unchanged"}
    assert verdicts(Costs(100_000, 50_000, 2.6), compile_threshold=5) == {Cost.COMPILING: "regressed"}


def test_a_gated_cost_with_nothing_to_compare_does_not_pass_for_unchanged():
    assert verdicts(BEFORE, None, size_threshold=5) == {Cost.SIZE: "incomparable"}
