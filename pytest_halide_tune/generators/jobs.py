"""The jobs that need a compiler. They import Halide only when run, which is always in a child."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.generators import cpp, cpp_compiler
from pytest_halide_tune.generators.front_end import BuildRequest, Catalog, Compiled, Dissection, Refusal, Rehearsal
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Generator
from pytest_halide_tune.jobs.child import WITH_HALIDE


class _WithHalide:
    PRELOAD = WITH_HALIDE


@dataclass(frozen=True)
class DescribeJob(_WithHalide):
    tree: SourceTree
    path: str
    # None for a Python file.
    program: cpp.Program | None

    def run(self) -> Catalog:
        if self.program:
            return cpp.describe(self.tree, self.path, self.program)
        from pytest_halide_tune.generators import python

        return python.describe(self.tree, self.path)


@dataclass(frozen=True)
class _GeneratorJob(_WithHalide):
    tree: SourceTree
    request: BuildRequest
    # None for a Python file.
    cpp_generator: tuple[cpp.Program, Generator] | None


class BuildJob(_GeneratorJob):
    def run(self) -> Compiled | Refusal:
        if self.cpp_generator:
            return cpp.build(self.tree, self.request, *self.cpp_generator)
        from pytest_halide_tune.generators import python

        return python.build(self.tree, self.request)

    def reads(self) -> list[Path]:
        """Without what a Python generator imports and opens, which only its rehearsal tells."""
        program, request = self.cpp_generator and self.cpp_generator[0], self.request
        generator = [program.path, program.plugin] if program else [self.tree.locate(request.variant.path)]
        return [self.tree.root, *generator, *request.files.values(), *filter(None, [request.applied.plugin])]

    @property
    def rehearsal(self) -> "RehearseJob":
        """The same for all of an autoscheduler's candidates."""
        request = BuildRequest(self.request.variant, self.request.target, self.request.autoscheduler)
        return RehearseJob(self.tree, request, self.cpp_generator)


class RehearseJob(_GeneratorJob):
    """Runs the generator and compiles nothing, to tell whether another machine gets the same pipeline from it."""

    def run(self) -> Rehearsal | Refusal:
        if self.cpp_generator:
            return cpp.rehearse(self.tree, self.request, *self.cpp_generator)
        from pytest_halide_tune.generators import python

        return python.rehearse(self.tree, self.request)


class DissectJob(_GeneratorJob):
    def run(self) -> Dissection | Refusal:
        if self.cpp_generator:
            return cpp.dissect(self.tree, self.request, *self.cpp_generator)
        from pytest_halide_tune.generators import python

        return python.dissect(self.tree, self.request)


@dataclass(frozen=True)
class CompileJob(_WithHalide):
    tree: SourceTree
    # A generator file, or None for our plugin.
    path: str | None

    def run(self) -> cpp_compiler.Binary:
        return (
            cpp_compiler.compile_program(self.tree, self.path) if self.path else cpp_compiler.compile_plugin(self.tree)
        )


@dataclass(frozen=True)
class PluginJob(_WithHalide):
    """Compiles C++ that we wrote, given by its files' names."""

    files: dict[str, str]
    main: str

    def run(self) -> bytes:
        return cpp_compiler.compile_files(self.files, self.main)


@dataclass(frozen=True)
class RuntimeJob(_WithHalide):
    """Compiles the runtime that all of a target's candidates share."""

    target: str

    def run(self) -> bytes:
        import halide as hl

        output = Path(tempfile.gettempdir(), "runtime.o")
        try:
            hl.compile_standalone_runtime(str(output), hl.Target(self.target))
        except hl.HalideError as error:
            raise JobError(FailureKind.COMPILE, str(error).strip()) from None
        return output.read_bytes()
