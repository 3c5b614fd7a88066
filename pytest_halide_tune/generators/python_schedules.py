"""What the Python bindings can do with a schedule, with no compiler. Only for use in a child."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import halide as hl

from pytest_halide_tune.pipeline.directives import Step
from pytest_halide_tune.pipeline.model import Buffer, Constraint, Func, Loop, Model, Stage


def names_and_definitions(pipeline: Any) -> Model:
    """As much as the bindings tell, for a machine that can't compile the reader."""
    funcs = []
    for func in _funcs(pipeline):
        args = tuple(var.name() for var in func.args())
        has_floats = any(one.is_float() for one in func.types()) or "float" in str(text(func.values()))
        stages = [Stage((), (), args, text(func.values()), rounds=has_floats)]
        for index in range(func.num_update_definitions()):
            reduction = tuple(Loop(rvar.name()) for rvar in func.rvars(index))
            stages.append(Stage((), reduction, text(func.update_args(index)), text(func.update_values(index))))
        funcs.append(Func(func.name(), tuple(map(Loop, args)), tuple(stages)))
    return Model(tuple(funcs), is_whole=False)


def buffer(parameter: Any) -> Buffer:
    getters = (parameter.min_constraint, parameter.extent_constraint, parameter.stride_constraint)
    rules = (text([get(index) for get in getters]) for index in range(parameter.dimensions()))
    return Buffer(parameter.name(), parameter.host_alignment(), tuple(Constraint(a, b, c) for a, b, c in rules))


def text(expressions: Sequence[Any]) -> tuple[str, ...]:
    return tuple(repr(one).partition(": ")[2].removesuffix(">") if one.defined() else "" for one in expressions)


def _funcs(pipeline: Any) -> list[Any]:
    funcs: list[Any] = []
    with suppress(hl.HalideError):  # The only way to learn how many there are.
        while True:
            funcs.append(pipeline.get_func(len(funcs)))
    return funcs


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
    for func, stage, method, *words in steps:
        subject = funcs[int(func)].update(int(stage) - 1) if int(stage) else funcs[int(func)]
        args = [kinds[word[0]](word[1:]) for word in words if word[0] != "d"]
        if method in ("in", "clone_in"):
            funcs.append(getattr(subject, "in_" if method == "in" else method)(*filter(None, [args])))
        elif method == "rfactor":
            funcs.append(subject.rfactor(*args))
        elif method == "hoist_storage":
            subject.hoist_storage(hl.LoopLevel(*args))
        elif method == "compute_with_update":
            subject.compute_with(args[0].update(args[1]), args[2])
        elif method in ("never_partition", "always_partition"):
            for loop in args:
                subject.partition(loop, hl.Partition.Never if method == "never_partition" else hl.Partition.Always)
        else:
            getattr(subject, method)(*args)
