"""Makes one Func of any Python generator slower, and leaves its values alone. Imported before the generator's file.

PLANTED holds the Func's name and a number of steps. They go into its pure definition, and into each `+=`.
"""

import os
from typing import Any

import halide as hl

_NAME, _, _STEPS = os.environ.get("PLANTED", "").rpartition(" ")
_define, _add = hl.Func.__setitem__, hl.FuncRef.__add__
# `+=` is an addition to a call, and then a definition. This is the last such sum, and its two terms.
_last_sum: list[Any] = [None] * 3


def _with_ballast(value: Any, variables: list[Any]) -> Any:
    if not isinstance(value, hl.Expr):
        value = hl.f32(value) if isinstance(value, float) else hl.Expr(value)
    ballast = hl.abs(hl.f32(value) + hl.f32(sum(variables)))
    for _ in range(int(_STEPS)):
        # Halide can't fold this, nor does it try to bound it, which takes twice as long for each step.
        ballast = hl.sqrt(ballast + 1.5)
    return hl.select(ballast == 12345.5, hl.cast(value.type(), 1), value)


def _defining(func: Any, index: Any, value: Any) -> None:
    if func.name() == _NAME and not func.defined() and not isinstance(value, tuple | list):
        value = _with_ballast(value, list(index) if isinstance(index, tuple | list) else [index])
    elif func.name() == _NAME and value is _last_sum[0]:
        value = _add(_last_sum[1], _with_ballast(_last_sum[2], []))
    _define(func, index, value)


def _adding(call: Any, value: Any) -> Any:
    _last_sum[:] = _add(call, value), call, value
    return _last_sum[0]


hl.Func.__setitem__, hl.FuncRef.__add__ = _defining, _adding
