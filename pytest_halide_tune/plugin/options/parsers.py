"""Each function reads one kind of setting, or raises a `TuneError` that says what it expected."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.compile.recipe import autoscheduler_named, sort_params
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend import parameter_sets
from pytest_halide_tune.retrain.settings import TrainingSettings


def _number(given: Any, wanted: str, accepts: Callable[[float], bool]) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not (math.isfinite(number) and accepts(number)):
        raise TuneError(f"expected {wanted}, not {given!r}.")
    return number


def positive(given: Any) -> float:
    return _number(given, "a number above 0", lambda number: number > 0)


def not_negative(given: Any) -> float:
    return _number(given, "a number, 0 or more", lambda number: number >= 0)


def percent(given: Any) -> float:
    return not_negative(given.strip().removesuffix("%") if isinstance(given, str) else given)


def whole(given: Any) -> int:
    return _whole(given, 0, 99_999)


def seed(given: Any) -> int:
    return _whole(given, 0, 9999)


def count(given: Any) -> int:
    return _whole(given, 1, 1_000_000)


def _whole(given: Any, low: int, high: int) -> int:
    wanted = f"a whole number from {low} to {high}"
    return int(_number(given, wanted, lambda number: low <= number <= high and number.is_integer()))


def in_bytes(gibibytes: float) -> int:
    """More than any machine can address is as good as no limit."""
    return math.ceil(min(gibibytes, 2**33) * 2**30)


def filled(text: str) -> str:
    if not text.strip():
        raise TuneError("it is empty.")
    return text


def device(text: str) -> str:
    names = ["auto", *(backend.value for backend in Backend)]
    if text.strip().lower() not in names:
        raise TuneError(f"expected one of {', '.join(names)}, not {text!r}.")
    return text.strip().lower()


def autoschedulers(text: str) -> tuple[str, ...]:
    names = filled(text.replace(",", " ")).split()
    if [name.lower() for name in names] == ["none"]:
        return ()
    return tuple(dict.fromkeys(autoscheduler_named(name).name for name in names))


def assignments(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each name with its value, for settings in which a space and a semicolon mean the same."""
    return (pair for text in texts for some in parameter_sets.parse(text) for pair in some.items())


def params(texts: list[str]) -> dict[str, dict[str, str]]:
    return sort_params(dict(assignments(texts)))


def marker_params(given: Any) -> dict[str, dict[str, str]]:
    """Flat, as on the command line, or a dict for each autoscheduler."""
    if not isinstance(given, Mapping):
        raise TuneError(f"expected a dict such as {{'Adams2019': {{'beam_size': 8}}}}, not {given!r}.")
    flat: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": setting for inner, setting in value.items()}
        else:
            flat[name] = value
    return sort_params(flat)


def cxx(line: str) -> tuple[str, tuple[str, ...]]:
    pattern, equals, words = (part.strip() for part in line.partition("="))
    with suppress(ValueError):
        if equals and pattern and not pattern.startswith("-"):
            return pattern, tuple(shlex.split(words))
    raise TuneError(f"can't read the line {line!r}. Write it like: *_generator.cpp = taps.cpp -Iinclude")


def indices(text: str) -> tuple[int, ...]:
    """Empty for all."""
    words = filled(text.replace(",", " ")).lower().split()
    if words == ["all"]:
        return ()
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise TuneError(f"expected numbers such as 0,1,3, or all, not {text!r}.")
    return tuple(dict.fromkeys(map(int, words)))


def training(text: str, base: Path) -> TrainingSettings:
    def one_of(*words: str) -> Callable[[str], bool]:
        def is_first(given: str) -> bool:
            if given.lower() not in words:
                raise TuneError(f"expected {' or '.join(words)}, not {given!r}.")
            return given.lower() == words[0]

        return is_first

    known: dict[str, tuple[str, Callable[[str], Any]]] = {
        "batches": ("batches", whole),
        "batch_size": ("probes", whole),
        "beam": ("beam", one_of("on", "off")),
        "train": ("after_each_batch", one_of("each", "once")),
        "epochs": ("epochs", count),
        "rates": ("rates", lambda given: tuple(map(positive, given.split(",")))),
        "repeats": ("repeats", count),
        "programs": ("programs", lambda given: base / Path(given).expanduser()),
    }
    values = {}
    for name, given in assignments([text]):
        if name.lower() not in known:
            raise TuneError(f"there is no setting {name!r}. There are: {', '.join(known)}.")
        field, parse = known[name.lower()]
        with error_context(name):
            values[field] = parse(given)
    return TrainingSettings(**values)


def output_file(path: Path) -> Path:
    """Checked before the run, so that an hour's search does not end in a file that can't be written."""
    if path.is_dir():
        raise TuneError(f"{path} is a folder.")
    existing = next(file for file in path.parents if file.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise TuneError(f"{existing} is not a folder that can be written to.")
    return path
