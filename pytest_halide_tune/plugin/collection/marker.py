"""Reads the `halide` marker."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import escape_ci_commands
from pytest_halide_tune.frontend.variant import params_id

_KEYWORDS = (
    "generator",
    "params",
    "threshold",
    "memory_threshold",
    "size_threshold",
    "compile_threshold",
    "min_speedup",
    "rtol",
    "atol",
    "estimates",
    "sizes",
    "autoscheduler_params",
    "knobs",
)


@dataclass(frozen=True)
class Marked:
    """All of a node's `halide` markers together. The closest wins, so a module's can hold defaults."""

    file: Path
    # None stands for the file's only generator.
    name: str | None
    keywords: dict[str, Any]


def read(node: pytest.Item) -> Marked:
    keywords: dict[str, Any] = {}
    for mark in reversed(list(node.iter_markers("halide"))):
        if len(mark.args) > 1:
            raise TuneError("The halide marker takes one positional argument, the generator. Pass the rest by name.")
        keywords |= {"generator": mark.args[0]} if mark.args else {}
        keywords |= mark.kwargs
    if unknown := [keyword for keyword in keywords if keyword not in _KEYWORDS]:
        raise TuneError(f"The halide marker has no argument {unknown[0]!r}. It has: {', '.join(_KEYWORDS)}.")
    generator = keywords.get("generator")
    if generator is None:
        raise TuneError('Name the generator to tune: @pytest.mark.halide("blur_generator.py::blur").')
    if isinstance(generator, str | os.PathLike):
        path, _, name = str(generator).partition("::")
        return Marked(Path(os.path.normpath(node.path.parent / path)), name or None, keywords)
    # Whoever holds a generator's class has imported Halide already.
    from pytest_halide_tune.frontend.python.registry import locate

    return Marked(*locate(generator), keywords)


FIXTURE = "halide_variant"


@dataclass(frozen=True)
class ParameterSet:
    """One item's generator parameters, as the user wrote them."""

    values: dict[str, Any]
    # They come, at least in part, from --halide-args.
    ad_hoc: bool = False

    @property
    def id(self) -> str:
        """pytest spells out its control characters, and prints the rest as it is."""
        return escape_ci_commands(params_id(self.values))
