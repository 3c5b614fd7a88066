"""Makes one Func of any Python generator slower, and leaves its values alone. Imported before the generator's file."""

import os
from typing import Any

import halide as hl

_define = hl.Func.__setitem__


def _slowly(func: Any, index: Any, value: Any) -> None:
    name, _, steps = os.environ.get("PLANTED", "").rpartition(" ")
    variables = [one for one in (index if isinstance(index, tuple) else [index]) if isinstance(one, hl.Var)]
    if func.name() == name and not func.defined() and variables and not isinstance(value, tuple | list):
        ballast, value = hl.f32(sum(variables)), hl.Expr(value)
        for _ in range(int(steps)):
            ballast = hl.sqrt(ballast * ballast + 1)
        value = hl.select(ballast == 0.5, hl.cast(value.type(), 1), value)  # It is never less than 1.
    _define(func, index, value)


hl.Func.__setitem__ = _slowly
