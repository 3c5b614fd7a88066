"""Schedules as data, on real pipelines."""

import pytest

from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.model import Access, Func, Loop, Model, Stage
from pytest_halide_tune.schedule import directives, parsing, printing
from pytest_halide_tune.schedule.directives import Directive, UnreplayableError

CONV = Variant("example_pipelines/conv_layer_generator.py", "conv_layer")
POOLING = Variant("tests/awkward_generators/pooling_chain_generator.py", "pooling_chain")
GREEDY = {"beam_size": "1", "parallelism": "2"}


def func(name, *callees, args="xy"):
    stage = Stage((0, 1), accesses=tuple(Access(callee, True, (None, None)) for callee in callees))
    return Func(name, tuple(map(Loop, args)), (stage,), is_output=name in ("a", "b") or name.endswith("out"))


def model_of(*funcs):
    return Model(funcs)


def test_a_replay_gives_the_autoschedulers_own_object(context):
    target = context.device.target
    original = VariantBuilder(context.builder, context.tree, CONV, target).build(Recipe("Adams2019", GREEDY)).candidate
    model = context.builder.pipelines.model(context.tree, BuildRequest(CONV, target, "Adams2019"))
    schedule = parsing.parse(original.schedule, model)
    replayed = VariantBuilder(context.builder, context.tree, CONV, target).build(
        Recipe("Adams2019", edited=directives.to_lines(schedule, model))
    )
    assert replayed.candidate.code == original.code
    assert parsing.parse(replayed.candidate.schedule, model) == schedule


def test_pointwise_funcs_are_gone_before_the_autoscheduler_runs(context):
    model = context.builder.pipelines.model(context.tree, BuildRequest(POOLING, context.device.target, "Adams2019"))
    assert len(model.pointwise) == len(model.funcs) - 3 > 40
    build = context.builder_of(POOLING).build(Recipe("Adams2019", GREEDY, inline=True))
    assert isinstance(build, Build)
    assert len(context.store.objects.read(build.features)) == 2 * 4 * (39 + 41 * 7)


def test_a_stored_schedule_outlives_renaming_and_new_funcs():
    before = model_of(func("blur$1"), func("out"))
    calls = (
        Directive("out", 0, "split", ("y", "y", "yi", "8", "GuardWithIf")),
        Directive("blur$1", 0, "compute_at", ("out", "y")),
    )
    lines = directives.to_lines(calls, before)
    assert directives.from_lines(lines, before) == calls

    renamed = model_of(func("soft", args="uv"), func("my out", args="uv"))
    assert directives.from_lines(lines, renamed) == (
        Directive("my out", 0, "split", ("v", "v", "yi", "8", "GuardWithIf")),
        Directive("soft", 0, "compute_at", ("my out", "v")),
    )
    assert directives.from_lines(directives.to_lines(directives.from_lines(lines, renamed), renamed), before) == calls

    grown = model_of(func("new"), func("blur$7"), func("out"))
    assert [step[:3] for step in directives.steps(directives.from_lines(lines, grown), grown)] == [
        ("2", "0", "split"),
        ("1", "0", "compute_at"),
    ]
    assert directives.from_lines(lines, model_of(func("out"))) == calls[:1]
    with pytest.raises(UnreplayableError, match="within out, which the pipeline no longer has"):
        directives.from_lines(lines, model_of(func("blur$1")))


def test_names_stay_text_in_cpp():
    name = 'a"); system("x'
    model = model_of(func("pipeline"))
    lines = printing.as_cpp((Directive("pipeline", 0, "parallel", (name,)),), model)
    assert lines[:2] == [
        "Func pipeline_ = pipeline.get_func(0);",
        r'Var a____system__x = Var("a\042); system(\042x");',
    ]
