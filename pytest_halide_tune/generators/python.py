"""The front end for Python generators. Only for use in a child."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import halide as hl

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.generators import front_end, python_registry, python_schedules, wheel
from pytest_halide_tune.generators.front_end import BuildRequest, Catalog, Compiled, Dissection, Refusal, Rehearsal
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.tracing import Tracer
from pytest_halide_tune.jobs.child import enter_stage
from pytest_halide_tune.pipeline.signature import Estimates

# What C++ exceptions arrive as.
_CPP_ERRORS = (hl.HalideError, RuntimeError, LookupError, ValueError)


def describe(tree: SourceTree, path: str) -> Catalog:
    tracer = Tracer(tree)
    registered = python_registry.load(tree, path)
    return Catalog(path, tuple(entry.generator for entry in registered.values()), tracer.stop())


def rehearse(tree: SourceTree, request: BuildRequest) -> Rehearsal | Refusal:
    generated = _generate(tree, request)
    if isinstance(generated, Refusal):
        return generated
    return Rehearsal(digest.of_bytes(hl.serialize_pipeline(generated.pipeline)), generated.sources)


def dissect(tree: SourceTree, request: BuildRequest) -> Dissection | Refusal:
    generated = _generate(tree, request)
    if isinstance(generated, Refusal):
        return generated
    try:
        return Dissection(python_schedules.dissect(generated.pipeline, request.estimates), generated.sources)
    except _CPP_ERRORS as error:
        return Refusal(Failure(FailureKind.AUTOSCHEDULER, _text(error)), generated.sources)


def build(tree: SourceTree, request: BuildRequest) -> Compiled | Refusal:
    if request.inline:
        python_schedules.inline_when_defined(request.inline)
    generated = _generate(tree, request)
    if isinstance(generated, Refusal):
        return generated
    generator, pipeline, target, autoscheduler, sources = generated

    schedule, featurization = "", b""
    if request.autoscheduler:
        enter_stage(front_end.AUTOSCHEDULING)
        try:
            _set_estimates(generator, request.estimates)
            if request.applied.python:
                module: dict[str, Any] = {}
                exec(compile(request.applied.python, "the exported schedule", "exec"), module)
                module["apply_schedule"](pipeline)
            elif request.replay is None:
                for plugin in filter(
                    None, [wheel.autoscheduler_library(request.autoscheduler), request.applied.plugin]
                ):
                    hl.load_plugin(str(plugin))
                results = pipeline.apply_autoscheduler(target, autoscheduler)
                schedule, featurization = results.schedule_source, bytes(results.featurization)
            else:
                python_schedules.replay(pipeline, request.replay)
        except _CPP_ERRORS as error:
            return Refusal(Failure(FailureKind.AUTOSCHEDULER, _text(error), front_end.AUTOSCHEDULING), sources)

    request.stop_if_known(featurization)
    enter_stage(front_end.COMPILING)
    output = Path(tempfile.gettempdir(), "pipeline.o")
    arguments = [generator._get_input_parameter(name)._to_argument() for name in _inputs(generator)]
    try:
        pipeline.compile_to_object(str(output), arguments, front_end.FUNCTION_NAME, target)
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.COMPILE, _text(error)) from None
    if not request.autoscheduler:
        schedule = python_schedules.loop_nest(pipeline)
    return Compiled(output.read_bytes(), schedule, sources, featurization)


class _Generated(NamedTuple):
    generator: Any
    pipeline: Any
    target: Any
    autoscheduler: Any
    sources: Sources


def _generate(tree: SourceTree, request: BuildRequest) -> _Generated | Refusal:
    target = hl.Target(request.target).with_feature(hl.TargetFeature.NoRuntime)
    # Halide drops autoscheduler parameters that arrive as generator parameters, without a word.
    autoscheduler = hl.AutoschedulerParams(request.autoscheduler or "", request.params_in(Path(tempfile.gettempdir())))

    enter_stage(front_end.GENERATING)
    tracer = Tracer(tree)
    entry = python_registry.load(tree, request.variant.path)[request.variant.generator]
    try:
        with hl.GeneratorContext(target, autoscheduler):
            generator = entry.cls(generator_params={**entry.generator.preset, **request.variant.params})
            pipeline = generator._build_pipeline()
    except (Exception, SystemExit) as error:
        if request.autoscheduler or not python_registry.insists_on_an_autoscheduler(error):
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
