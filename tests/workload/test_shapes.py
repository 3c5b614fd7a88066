import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Span, with_estimates
from pytest_halide_tune.workload import sizing
from pytest_halide_tune.workload.dense_layout import strides_for


def region(*extents):
    return tuple(Span(0, extent) for extent in extents)


@pytest.mark.parametrize(
    ("asked_region", "asked", "strides"),
    [
        ((8, 4, 3), (1, 8, 32), (1, 10, 40)),
        ((10, 4, 3), (3, 10, 1), (3, 30, 1)),
        ((8, 4, 3), (3, 24, 1), (3, 30, 1)),
        ((10, 4, 3), (1, 16, 40), (1, 16, 64)),
        ((10, 4, 3), (1, 10, 4096), (1, 10, 4096)),
    ],
    ids=["dense", "interleaved", "interleaved rows", "padded rows", "padded planes"],
)
def test_strides_follow_the_constraints(asked_region, asked, strides):
    assert strides_for(region(10, 4, 3), region(*asked_region), asked) == strides


@pytest.mark.parametrize(
    ("source", "output", "given", "guess"),
    [
        ((100, 50), (100, 50), (30, 20), (30, 20)),
        ((102, 52), (100, 50), (1002, 22), (1000, 20)),
        ((100, 60), (50, 30), (40, 20), (20, 10)),
        ((100, 50), (50, 100), (30, 20), (20, 30)),
        ((100, 50), (50,), (30, 20), (20,)),
    ],
    ids=["same", "border", "halved", "transposed", "row sums"],
)
def test_an_output_follows_its_input(source, output, given, guess):
    out = Argument("out", ArgumentKind.OUTPUT, "float32", len(output), region(*output))
    declared = Signature((Argument("src", ArgumentKind.INPUT, "float32", 2, region(*source)), out))
    assert sizing.guess_output(out, declared, with_estimates(declared, {"src": region(*given)})) == region(*guess)


def test_shapes_are_in_numpys_order_and_keep_the_estimated_mins():
    argument = Argument("src", ArgumentKind.INPUT, "uint8", 2, (Span(-5, 10), Span(7, 10)))
    assert sizing.region(argument, (3, 4)) == (Span(-5, 4), Span(7, 3))
    assert sizing.region(argument, ((1, 3), 4)) == (Span(-5, 4), Span(1, 3))


@pytest.mark.parametrize("value", [256, -1, 0.5, "1", [1]])
def test_a_scalar_must_fit_its_type(value):
    with pytest.raises(TuneError, match="can't hold"):
        sizing.scalar(Argument("level", ArgumentKind.SCALAR, "uint8"), value)
