"""Collects generator files, which pytest must never import."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.cmake.library import is_a_build
from pytest_halide_tune.frontend.detection import holds_generators
from pytest_halide_tune.frontend.variant import Generator
from pytest_halide_tune.plugin.collection.marker import ParameterSet
from pytest_halide_tune.plugin.output import terminal

# Gives the variants of a file.
Lister = Callable[[Path], list[tuple[Generator, ParameterSet]]]


def collectors_for(path: Path, parent: pytest.Collector, others: list[Any], lister: Lister | None) -> list[Any]:
    if not (is_a_build(path) or holds_generators(path)):
        return others
    # pytest imports any .py file that is named on the command line, and generators must not run in its process.
    kept = [collector for collector in others if not isinstance(collector, pytest.Module)]
    if lister:
        return [*kept, GeneratorFile.from_parent(parent, path=path, lister=lister)]
    return [*kept, IdleFile.from_parent(parent, path=path)] if kept != others else kept


class IdleFile(pytest.File):
    """A generator file named without --halide-tune. With no collector at all, pytest would call it not found."""

    def collect(self) -> list[pytest.Item]:
        self.warn(pytest.PytestCollectionWarning("This file holds Halide generators, which need --halide-tune."))
        return []


class GeneratorFile(pytest.Module):
    """Stands in for the file, which is never imported, with a module of one marked function for each generator."""

    def __init__(self, *, lister: Lister, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._lister = lister
        self.sets: dict[str, list[ParameterSet]] = {}

    def funcnamefilter(self, name: str) -> bool:
        return name in self.sets

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        try:
            listed = self._lister(self.path)
        except (TuneError, OSError) as error:
            # A collection error would stop every other file, so it is kept for when there is no test to fail.
            if self.config.getoption("collectonly") or any("::" in argument for argument in self.config.args):
                raise terminal.collection_error(str(error)) from None
            self._add(module, "load", 1, self.path.name, _failing_test(str(error)))
            return module
        for generator, parameters in listed:
            if generator.name not in self.sets:
                self._add(module, generator.name, generator.line, f"{self.path.name}::{generator.name}", _new_test())
            self.sets[generator.name].append(parameters)
        return module

    def _add(self, module: ModuleType, name: str, line: int, generator: str, test: Callable[..., None]) -> None:
        # So that reports and editors point at the generator.
        test.__code__ = test.__code__.replace(co_filename=str(self.path), co_firstlineno=line)
        setattr(module, name, pytest.mark.halide(generator)(test))
        self.sets[name] = []


def _failing_test(message: str) -> Callable[..., None]:
    def test() -> None:
        raise terminal.failure(message)

    return test


def _new_test() -> Callable[..., None]:
    def test(halide_tune: Callable[[], object]) -> None:
        halide_tune()

    return test
