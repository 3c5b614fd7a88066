"""Reads the knobs that the command line, the configuration and a marker name, and fits them to a generator."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.frontend import parameter_sets
from pytest_halide_tune.frontend.variant import Generator, Value
from pytest_halide_tune.plugin.options import parsers

# By "name", or by "generator.name".
Given = dict[str, tuple[Any, ...]]


def read(texts: Iterable[str]) -> Given:
    """Brackets and quotes are let through, since a line of the configuration tends to be written as a list."""
    pairs = parsers.assignments(re.sub(r"\s*[][()]\s*", "", text) for text in texts)
    return {name: _values(name, [value for value in values.split(",") if value]) for name, values in pairs}


def _values(name: str, values: list[Any]) -> tuple[Any, ...]:
    if not values:
        raise TuneError(f"{name} has no values. Write it like: {name}=16,32")
    return tuple(values)


def own(given: Given, generator: Generator) -> Given:
    """Those that it has. A generator's hold for its presets too."""
    prefixes = ["", *(f"{name}." for name in (generator.base, generator.name) if name)]
    return {
        name: given[prefix + name] for prefix in prefixes for name in generator.parameters if prefix + name in given
    }


def unclaimed(given: Given, generators: Iterable[Generator]) -> list[str]:
    some = list(generators)
    return [name for name, values in given.items() if not any(own({name: values}, generator) for generator in some)]


def fitted(given: Given, marked: Any, generator: Generator) -> dict[str, tuple[Value, ...]]:
    """As the generator's types. The marker's must all be its parameters."""
    with error_context("knobs"):
        if not isinstance(marked, Mapping):
            raise TuneError(f"expected a dict such as {{'tile': [16, 32]}}, not {marked!r}.")
        listed = own(given, generator) | {
            name: _values(name, parameter_sets.axis(some)) for name, some in marked.items()
        }
        knobs = {
            name: tuple(dict.fromkeys(generator.normalise({name: value})[name] for value in some))
            for name, some in listed.items()
        }
        if (count := math.prod(map(len, knobs.values()))) > parameter_sets.MOST_VARIANTS:
            raise TuneError(
                f"they make at least {count:,} settings, and the limit is {parameter_sets.MOST_VARIANTS:,}."
            )
    return knobs
