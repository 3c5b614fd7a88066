from dataclasses import replace

import numpy as np
import pytest

from pytest_halide_tune.ir.constraints import Constraints
from pytest_halide_tune.ir.model import Buffer, Constraint
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Range, Signature, Span
from pytest_halide_tune.workload import default_estimates, layouts
from pytest_halide_tune.workload.workload import describe_shape, regions_in


def buffer(name, *extents, kind=ArgumentKind.INPUT, strides=None):
    return Argument(name, kind, "uint8", len(extents), tuple(Span(0, extent) for extent in extents), strides=strides)


def strided(**rules):
    return Constraints(
        {name: Buffer(name, 1, tuple(Constraint("", "", stride) for stride in own)) for name, own in rules.items()}
    )


@pytest.mark.parametrize(
    ("extents", "rules", "wish", "strides"),
    [
        ((258, 9), ("1", "((a.stride.1/32)*32)"), None, (1, 288)),
        ((100, 9), ("1", "4096"), None, (1, 4096)),
        ((10, 9, 3), ("3", "", "1"), None, (3, 30, 1)),
        ((10, 9, 3), ("1", "", "4096"), None, (1, 10, 4096)),
        ((10, 9, 3), ("1", "(a.extent.0 + 6)", "(a.stride.1*a.extent.1)"), None, (1, 16, 144)),
        ((5, 100), ("1", "1"), None, (1, 1)),
        ((10, 9, 3), ("", "", ""), (3, 30, 1), (3, 30, 1)),
        ((10, 9, 3), ("1", "", ""), (3, 30, 1), (1, 10, 90)),
        ((10, 9), ("1", ""), (1, 64), (1, 64)),
        ((20, 9, 3), ("", "", ""), (3, 30, 1), (3, 60, 1)),
    ],
)
def test_strides_are_the_users_where_the_constraints_allow(extents, rules, wish, strides):
    shape, constraints = Signature((buffer("a", *extents, strides=wish),)), strided(a=rules)
    chosen = layouts.complete(shape, constraints)
    assert chosen.arguments[0].strides == strides
    assert constraints.breaches(chosen) == []


@pytest.mark.parametrize(("channels", "strides"), [(2, None), (1, (1, 16, 1))])
def test_strides_are_kept_where_a_bounds_query_would_not_give_them(channels, strides):
    shape, constraints = Signature((buffer("a", 16, 16, channels),)), strided(a=(str(channels), "", "1"))
    assert layouts.choose(shape, constraints, can_be_asked=True).arguments[0].strides == strides


def test_an_output_that_takes_any_strides_is_packed_as_the_input_is():
    shape = Signature((buffer("a", 10, 9, 3, strides=(3, 30, 1)), buffer("b", 8, 7, 3, kind=ArgumentKind.OUTPUT)))
    assert layouts.complete(shape, strided(a=("", "", ""), b=("", "", ""))).arguments[1].strides == (3, 24, 1)


def test_what_a_bounds_query_finds_is_left_to_it():
    shape, constraints = Signature((buffer("a", 100, 9),)), strided(a=("1", "4096"))
    chosen = (layouts.choose(shape, constraints, can_be_asked=asked).arguments[0].strides for asked in (True, False))
    assert list(chosen) == [None, (1, 4096)]


def test_overlapping_windows_hold_one_signal():
    windows = buffer("a", 3, 4, strides=(1, 1))
    stored = layouts.as_stored(windows, np.arange(12).reshape(4, 3))
    assert layouts.overlaps(windows) and not layouts.overlaps(replace(windows, strides=(1, 3)))
    assert (stored[1:, :-1] == stored[:-1, 1:]).all()


def test_free_buffers_conform_and_others_are_reported():
    rules = {"a": Constraint("0", "((a.extent.0/8)*8)", "1"), "b": Constraint("", "(a.extent.0 - 2)", "1")}
    constraints = Constraints({name: Buffer(name, 1, (rule,)) for name, rule in rules.items()})
    shape = Signature((buffer("b", 50), buffer("a", 1026)))
    assert [argument.region for argument in constraints.conform(shape, ["a", "b"]).arguments] == [
        ((0, 1030),),
        ((0, 1032),),
    ]
    assert constraints.breaches(constraints.conform(shape, ["a"])) == [
        "b.extent.0 is 50, and must be 1030, which is (a.extent.0 - 2)"
    ]


def test_scalars_start_at_their_default_and_stay_in_their_range():
    shape = Signature((Argument("n", ArgumentKind.SCALAR, "int32"), buffer("out", 4, kind=ArgumentKind.OUTPUT)))
    tried = default_estimates.candidate_estimates(shape, {"n": Range(5, 3, 9)}, Constraints())
    assert [estimates["n"] for estimates in tried] == [5, 6, 3, 8]


def test_a_filter_is_not_assumed_to_be_as_large_as_the_image():
    kinds = {"image": ArgumentKind.INPUT, "taps": ArgumentKind.INPUT, "out": ArgumentKind.OUTPUT}
    shape = Signature(tuple(Argument(name, kind, "float32", 2) for name, kind in kinds.items()))
    constraints = Constraints({"taps": Buffer("taps", 1, (Constraint("", "", "", is_reduced=True),) * 2)})
    first, second, _ = default_estimates.candidate_estimates(shape, {}, constraints)
    assert [[span.extent for span in first[name]] for name in kinds] == [[1024, 1024], [3, 3], [1024, 1024]]
    assert second["out"] == ((0, 128), (0, 128))


def test_a_workloads_regions_are_read_back_from_its_text():
    moved = replace(buffer("out.0", 4, 5, strides=(1, 32)), region=(Span(-3, 4), Span(2, 5)))
    shape = Signature((buffer("a", 7, 9), Argument("k", ArgumentKind.SCALAR, "int32", 0, value=2), buffer("b"), moved))
    assert regions_in(describe_shape(shape)) == {
        argument.name: argument.region for argument in shape.arguments if argument.name != "k"
    }
