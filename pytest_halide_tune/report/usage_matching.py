"""Matches a profile's rows with variants. Pure functions."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Generator, ParameterKind, Variant
from pytest_halide_tune.report.usage_file import Profile, Row

_NUMERIC = (ParameterKind.FLOAT, ParameterKind.INT)


@dataclass(frozen=True)
class Item:
    key: str
    variant: Variant
    generator: Generator
    # The generator that a preset configures; otherwise the same.
    base: Generator


@dataclass(frozen=True)
class Matches:
    # By the items' keys. Rows for one variant are summed, and items for one variant split its amount.
    amounts: dict[str, float]
    unmatched: tuple[Row, ...]


def match(profile: Profile, items: Sequence[Item]) -> Matches:
    generators: dict[str, dict[tuple[str, str], Generator]] = defaultdict(dict)
    keys: dict[object, list[str]] = defaultdict(list)
    for item in items:
        for generator in (item.generator, item.base):
            generators[generator.name.lower()][item.variant.path, generator.name] = generator
        keys[_identity(item.variant.path, item.generator, item.variant.params)].append(item.key)
    amounts: dict[str, float] = defaultdict(float)
    unmatched = []
    for row in profile.rows:
        head, _, bracketed = row.name.removesuffix("]").partition("[")
        file, _, name = (part.strip() for part in head.replace("\\", "/").rpartition("::"))
        named = generators.get(name.lower(), {})
        exact = {key: generator for key, generator in named.items() if generator.name == name}
        found = []
        for (path, _), generator in (exact or named).items():
            if f"/{path}".lower().endswith(f"/{file}".lower()) or not file:
                with suppress(TuneError):
                    found += keys.get(_identity(path, generator, _params(generator, bracketed, row.cells)), [])
        for key in found:
            amounts[key] += row.amount / len(found)
        unmatched += [row] * (not found)
    return Matches(dict(amounts), tuple(unmatched))


def _identity(path: str, generator: Generator, params: Mapping[str, object]) -> object:
    configuration = generator.configuration(generator.normalise(params))
    return path, configuration.generator, tuple(configuration.typed.items())


def _params(generator: Generator, bracketed: str, cells: Mapping[str, str]) -> dict[str, str]:
    """From the brackets, from a column called params, and from columns that are named after parameters."""
    own = {name.lower(): name for name in generator.parameters} | {name: name for name in generator.parameters}
    listed = [
        bracketed,
        *(text for heading, text in cells.items() if heading.lower() in ("params", "parameters", "args")),
    ]
    pairs = [(heading, text) for heading, text in cells.items() if heading.lower() in own]
    for text in (word for word in listed if word.strip() not in ("", "defaults")):
        for assignment in re.split(r"[-;,\s]+(?=[A-Za-z_][\w.]*\s*=)", text.strip()):
            name, _, value = assignment.partition("=")
            pairs.append((name.strip(), value.strip().rstrip(";")))
    params = {own.get(name, own.get(name.lower(), name)): value for name, value in pairs}
    numeric = {name for name, parameter in generator.parameters.items() if parameter.kind in _NUMERIC}
    return {name: value.replace(",", ".") if name in numeric else value for name, value in params.items()}
