"""The front end for Python generators. Only for use in a child."""

import ctypes
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import halide as hl

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.executor.local.child import enter_stage
from pytest_halide_tune.frontend import interface, reader, wheel
from pytest_halide_tune.frontend.interface import BuildRequest, CachedFailure, Catalog, Compiled, Trace
from pytest_halide_tune.frontend.python import functions as python_functions
from pytest_halide_tune.frontend.python import registry as python_registry
from pytest_halide_tune.frontend.python.tracing import Tracer
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import as_library
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import FUNCTION_NAME, Estimates

# What C++ exceptions arrive as.
_CPP_ERRORS = (hl.HalideError, RuntimeError, LookupError, ValueError)


class _Generated(NamedTuple):
    # Each is an ImageParam or a Param.
    inputs: list[Any]
    pipeline: Any
    target: Any
    autoscheduler: Any

    @property
    def parameters(self) -> list[Any]:
        return [given.parameter() for given in self.inputs]


def describe(tree: SourceTree, path: str) -> Catalog:
    return Catalog(path, tuple(entry.generator for entry in python_registry.load(tree, path).values()))


def fingerprint(tree: SourceTree, request: BuildRequest) -> str:
    return _fingerprint(_generate(tree, request))


def trace(tree: SourceTree, request: BuildRequest) -> Trace:
    tracer = Tracer()
    with suppress(JobError):  # What it read before it failed may be the cause.
        _generate(tree, request)
    return tracer.so_far()


def model(tree: SourceTree, request: BuildRequest, plugin: Path) -> Model:
    generated = _generate(tree, request)
    try:
        _run_reader(generated, plugin, [["settle"]])
        _set_estimates(generated, request.estimates)
        return _read_model(generated, plugin)
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.AUTOSCHEDULER, _text(error)) from None


def build(tree: SourceTree, request: BuildRequest, plugin: Path) -> Compiled | CachedFailure:
    _, pipeline, target, _ = generated = _generate(tree, request)
    made, schedule, featurization = _fingerprint(generated), "", b""
    _run_reader(generated, plugin, [["settle"]])
    if request.is_rescheduled:
        enter_stage(interface.AUTOSCHEDULING)
        try:
            schedule, featurization = _schedule(generated, request, plugin)
        except _CPP_ERRORS as error:
            return CachedFailure(Failure(FailureKind.AUTOSCHEDULER, _text(error), interface.AUTOSCHEDULING), made)
    elif request.preparation:
        _run_reader(generated, plugin, request.preparation)
    request.stop_if_known(featurization)

    enter_stage(interface.COMPILING)
    output = Path(tempfile.gettempdir(), "pipeline.o")
    arguments = [parameter._to_argument() for parameter in generated.parameters]
    target, start = target.with_feature(hl.TargetFeature.Profile) if request.profiled else target, time.process_time()
    try:
        pipeline.compile_to_object(str(output), arguments, FUNCTION_NAME, target)
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.COMPILE, _text(error)) from None
    seconds, scheduled = time.process_time() - start, None
    if request.is_rescheduled:
        scheduled = _read_model(generated, plugin)
    else:
        _run_reader(generated, plugin, [["loop_nest", loop_nest := output.with_suffix(".loops")]])
        schedule = loop_nest.read_text(errors="replace")
    return Compiled(output.read_bytes(), schedule, made, seconds, featurization, scheduled)


def _read_model(generated: _Generated, plugin: Path) -> Model:
    file = Path(tempfile.gettempdir(), "model.json")
    _run_reader(generated, plugin, [["model", file]])
    return reader.read_model(file)


def _generate(tree: SourceTree, request: BuildRequest) -> _Generated:
    variant, library = request.variant, tree.library(request.variant)
    spelled = tree.target_for(variant, request.target).replace("-c_plus_plus_name_mangling", "")
    if not hl.Target.validate_target_string(spelled):
        unknown = [
            feature for feature in spelled.split("-")[3:] if not hl.Target.validate_target_string(f"host-{feature}")
        ]
        raise JobError(FailureKind.GENERATOR, f"Did not understand Halide target features: {', '.join(unknown)}")
    target = hl.Target(spelled).with_feature(hl.TargetFeature.NoRuntime)
    # Halide drops autoscheduler parameters that arrive as generator parameters, without a word.
    autoscheduler = hl.AutoschedulerParams(request.shown_autoscheduler, request.params_in(Path(tempfile.gettempdir())))
    enter_stage(interface.GENERATING)
    name = library.generator if library else variant.generator
    if (entry := python_registry.load(tree, tree.file_of(variant)).get(name)) is None:
        raise JobError(FailureKind.GENERATOR, f"{tree.file_of(variant)} has no generator {name}")
    try:
        described = as_library(entry.generator, library) if library else entry.generator
        params = described.preset | variant.params
        if not isinstance(entry.maker, type):
            pipeline, inputs = python_functions.run(entry.maker, params, target, bool(request.autoscheduler))
            return _Generated(inputs, pipeline, target, autoscheduler)
        with hl.GeneratorContext(target, autoscheduler):
            generator = entry.maker(generator_params=params)
            pipeline = generator._build_pipeline()
            return _Generated(_inputs(generator), pipeline, target, autoscheduler)
    except (Exception, SystemExit) as error:
        insists = not request.autoscheduler and python_registry.insists_on_an_autoscheduler(error)
        kind = FailureKind.NO_MANUAL if insists else FailureKind.GENERATOR
        raise JobError(kind, python_registry.explain(error)) from None


def _fingerprint(generated: _Generated) -> str:
    """Halide's serialised form leaves out what an input demands, so that goes in as requirements.

    The reader does the same for C++. It can't here, since a pipeline does not show it the inputs that are never read.
    """
    with_inputs = hl.Pipeline(generated.pipeline.outputs())
    for parameter in generated.parameters:
        if parameter.is_buffer():
            facts = [hl.Expr(parameter.host_alignment()), hl.Expr(int(parameter.memory_type()))]
            for index in range(parameter.dimensions()):
                facts += [
                    parameter.min_constraint(index),
                    parameter.extent_constraint(index),
                    parameter.stride_constraint(index),
                ]
                facts += [parameter.min_constraint_estimate(index), parameter.extent_constraint_estimate(index)]
        else:
            facts = [parameter.min_value(), parameter.max_value(), parameter.estimate(), parameter.default_value()]
        words = [fact if fact.defined() else "none" for fact in facts]
        with_inputs.add_requirement(
            hl.Expr(True), f"{parameter.name()} {parameter.type()} {parameter.dimensions()}", *words
        )
    try:
        return digest.of_bytes(hl.serialize_pipeline(generated.pipeline) + hl.serialize_pipeline(with_inputs))
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.GENERATOR, _text(error)) from None


def _schedule(generated: _Generated, request: BuildRequest, plugin: Path) -> tuple[str, bytes]:
    """Gives the autoscheduler's source and featurization, if one ran."""
    _set_estimates(generated, request.estimates)
    if request.preparation:
        _run_reader(generated, plugin, request.preparation)
    if request.applied.python:
        module: dict[str, Any] = {}
        exec(compile(request.applied.python, "the exported schedule", "exec"), module)
        module["apply_schedule"](generated.pipeline, inputs=generated.inputs)
    elif request.replay is not None:
        _run_reader(generated, plugin, [["step", *step] for step in request.replay])
    else:
        _load(request.applied.plugin or wheel.autoscheduler_library(request.autoscheduler or ""))
        chosen = hl.AutoschedulerParams(interface.EXPORTED, {}) if request.applied.plugin else generated.autoscheduler
        results = generated.pipeline.apply_autoscheduler(generated.target, chosen)
        return results.schedule_source, bytes(results.featurization)
    return "", b""


def _run_reader(generated: _Generated, plugin: Path, commands: list[reader.Command]) -> None:
    os.environ.update(reader.variables_for(commands))
    _load(plugin)
    generated.pipeline.apply_autoscheduler(generated.target, hl.AutoschedulerParams(reader.NAME, {}))


def _load(plugin: Path) -> None:
    # Our plugins are linked to no libHalide, so that they use the one that is loaded. Python keeps its symbols local.
    ctypes.CDLL(str(wheel.library("libHalide.so")), ctypes.RTLD_GLOBAL)
    hl.load_plugin(str(plugin))


def _text(error: Exception) -> str:
    return str(error).strip().removeprefix("Error:").strip()


def _inputs(generator: Any) -> list[Any]:
    names = (info.name for info in generator._get_arginfos() if info.dir == hl.ArgInfoDirection.Input)
    return [getattr(generator, name) for name in names]


def _set_estimates(generated: _Generated, estimates: Estimates) -> None:
    for func in generated.pipeline.outputs():
        # A Tuple's buffers are called out.0 and out.1, and share their estimates.
        if isinstance(region := estimates.get(func.name(), estimates.get(f"{func.name()}.0")), tuple):
            func.set_estimates([hl.Range(*span) for span in region])
    for parameter in generated.parameters:
        if isinstance(estimate := estimates.get(parameter.name()), tuple):
            for index, span in enumerate(estimate):
                parameter.set_min_constraint_estimate(index, span.min)
                parameter.set_extent_constraint_estimate(index, span.extent)
        elif estimate is not None:
            number = hl.f64(estimate) if isinstance(estimate, float) else hl.i64(int(estimate))
            parameter.set_estimate(hl.cast(parameter.type(), number))
