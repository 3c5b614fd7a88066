"""--halide-build: has pytest collect a CMake build's libraries, in place of their generators' files."""

import re
from pathlib import Path

import pytest

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.frontend import targets
from pytest_halide_tune.frontend.cmake.folder import BuildFolder
from pytest_halide_tune.frontend.cmake.library import Library
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.plugin.options.rootdir import rootdir


def find(config: pytest.Config, build: Path) -> tuple[Library, ...]:
    with error_context("--halide-build"):
        if not (libraries := BuildFolder(build).libraries(rootdir(config))):
            raise TuneError(f"{build} has no add_halide_library.")
    # Paths that the user gives narrow the choice. Otherwise every library is collected, wherever it is declared.
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        walked = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
        files = dict.fromkeys(SourceTree(rootdir(config)).locate(library.path) for library in libraries)
        config.args += [str(path) for path in files if not any(_is_walked_to(path, top, config) for top in walked)]
    return libraries


def _is_walked_to(file: Path, top: Path, config: pytest.Config) -> bool:
    if not file.resolve().is_relative_to(top):
        return False
    folders = file.resolve().relative_to(top).parts[:-1]
    return not any(Path(name).match(pattern) for name in folders for pattern in config.getini("norecursedirs"))


def is_the_builds(file: Path, tree: SourceTree) -> bool:
    """A C++ file that the build leaves out would lack its flags here too."""
    return bool(tree.libraries) and (
        file.suffix in SUFFIXES or any(library.program == str(file) for library in tree.libraries)
    )


def is_another_test(file: Path, config: pytest.Config) -> bool:
    """A C++ project's Python tests may need packages that are not here, and one that fails to import stops the run."""
    if config.args_source is not pytest.Config.ArgsSource.INVOCATION_DIR or not file.is_file():
        return False
    is_a_test = any(file.match(pattern) for pattern in config.getini("python_files"))
    return is_a_test and not re.search(rb"halide_tune|mark\.halide", file.read_bytes())


def obstacle(library: Library, device_target: str) -> str:
    return library.obstacle or targets.why_unrunnable(
        device_target, targets.first_that_runs(device_target, library.targets)
    )
