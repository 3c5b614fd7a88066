"""Takes a Python pipeline apart, and schedules one from data. Only for use in a child."""

import os
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import halide as hl

from pytest_halide_tune.pipeline import anatomy
from pytest_halide_tune.pipeline.anatomy import Anatomy, Definition, Printed
from pytest_halide_tune.pipeline.directives import Step
from pytest_halide_tune.pipeline.signature import Estimates


def dissect(pipeline: Any, estimates: Estimates) -> Anatomy:
    """Leaves the pipeline with a schedule that is of no other use."""
    outputs = [output.name() for output in pipeline.outputs()]
    funcs = _funcs(pipeline)
    printed = [
        Printed(func.name(), min(one.bits() for one in func.types()), func.name() in outputs, _definitions(func))
        for func in funcs
    ]
    for func in funcs:
        if func.name() in outputs:
            # The bindings can't read an estimate back. A Tuple's buffers are called out.0, out.1.
            region = estimates.get(func.name(), estimates.get(f"{func.name()}.0"))
            for var, span in zip(func.args(), region if isinstance(region, tuple) else (), strict=False):
                func.bound(var, *span)
        elif not anatomy.is_input_wrapper(func.name()):
            func.compute_root()
    return anatomy.read(printed, loop_nest(pipeline))


def _funcs(pipeline: Any) -> list[Any]:
    funcs: list[Any] = []
    with suppress(hl.HalideError):  # The only way to learn how many there are.
        while True:
            funcs.append(pipeline.get_func(len(funcs)))
    return funcs


def _definitions(func: Any) -> tuple[Definition, ...]:
    def text(expressions: Sequence[Any]) -> list[str]:
        return [repr(one).partition(": ")[2].removesuffix(">") for one in expressions]

    updates = (
        Definition(
            tuple(text(func.update_args(index))),
            " ".join(text(func.update_values(index))),
            tuple(rvar.name() for rvar in func.rvars(index)),
        )
        for index in range(func.num_update_definitions())
    )
    return (Definition(tuple(var.name() for var in func.args()), " ".join(text(func.values()))), *updates)


def loop_nest(pipeline: Any) -> str:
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


def replay(pipeline: Any, steps: Sequence[Step]) -> None:
    funcs = _funcs(pipeline)
    kinds = {
        "f": lambda text: funcs[int(text)],
        "v": hl.Var,
        "r": hl.RVar,
        "n": int,
        "t": lambda text: getattr(hl.TailStrategy, text),
        "m": lambda text: getattr(hl.MemoryType, text),
    }
    for func, consumer, stage, method, *words in steps:
        subject = funcs[int(func)] if int(consumer) < 0 else funcs[int(func)].in_(funcs[int(consumer)])
        args = [kinds[word[0]](word[1:]) for word in words]
        if method == "hoist_storage":
            args = [hl.LoopLevel(*args)]
        getattr(subject.update(int(stage) - 1) if int(stage) else subject, method)(*args)


def inline_when_defined(names: Collection[str]) -> None:
    """From now on, a call to one of these Funcs at its own coordinates gives its Expr, so no autoscheduler sees it.

    The bindings can't rewrite a finished pipeline. Names come from counters, so they are those of an earlier process.
    """
    define, call = hl.Func.__setitem__, hl.Func.__getitem__
    definitions: dict[tuple[str, ...], Any] = {}

    def key(func: Any, args: Any) -> tuple[str, ...]:
        listed = args if isinstance(args, tuple | list) else [args]
        return (func.name(), *(one.name() if isinstance(one, hl.Var) else "" for one in listed))

    def defining(func: Any, args: Any, value: Any) -> None:
        define(func, args, value)
        if func.name() in names and func.outputs() == 1:
            definitions[key(func, args)] = func.value()

    def calling(func: Any, args: Any) -> Any:
        value = definitions.get(key(func, args))
        return call(func, args) if value is None else value

    hl.Func.__setitem__, hl.Func.__getitem__ = defining, calling
