"""Which stage is blamed, given the measurements."""

from dataclasses import replace

import pytest

from pytest_halide_tune.explain.outline import FuncOutline, Outline
from pytest_halide_tune.explain.stages import ProfiledCode, profile_of
from pytest_halide_tune.ir.kernel_names import stage_of_kernel
from pytest_halide_tune.measure.stage_timer import StageMeasurement


def side(seconds, values=None, names=("first", "middle", "last")):
    """A chain. A Func with no time is inline."""
    funcs = [
        FuncOutline(name, name, ("x",), (), (f"{name}(x) = {(values or {}).get(name, n)}",), (), names[n + 1 : n + 2])
        for n, name in enumerate(names)
    ]
    measured = {name: StageMeasurement(spent) for name, spent in seconds.items()}
    return ProfiledCode(sum(seconds.values()), Outline(tuple(funcs)), measured)


def blamed(today, earlier):
    return [stage.name for stage in profile_of(today, earlier).blamed]


def test_the_stage_that_grew_is_blamed_and_not_the_longest():
    assert blamed(side({"first": 9, "middle": 2, "last": 1}), side({"first": 9, "middle": 1, "last": 1})) == ["middle"]


def test_two_that_share_a_slowdown_are_both_named_and_an_edited_one_first():
    today = side({"first": 2.2, "middle": 2, "last": 1}, {"middle": "sin(x)"})
    assert blamed(today, side({"first": 1, "middle": 1, "last": 1})) == ["middle", "first"]


def test_an_edit_that_costs_nothing_is_not_blamed():
    assert blamed(side({"first": 3, "last": 1.01}, {"last": "x"}), side({"first": 1, "last": 1})) == ["first"]


def test_an_inlined_func_goes_with_its_stage():
    (stage,) = profile_of(side({"first": 1, "last": 3}, {"middle": "x"}), side({"first": 1, "last": 1})).blamed
    assert (stage.name, stage.holds, [change.title for change in stage.changes]) == ("last", ("middle",), ["middle"])


def test_work_that_only_moved_is_no_slowdown():
    assert blamed(side({"first": 2, "last": 6}), side({"first": 1, "middle": 5, "last": 1})) == ["first"]
    assert blamed(side({"first": 2, "middle": 5, "last": 1}), side({"first": 1, "last": 6})) == ["first"]


def test_a_renamed_stage_keeps_its_earlier_time():
    today = side({"start": 4, "last": 2}, names=("start", "middle", "last"))
    stages = profile_of(today, side({"first": 4, "last": 1})).stages
    assert [(stage.name, stage.earlier_seconds) for stage in stages] == [("last", 1), ("start", 4)]


def test_nothing_is_blamed_without_the_earlier_times():
    profile = profile_of(side({"first": 1, "last": 2}), ProfiledCode(1.0))
    assert (profile.blamed, [stage.name for stage in profile.stages]) == ([], ["last", "first"])


@pytest.mark.parametrize(
    ("kernel", "known", "key"),
    [
        ("_kernel_blur_s0_y_y_block_id_y", (), ("blur", 0)),
        ("_kernel_sum__3_s1_x_x_block_id_x", (), ("sum$3", 1)),
        ("_kernel_a_s1_s0_x_block_id_x", ("a", "a_s1"), ("a_s1", 0)),
    ],
)
def test_a_kernel_is_known_by_its_func(kernel, known, key):
    assert stage_of_kernel(kernel, side({}, names=known).outline.by_name) == key


@pytest.mark.parametrize(("raced", "kernel", "host"), [(9, 4, 3), (5, 4, 1), (2, 2, 0)])
def test_kernels_and_the_host_never_add_up_to_more_than_the_race(raced, kernel, host):
    measured = {"kernel_last_s0_x": StageMeasurement(4), "": StageMeasurement(3)}
    stages = ProfiledCode(raced, None, measured, by_kernel=True).stages
    assert (stages["last", 0].seconds, stages["", 0].seconds) == pytest.approx((kernel, host))


def test_funcs_that_share_their_loops_are_one_stage():
    def fused(seconds, values=None):
        plain = side(seconds, values)
        first, *others = plain.outline.funcs
        return replace(plain, outline=Outline((replace(first, fused_with="middle"), *others)))

    today = fused({"first": 0.001, "middle": 3, "last": 1}, {"first": "more"})
    (stage,) = profile_of(today, fused({"first": 0.001, "middle": 1, "last": 1})).blamed
    assert (stage.name, stage.holds, [change.name for change in stage.changes]) == ("middle", ("first",), ["first"])
