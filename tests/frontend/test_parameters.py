import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.parameter_sets import expand, parse
from pytest_halide_tune.frontend.variant import Parameter, ParameterKind, as_text


def test_grids_and_lists():
    assert expand({"a": range(2), "b": "xy"}) == [{"a": 0, "b": "xy"}, {"a": 1, "b": "xy"}]
    assert expand([{"a": [1, 2]}, {}]) == [{"a": [1, 2]}, {}]


@pytest.mark.parametrize("params", [{"a": []}, [], "a=1", [1]])
def test_params_that_name_no_variant_are_refused(params):
    with pytest.raises(TuneError):
        expand(params)


@pytest.mark.parametrize(
    ("text", "sets"),
    [
        ("a=1;b=2 a=3", [{"a": "1", "b": "2"}, {"a": "3"}]),
        (" a = 1; b=0.5, 1,2;", [{"a": "1", "b": "0.5,1,2"}]),
        ("name='x = y' name=", [{"name": "x = y"}, {"name": ""}]),
    ],
)
def test_args(text, sets):
    assert parse(text) == sets


@pytest.mark.parametrize("text", ["", "a", "=1", "a=1;a=2", "a='1"])
def test_bad_args(text):
    with pytest.raises(TuneError):
        parse(text)


@given(st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False))
def test_a_value_survives_the_command_line(value):
    kind = ParameterKind[type(value).__name__.upper()]
    converted = Parameter(kind, None).convert(as_text(value))
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(("kind", "value"), [("INT", 0.5), ("INT", True), ("BOOL", "2"), ("FLOAT", "nan")])
def test_a_value_is_never_bent_to_fit(kind, value):
    with pytest.raises(ValueError, match=r"."):
        Parameter(ParameterKind[kind], None).convert(value)
