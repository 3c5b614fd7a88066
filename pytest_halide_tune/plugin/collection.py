"""Makes an item of each variant, from generator files and from marked tests."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from pytest_halide_tune.failure import TuneError
from pytest_halide_tune.generators import parameter_sets
from pytest_halide_tune.generators.cpp_compiler import SUFFIXES
from pytest_halide_tune.generators.variant import params_id
from pytest_halide_tune.plugin import marker

if TYPE_CHECKING:
    from pytest_halide_tune.plugin.session import TuneSession

FIXTURE = "halide_variant"

_DECLARES_A_GENERATOR = re.compile(r"^\s*@(\w+\.)?generator\b", re.MULTILINE)
_USES_HALIDE = re.compile(r"^\s*(import|from)\s+halide\b", re.MULTILINE)


@dataclass(frozen=True)
class ParameterSet:
    """One item's generator parameters, as the user wrote them."""

    values: dict[str, Any]
    # They come, at least in part, from --halide-args.
    ad_hoc: bool = False

    @property
    def id(self) -> str:
        return params_id(self.values)


def collectors_for(path: Path, parent: pytest.Collector, others: list[Any], session: TuneSession | None) -> list[Any]:
    if not _is_generator_file(path):
        return others
    # pytest imports any .py file that is named on the command line, and generators must not run in its process.
    kept = [collector for collector in others if not isinstance(collector, pytest.Module)]
    if session:
        return [*kept, GeneratorFile.from_parent(parent, path=path, tune_session=session)]
    return [*kept, IdleFile.from_parent(parent, path=path)] if kept != others else kept


class IdleFile(pytest.File):
    """A generator file named without --halide-tune. With no collector at all, pytest would call it not found."""

    def collect(self) -> list[pytest.Item]:
        self.warn(pytest.PytestCollectionWarning("This file holds Halide generators, which need --halide-tune."))
        return []


def _is_generator_file(path: Path) -> bool:
    if path.suffix in SUFFIXES:
        return re.search(rb"\bHalide\b|HALIDE_REGISTER_GENERATOR", path.read_bytes()) is not None
    if path.suffix != ".py":
        content = path.read_bytes()
        return content.startswith(b"\x7fELF") and b"RegisterGenerator" in content
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if path.stem.endswith("_generator"):
        return bool(_USES_HALIDE.search(text) or _DECLARES_A_GENERATOR.search(text))
    return bool(_USES_HALIDE.search(text) and "generator" in text) and not _has_tests(text)


def _has_tests(source: str) -> bool:
    try:
        return any(getattr(node, "name", "").lower().startswith("test") for node in ast.parse(source).body)
    except SyntaxError:
        return True  # pytest explains those well.


class GeneratorFile(pytest.Module):
    """Stands in for the file, which is never imported, with a module of one marked function for each generator."""

    def __init__(self, *, tune_session: TuneSession, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._variants = tune_session.variants
        self.sets: dict[str, list[ParameterSet]] = {}

    def funcnamefilter(self, name: str) -> bool:
        return name in self.sets

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        try:
            listed = self._variants.in_file(self.path)
        except (TuneError, OSError) as error:
            # A collection error would stop every other file, so it is kept for when there is no test to fail.
            if self.config.getoption("collectonly") or any("::" in argument for argument in self.config.args):
                raise self.CollectError(str(error)) from None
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
        pytest.fail(message, pytrace=False)

    return test


def _new_test() -> Callable[..., None]:
    def test(halide_tune: Callable[[], object]) -> None:
        halide_tune()

    return test


def parametrize(metafunc: pytest.Metafunc, session: TuneSession | None) -> None:
    """Without a session this needs nothing but the marker, so that ids are the same and Halide stays unloaded."""
    try:
        marked = marker.read(metafunc.definition)
        sets = [ParameterSet(values) for values in parameter_sets.expand(marked.keywords.get("params"))]
    except TuneError as error:
        if session and metafunc.config.getoption("collectonly"):
            raise pytest.Collector.CollectError(f"{metafunc.definition.name}: {error}") from None
        return  # The test fails with this error when it runs, and the others in its file go on.
    if isinstance(file := metafunc.definition.parent, GeneratorFile):
        sets = file.sets[metafunc.definition.name]
    elif session:
        sets = session.variants.with_args(marked, sets)
    if any(one.values for one in sets):
        if FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(FIXTURE)
        metafunc.parametrize(FIXTURE, sets, ids=[one.id or "defaults" for one in sets], indirect=True)
