import pytest

from pytest_halide_tune.ir.expressions import evaluate, names_in

VALUES = {"a.stride.1": 258, "out$1.extent.0": 10, "flag": True, "gain": 0.5}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("((a.stride.1/32)*32)", 256),
        ("(-7/2)", -4),
        ("(-7 % 2)", 1),
        ("(7/0)", 0),
        ("max(out$1.extent.0*3, 64)", 64),
        ("(uint1)flag", True),
        ("!(uint1)flag", False),
        ("((float32)gain < 1.000000f)", True),
        ("((a.stride.1 == 258) && (out$1.extent.0 != (uint8)10))", False),
        ("select((a.stride.1 > 4) || false, 1, 2)", 1),
        ("", None),
        ("unknown.min.0", None),
        ("(let t = 3 in t)", None),
        ("__import__(1)", None),
    ],
)
def test_an_expression_has_halides_value_or_none(text, value):
    assert evaluate(text, VALUES) == value


def test_functions_and_types_are_not_names():
    assert names_in("max(int32((uint8)n), a.extent.0 + 1)") == {"n", "a.extent.0"}
