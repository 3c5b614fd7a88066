"""Which schedule the compiled dispatcher calls, for which buffers."""

import ctypes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.export import dispatch, fast_paths, routes, shapes
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.export.routes import Point
from pytest_halide_tune.frontend.variant import Generator
from pytest_halide_tune.ir.model import Func, Model, Stage
from pytest_halide_tune.ir.schedule import Specialization, StageSchedule
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature, Span
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.workload import layouts


def shape(width, height, *, start=0, strides=None, gain=2.5):
    region = (Span(start, width), Span(0, height))
    out = Argument("out", ArgumentKind.OUTPUT, "uint8", 2, region, strides=strides or (1, width))
    return Signature((Argument("gain", ArgumentKind.SCALAR, "float32", value=gain), out))


def raced(side, schedule):
    return Point(shape(side, side), schedule, schedule, is_tuned=False)


@pytest.fixture
def router(compiled):
    def build(*groups, is_open=False, model=None):
        planned = routes.plan(groups, is_open=is_open)
        if model:
            planned, _ = fast_paths.keep_specializations(
                model, planned, [(point.near, point.shape) for some in groups for point in some]
            )
        shipped = tuple(dispatch.Shipped(None, "manual") for _ in range(4))
        routing = dispatch.Routing(Machine("cpu", "host", (), 0), shipped, planned)
        member = dispatch.Member("", "a.py", Generator("a", {}).configuration({}), shape(1, 1).arguments, (routing,))
        (planned,) = dispatch.dispatchers([member])
        # The second refuses odd widths, as a schedule with RoundUp would.
        refusal = "out->dim[0].extent % 2 ? halide_tuned_silent_halide_error_access_out_of_bounds() : 2"
        library = compiled(planned, lambda _, number: refusal if number == 2 else number)

        def call(*sides, host=1, dimensions=2, **more):
            gain, out = shape(*sides, **more).arguments
            dim = (abi.Dimension * 2)(*(abi.Dimension(*s, n) for s, n in zip(out.region, out.strides, strict=True)))
            buffer = abi.Buffer(host=host, dimensions=dimensions, dim=dim)
            return library.tuned_a(ctypes.c_float(gain.value), ctypes.byref(buffer))

        return call

    return build


def specialized(*conditions):
    schedule = StageSchedule(
        specializations=tuple(Specialization(condition, "", StageSchedule()) for condition in conditions)
    )
    return Model((Func("out", (), (Stage((), schedule=schedule),)),))


def test_manual_keeps_the_fast_paths_that_no_winner_was_raced_against(router):
    reached, unreached = "((float32)gain == 2.200000f)", "((float32)gain == 0.100000f)"
    model = specialized(reached, unreached, "(((out.min.0 % 8) == 3) && !(max(out.extent.0, 2) < 9))")
    call = router([Point(shape(64, 64, gain=2.200000047683716), 1, 1)], model=model)
    assert [call(64, 64, gain=gain) for gain in (2.2, 7, 0.1)] == [1, 1, 0]
    assert [call(64, 64, start=start) for start in (4, 3, -5)] == [1, 0, 0]


def test_a_fast_path_that_can_not_be_tested_for_is_named():
    point, conditions = Point(shape(64, 64), 1, 1), ["((out.extent.0/8) == 1)", "(gone == 1)"]
    planned = routes.plan([[point]], is_open=False)
    assert fast_paths.keep_specializations(specialized(*conditions), planned, [(1, point.shape)]) == (
        planned,
        conditions,
    )


def test_each_size_goes_to_what_won_nearest_to_it(router):
    tuned = [Point(shape(100, 100), 1, 1), Point(shape(1600, 1600), 2, 2)]
    call = router([*tuned, raced(25, 0), raced(400, 2), raced(3200, 2)])
    expected = {1: 0, 25: 0, 50: 0, 51: 1, 100: 1, 200: 1, 202: 2, 1600: 2, 3200: 2, 3202: 0}
    assert {side: call(side, side) for side in expected} == expected
    assert call(1601, 1600) == 0, "it declines"
    assert call(1600, 1600, start=-7, strides=(1, 1664), gain=1) == 2
    assert call(2, 1_280_000) == 0, "as many elements, in a shape that nothing was raced near"
    assert call(1600, 1600, strides=(1600, 1)) == 0, "another layout"
    assert call(1600, 1600, host=None) == call(1600, 1600, dimensions=1) == 0


def test_layouts_have_their_own_winners(router):
    call = router([Point(shape(64, 64), 1, 1)], [Point(shape(64, 64, strides=(64, 1)), 3, 3)])
    assert [call(64, 64, strides=strides) for strides in [(1, 64), (64, 1), (2, 128)]] == [1, 3, 0]


def test_code_that_would_not_refuse_a_call_gets_only_the_one_that_it_was_tuned_for(router):
    call = router([Point(shape(64, 64), 1, 0)])
    others = [call(64, 64, start=1), call(64, 64, strides=(1, 65)), call(64, 64, gain=2.25), call(64, 63)]
    assert (call(64, 64), others) == (1, [0] * 4)


def test_two_workloads_of_one_size_are_told_apart_by_their_scalars(router):
    call = router([Point(shape(64, 64), 1, 1), Point(shape(64, 64, gain=9), 0, 0), Point(shape(64, 64, gain=7), 3, 3)])
    assert [call(64, 64, gain=gain) for gain in (2.5, 9, 7, 0)] == [1, 0, 3, 1]


def test_with_no_manual_schedule_a_winner_takes_all_that_it_can(router):
    call = router([Point(shape(64, 64), 2, 2)], is_open=True)
    assert [call(side, side) for side in (2, 63, 64, 60_000)] == [2, 0, 2, 2]


def test_the_sweep_has_every_kind_of_shape_and_is_seeded():
    swept = shapes.sweep(shape(2000, 1500), "blur")
    extents = [[span.extent for span in shape.arguments[1].region] for shape in swept]
    assert swept == shapes.sweep(shape(2000, 1500), "blur") != shapes.sweep(shape(2000, 1500), "other")
    assert [1, 1] in extents and any(1 < max(extent) < 8 for extent in extents)
    assert any(extent[0] > 2000 and extent[0] % 2 for extent in extents) and any(
        1900 < extent[0] < 2000 for extent in extents
    )
    assert any(all(span.min for span in shape.arguments[1].region) for shape in swept)
    assert shapes.laid_out_like(shape(2000, 1500), shape(2000, 1500), padded=True).arguments[1].strides == (1, 2064)


@given(st.permutations(range(3)), st.lists(st.integers(1, 300), min_size=3, max_size=3), st.booleans())
def test_other_shapes_keep_the_layout_and_never_overlap(order, extents, padded):
    strides, step = [0] * 3, 1
    for index in order:
        strides[index], step = step, step * extents[index]
    region = tuple(Span(0, extent) for extent in extents)
    tuned = Signature((Argument("out", ArgumentKind.OUTPUT, "uint8", 3, region, strides=tuple(strides)),))
    ((_, innermost, _),) = shapes.layout(tuned)
    for wish in [*shapes.sweep(tuned, ""), *shapes.ladder([tuned])]:
        (made,) = shapes.laid_out_like(tuned, wish, padded=padded).arguments
        assert made.strides[innermost] == 1 and not layouts.overlaps(made)
