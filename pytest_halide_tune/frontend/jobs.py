"""The jobs that need Halide or a compiler. They import Halide only when run, which is always in a child."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.executor.local.child import WithHalide
from pytest_halide_tune.frontend.cpp import compiler as cpp_compiler
from pytest_halide_tune.frontend.cpp import front_end as cpp
from pytest_halide_tune.frontend.cpp.program import Driver, Program
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.interface import BuildRequest, CachedFailure, Catalog, Compiled, Trace
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.ir.model import Model


def _python() -> ModuleType:
    from pytest_halide_tune.frontend.python import front_end as python

    return python


@dataclass(frozen=True)
class DescribeJob(WithHalide):
    tree: SourceTree
    path: str
    # None for a Python file.
    driver: Driver | None

    def run(self) -> Catalog:
        return cpp.describe(self.driver, self.path) if self.driver else _python().describe(self.tree, self.path)


@dataclass(frozen=True)
class GeneratorJob(WithHalide):
    tree: SourceTree
    request: BuildRequest
    # None for a Python file.
    driver: Driver | None


class FingerprintJob(GeneratorJob):
    """Runs the generator, and compiles nothing."""

    def run(self) -> str:
        if self.driver:
            return cpp.fingerprint(self.driver, self.request)
        return _python().fingerprint(self.tree, self.request)


class TraceJob(GeneratorJob):
    def run(self) -> Trace:
        return cpp.trace(self.driver) if self.driver else _python().trace(self.tree, self.request)


@dataclass(frozen=True)
class ModelJob(GeneratorJob):
    reader: Path

    def run(self) -> Model:
        if self.driver:
            return cpp.model(self.driver, self.request)
        return _python().model(self.tree, self.request, self.reader)


@dataclass(frozen=True)
class BuildJob(GeneratorJob):
    reader: Path
    # What the generator gave when it was read. Another machine must get the same before it builds.
    fingerprint: str

    def run(self) -> Compiled | CachedFailure:
        if self.driver:
            return cpp.build(self.driver, self.request)
        return _python().build(self.tree, self.request, self.reader)

    def reads(self) -> list[Path]:
        """Without what a Python generator imports and opens, which only its trace tells."""
        driver, request = self.driver, self.request
        generator = (
            [driver.program.path, driver.reader] if driver else [self.tree.locate(self.tree.file_of(request.variant))]
        )
        plugins = filter(None, [self.reader, request.applied.plugin])
        return [self.tree.root, *generator, *request.files.values(), *plugins]

    @property
    def reading(self) -> FingerprintJob:
        return FingerprintJob(self.tree, self.request.for_reading, self.driver)


@dataclass(frozen=True)
class CompileJob(WithHalide):
    tree: SourceTree
    path: str
    halide: Installation

    def run(self) -> cpp_compiler.Linked:
        return cpp_compiler.compile_program(self.tree, self.path, self.halide)


@dataclass(frozen=True)
class PluginJob(WithHalide):
    """Compiles C++ that we wrote, given by its files' names."""

    files: dict[str, str]
    main: str
    halide: Installation

    def run(self) -> bytes:
        for name, text in self.files.items():
            Path(tempfile.gettempdir(), name).write_text(text, encoding="utf-8")
        return cpp_compiler.compile_plugin(Path(tempfile.gettempdir(), self.main), self.halide)


@dataclass(frozen=True)
class RuntimeJob(WithHalide):
    """Compiles the runtime that all of a target's candidates share."""

    target: str
    # One that has the Halide in question. None for the wheel.
    program: Program | None

    def run(self) -> bytes:
        if self.program:
            return cpp.runtime(self.program, self.target)
        import halide as hl

        output = Path(tempfile.gettempdir(), "runtime.o")
        try:
            hl.compile_standalone_runtime(str(output), hl.Target(self.target))
        except hl.HalideError as error:
            raise JobError(FailureKind.COMPILE, str(error).strip()) from None
        return output.read_bytes()
