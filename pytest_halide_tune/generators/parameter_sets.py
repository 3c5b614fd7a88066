"""The ways in which users list sets of generator parameters."""

import itertools
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_halide_tune.failure import TuneError


def expand(params: object) -> list[dict[str, Any]]:
    """A dict is a grid, with a lone value standing for a list of one. A list of dicts is exactly those."""
    if params is None:
        return [{}]
    if isinstance(params, Mapping):
        axes = [_axis(values) for values in params.values()]
        sets = [dict(zip(params, values, strict=True)) for values in itertools.product(*axes)]
    elif isinstance(params, Sequence) and all(isinstance(one, Mapping) for one in params):
        sets = [dict(one) for one in params]
    else:
        raise TuneError(f"params must be a dict of lists or a list of dicts, not {params!r}.")
    if not sets:
        raise TuneError(f"params={params!r} leaves no variant to run.")
    return sets


def _axis(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def parse(text: str) -> list[dict[str, str]]:
    """Read `a=1;b=2 a=3`: white space separates sets, and semicolons the assignments of one set."""
    try:
        words = shlex.split(re.sub(r"""("[^"]*"|'[^']*')|\s*([;=,])\s*""", r"\1\2", text))
    except ValueError as error:
        raise TuneError(f"Can't read {text!r}: {str(error).lower()}.") from None
    if not words:
        raise TuneError("Expected name=value, but there is nothing.")
    return [_assignments(word) for word in words]


def _assignments(word: str) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for assignment in filter(None, word.split(";")):
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise TuneError(f"Expected name=value, not {assignment!r}.")
        if name in assignments:
            raise TuneError(f"{name} is set twice in {word!r}. Separate sets with a space.")
        assignments[name] = value
    return assignments
