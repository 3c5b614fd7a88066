"""The ways in which users list sets of generator parameters."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_halide_tune.common.failure import TuneError

# For one test or generator. More is nearly always a mistake, and would take days to race.
MOST_VARIANTS = 10_000


def expand(params: object) -> list[dict[str, Any]]:
    """A dict is a grid, with a lone value standing for a list of one. A list of dicts is exactly those."""
    if params is None:
        return [{}]
    if isinstance(params, Mapping):
        axes = [axis(values) for values in params.values()]
        require_few(math.prod(map(len, axes)))
        sets = [dict(zip(params, values, strict=True)) for values in itertools.product(*axes)]
    elif isinstance(params, Sequence) and all(isinstance(param, Mapping) for param in params):
        require_few(len(params))
        sets = [dict(param) for param in params]
    else:
        raise TuneError(f"params must be a dict of lists or a list of dicts, not {params!r}.")
    if not sets:
        raise TuneError(f"params={params!r} leaves no variant to run.")
    return sets


def require_few(count: int) -> None:
    if count > MOST_VARIANTS:
        raise TuneError(
            f"These parameters make at least {count:,} variants, and the limit is {MOST_VARIANTS:,} for one test or "
            "generator. List only the sets that you ship."
        )


def axis(values: Any) -> list[Any]:
    """One that is endless is cut short, past the limit."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    return list(itertools.islice(values, MOST_VARIANTS + 1)) if is_list else [values]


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
