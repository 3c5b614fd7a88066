"""The front end for Python generators. Only for use in a child."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import halide as hl

from pytest_halide_tune import digest
from pytest_halide_tune.failure import Failure, FailureKind, JobError
from pytest_halide_tune.generators import front_end, python_registry, python_schedules, wheel
from pytest_halide_tune.generators.front_end import Catalog, Compiled, Dissection, Order, Refusal, Rehearsal
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.tracing import Tracer
from pytest_halide_tune.jobs.child import enter_stage
from pytest_halide_tune.signature import Estimates

# What C++ exceptions arrive as.
_CPP_ERRORS = (hl.HalideError, RuntimeError, LookupError, ValueError)


def describe(tree: SourceTree, path: str) -> Catalog:
    tracer = Tracer(tree)
    registered = python_registry.load(tree, path)
    return Catalog(path, tuple(entry.generator for entry in registered.values()), tracer.stop())


def rehearse(tree: SourceTree, order: Order) -> Rehearsal | Refusal:
    generated = _generate(tree, order)
    if isinstance(generated, Refusal):
        return generated
    return Rehearsal(digest.of_bytes(hl.serialize_pipeline(generated.pipeline)), generated.sources)


def dissect(tree: SourceTree, order: Order) -> Dissection | Refusal:
    generated = _generate(tree, order)
    if isinstance(generated, Refusal):
        return generated
    try:
        return Dissection(python_schedules.dissect(generated.pipeline, order.estimates), generated.sources)
    except _CPP_ERRORS as error:
        return Refusal(Failure(FailureKind.AUTOSCHEDULER, _text(error)), generated.sources)


def build(tree: SourceTree, order: Order) -> Compiled | Refusal:
    if order.inline:
        python_schedules.inline_when_defined(order.inline)
    generated = _generate(tree, order)
    if isinstance(generated, Refusal):
        return generated
    generator, pipeline, target, autoscheduler, sources = generated

    schedule, featurization = "", b""
    if order.autoscheduler:
        enter_stage(front_end.AUTOSCHEDULING)
        try:
            _set_estimates(generator, order.estimates)
            if order.applied.python:
                module: dict[str, Any] = {}
                exec(compile(order.applied.python, "the exported schedule", "exec"), module)
                module["apply_schedule"](pipeline)
            elif order.replay is None:
                for plugin in filter(None, [wheel.autoscheduler_library(order.autoscheduler), order.applied.plugin]):
                    hl.load_plugin(str(plugin))
                results = pipeline.apply_autoscheduler(target, autoscheduler)
                schedule, featurization = results.schedule_source, bytes(results.featurization)
            else:
                python_schedules.replay(pipeline, order.replay)
        except _CPP_ERRORS as error:
            return Refusal(Failure(FailureKind.AUTOSCHEDULER, _text(error), front_end.AUTOSCHEDULING), sources)

    order.stop_if_known(featurization)
    enter_stage(front_end.COMPILING)
    output = Path(tempfile.gettempdir(), "pipeline.o")
    arguments = [generator._get_input_parameter(name)._to_argument() for name in _inputs(generator)]
    try:
        pipeline.compile_to_object(str(output), arguments, front_end.FUNCTION_NAME, target)
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.COMPILE, _text(error)) from None
    if not order.autoscheduler:
        schedule = python_schedules.loop_nest(pipeline)
    return Compiled(output.read_bytes(), schedule, sources, featurization)


class _Generated(NamedTuple):
    generator: Any
    pipeline: Any
    target: Any
    autoscheduler: Any
    sources: Sources


def _generate(tree: SourceTree, order: Order) -> _Generated | Refusal:
    target = hl.Target(order.target).with_feature(hl.TargetFeature.NoRuntime)
    # Halide drops autoscheduler parameters that arrive as generator parameters, without a word.
    autoscheduler = hl.AutoschedulerParams(order.autoscheduler or "", order.params_in(Path(tempfile.gettempdir())))

    enter_stage(front_end.GENERATING)
    tracer = Tracer(tree)
    entry = python_registry.load(tree, order.variant.path)[order.variant.generator]
    try:
        with hl.GeneratorContext(target, autoscheduler):
            generator = entry.cls(generator_params={**entry.generator.preset, **order.variant.params})
            pipeline = generator._build_pipeline()
    except (Exception, SystemExit) as error:
        if order.autoscheduler or not python_registry.insists_on_an_autoscheduler(error):
            raise JobError(FailureKind.GENERATOR, python_registry.explain(error)) from None
        return Refusal(Failure(FailureKind.NO_MANUAL, python_registry.explain(error)), tracer.stop())
    return _Generated(generator, pipeline, target, autoscheduler, tracer.stop())


def _text(error: Exception) -> str:
    return str(error).strip().removeprefix("Error:").strip()


def _inputs(generator: Any) -> list[str]:
    return [info.name for info in generator._get_arginfos() if info.dir == hl.ArgInfoDirection.Input]


def _set_estimates(generator: Any, estimates: Estimates) -> None:
    for name, estimate in estimates.items():
        # A Tuple's buffers are called out.0, out.1, and share the estimates of `out`.
        argument = getattr(generator, name.partition(".")[0])
        if isinstance(estimate, tuple):
            argument.set_estimates([hl.Range(*span) for span in estimate])
        else:
            argument.set_estimate(estimate)
