import pytest

from pytest_halide_tune.gate.costs import Cost, CostChange
from pytest_halide_tune.gate.decision import Role
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.report.costs import describe_change


@pytest.mark.parametrize(("now", "earlier", "unknown"), [(0, None, "the earlier one"), (None, 4096, "it")])
def test_a_cost_that_is_not_gated_names_the_side_that_is_unknown(now, earlier, unknown):
    text = describe_change(Role.MANUAL, CostChange(Cost.MEMORY, now, earlier, 5, Verdict.INCOMPARABLE))
    assert text == f"manual's peak memory was not gated, since {unknown} is not known."
