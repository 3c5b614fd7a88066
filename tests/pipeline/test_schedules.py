"""Schedules as data, on real pipelines in both languages."""

import pytest

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.generators.front_end import BuildRequest
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline import directives, printed, source
from pytest_halide_tune.pipeline.anatomy import Anatomy, Func, Loop, Update
from pytest_halide_tune.pipeline.directives import Directive, UnreplayableError
from pytest_halide_tune.pipeline.signature import Span
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import plain_context, plain_executor

CONV = Variant("example_pipelines/conv_layer_generator.py", "conv_layer")
POOLING = Variant("tests/awkward_generators/pooling_chain_generator.py", "pooling_chain")
GREEDY = {"beam_size": "1", "parallelism": "2"}


@pytest.fixture(scope="module")
def context(tmp_path_factory, repository):
    with plain_executor(store := Store(tmp_path_factory.mktemp("store"))) as executor:
        yield plain_context(store, executor, SourceTree(repository), select(executor, Backend.CPU, None))


def func(name, *callers, args="xy", updates=()):
    return Func(name, tuple(map(Loop, args)), updates, 32, not callers, callers, 3, False)


def anatomy_of(*funcs):
    return Anatomy(funcs, "")


def test_a_pipeline_is_taken_apart(context):
    region = tuple(Span(0, extent) for extent in (64, 56, 56, 2))
    anatomy = context.builder.anatomy(
        context.tree, BuildRequest(CONV, context.device.target, "Adams2019", {}, {"features": region})
    )
    convolved = anatomy.named("convolved")
    assert [loop.extent for loop in convolved.args] == [64, 56, 56, 2]
    assert convolved.updates == (Update((0, 1, 2, 3), (Loop("taps$x"), Loop("taps$y", 3), Loop("taps$z", 3))),)
    assert (convolved.callers, convolved.pointwise, anatomy.funcs[-1].is_output) == (("features",), False, True)


def test_a_replay_gives_the_autoschedulers_own_object(context):
    target = context.device.target
    original = context.builder.build(context.tree, CONV, Recipe("Adams2019", GREEDY), target).candidate
    anatomy = context.builder.anatomy(context.tree, BuildRequest(CONV, target, "Adams2019"))
    schedule = printed.parse(original.schedule, anatomy)
    replayed = context.builder.build(
        context.tree, CONV, Recipe("Adams2019", edited=directives.to_lines(schedule, anatomy)), target
    )
    assert replayed.candidate.code == original.code
    assert printed.parse(replayed.candidate.schedule, anatomy) == schedule


def test_pointwise_funcs_are_gone_before_the_autoscheduler_runs(context):
    anatomy = context.builder.anatomy(context.tree, BuildRequest(POOLING, context.device.target, "Adams2019"))
    assert len(anatomy.pointwise) == len(anatomy.funcs) - 3 > 40
    build = context.builder.build(
        context.tree, POOLING, Recipe("Adams2019", GREEDY, inline=True), context.device.target
    )
    assert isinstance(build, Build)
    assert len(context.store.objects.read(build.features)) == 2 * 4 * (39 + 41 * 7)


def test_a_stored_schedule_outlives_renaming_and_new_funcs():
    before = anatomy_of(func("blur$1", "out"), func("out"))
    calls = (
        Directive("out", 0, "split", ("y", "y", "yi", "8", "GuardWithIf")),
        Directive("blur$1", 0, "compute_at", ("out", "y")),
    )
    lines = directives.to_lines(calls, before)
    assert directives.from_lines(lines, before) == calls

    renamed = anatomy_of(func("soft", "my out", args="uv"), func("my out", args="uv"))
    assert directives.from_lines(lines, renamed) == (
        Directive("my out", 0, "split", ("v", "v", "yi", "8", "GuardWithIf")),
        Directive("soft", 0, "compute_at", ("my out", "v")),
    )
    assert directives.from_lines(directives.to_lines(directives.from_lines(lines, renamed), renamed), before) == calls

    grown = anatomy_of(func("new", "blur$7"), func("blur$7", "out"), func("out"))
    assert [step[:4] for step in directives.steps(directives.from_lines(lines, grown), grown)] == [
        ("2", "-1", "0", "split"),
        ("1", "-1", "0", "compute_at"),
    ]
    assert directives.from_lines(lines, anatomy_of(func("out"))) == calls[:1]
    with pytest.raises(UnreplayableError, match="within out, which the pipeline no longer has"):
        directives.from_lines(lines, anatomy_of(func("blur$1")))


def test_names_stay_text_in_cpp():
    name = 'a"); system("x'
    anatomy = anatomy_of(func("pipeline"))
    lines = source.as_cpp((Directive("pipeline", 0, "parallel", (name,)),), anatomy)
    assert lines[:2] == [
        "Func pipeline_ = pipeline.get_func(0);",
        r'Var a____system__x = Var("a\042\051\073 system\050\042x");',
    ]
