"""The jobs that need Halide's compiler. They import it only when run, which is always in a child."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.generators.front_end import Catalog, Compiled, Order, Refusal
from pytest_halide_tune.generators.sources import SourceTree


@dataclass(frozen=True)
class DescribeJob:
    tree: SourceTree
    path: str

    def run(self) -> Catalog:
        from pytest_halide_tune.generators import python

        return python.describe(self.tree, self.path)


@dataclass(frozen=True)
class BuildJob:
    tree: SourceTree
    order: Order

    def run(self) -> Compiled | Refusal:
        from pytest_halide_tune.generators import python

        return python.build(self.tree, self.order)


@dataclass(frozen=True)
class RuntimeJob:
    """Compiles the runtime that all of a target's candidates share."""

    target: str

    def run(self) -> bytes:
        import halide as hl

        output = Path(tempfile.gettempdir(), "runtime.o")
        hl.compile_standalone_runtime(str(output), hl.Target(self.target))
        return output.read_bytes()
