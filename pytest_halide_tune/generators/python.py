"""The front end for Python generators. Only for use in a child."""

import os
import tempfile
from pathlib import Path
from typing import Any

import halide as hl

from pytest_halide_tune.failure import Failure, FailureKind, JobError
from pytest_halide_tune.generators import front_end, python_registry, wheel
from pytest_halide_tune.generators.front_end import Catalog, Compiled, Order, Refusal
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.tracing import Tracer
from pytest_halide_tune.jobs.child import enter_stage
from pytest_halide_tune.signature import Estimates

# What C++ exceptions arrive as.
_CPP_ERRORS = (hl.HalideError, RuntimeError, LookupError, ValueError)


def describe(tree: SourceTree, path: str) -> Catalog:
    tracer = Tracer(tree)
    registered = python_registry.load(tree, path)
    return Catalog(path, tuple(entry.generator for entry in registered.values()), tracer.stop())


def build(tree: SourceTree, order: Order) -> Compiled | Refusal:
    target = hl.Target(order.target).with_feature(hl.TargetFeature.NoRuntime)
    # Halide drops autoscheduler parameters that arrive as generator parameters, without a word.
    autoscheduler = hl.AutoschedulerParams(order.autoscheduler or "", order.autoscheduler_params)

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
    sources = tracer.stop()

    schedule = None
    if order.autoscheduler:
        enter_stage(front_end.AUTOSCHEDULING)
        hl.load_plugin(str(wheel.autoscheduler_library(order.autoscheduler)))
        try:
            _set_estimates(generator, order.estimates)
            schedule = pipeline.apply_autoscheduler(target, autoscheduler).schedule_source
        except _CPP_ERRORS as error:
            return Refusal(Failure(FailureKind.AUTOSCHEDULER, _text(error), front_end.AUTOSCHEDULING), sources)

    enter_stage(front_end.COMPILING)
    output = Path(tempfile.gettempdir(), "pipeline.o")
    arguments = [generator._get_input_parameter(name)._to_argument() for name in _inputs(generator)]
    try:
        pipeline.compile_to_object(str(output), arguments, front_end.FUNCTION_NAME, target)
    except _CPP_ERRORS as error:
        raise JobError(FailureKind.COMPILE, _text(error)) from None
    return Compiled(output.read_bytes(), schedule or _loop_nest(pipeline), sources)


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


def _loop_nest(pipeline: Any) -> str:
    """The nearest thing to source that Halide gives for a manual schedule. It only prints it."""
    with tempfile.TemporaryFile() as capture:
        stderr = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            pipeline.print_loop_nest()
        except hl.HalideError:
            return ""  # It lowers for the host, which some schedules that compile for their target don't suit.
        finally:
            os.dup2(stderr, 2)
        capture.seek(0)
        return capture.read().decode(errors="replace")
