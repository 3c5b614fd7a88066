from types import SimpleNamespace as Fake

import pytest

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.tune.tune import _gives_way

WINNER = Recipe("Li2018")


@pytest.mark.parametrize(
    ("value", "high", "incumbent", "gives_way"),
    [(1.0, 1.02, None, True), (1.0, 1.02, WINNER, False), (0.9, 0.95, WINNER, True), (1.02, 1.06, None, False)],
)
def test_a_tie_with_manual_keeps_only_the_baselines_schedule(value, high, incumbent, gives_way):
    outcome = Fake(speedup=Fake(value=value, high=high), row=lambda _: Fake(candidate=Fake(recipe=WINNER)))
    assert _gives_way(outcome, (incumbent, MANUAL)) == gives_way
