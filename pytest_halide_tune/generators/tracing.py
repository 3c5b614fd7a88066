"""Watches a Python generator read modules, files and environment variables. Only for use in a child."""

import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from pytest_halide_tune.common import digest
from pytest_halide_tune.generators.sources import (
    Sources,
    SourceTree,
    digest_of_variable,
    is_installed,
    is_standard_library,
)

_NOT_SOURCES = ("/proc/", "/sys/", "/dev/")


class Tracer:
    """Starts watching when made, and can't be undone."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._sources = Sources()
        self._modules_before = set(sys.modules)
        self._ignored = (*_NOT_SOURCES, f"{os.environ['TMPDIR']}/")
        self._watching = True
        is_installed(Path())  # The hooks call it, and its first call opens files and reads variables.
        sys.addaudithook(self._audit)
        self._watch_environment()
        _ignore_stale_bytecode()

    def stop(self) -> Sources:
        for name in set(sys.modules) - self._modules_before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and not is_standard_library(Path(file)):
                self._note(Path(file))
        self._watching = False
        return self._sources

    def _note(self, path: Path) -> None:
        name = self._tree.name(path)
        if name not in self._sources.files:
            self._sources.files[name] = None  # Reading it raises an audit event of its own.
            self._sources.files[name] = digest.of_file(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._watching or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        read_only = arguments[2] & os.O_ACCMODE == os.O_RDONLY
        if read_only and not is_installed(path) and not str(path).startswith(self._ignored):
            self._note(path)

    def _watch_environment(self) -> None:
        environ_type: Any = type(os.environ)
        look_up = environ_type.__getitem__

        def noting(environ: Any, name: str) -> Any:
            value = None
            try:
                value = look_up(environ, name)
                return value
            finally:
                # Installed libraries read variables that differ in every child, such as TMPDIR.
                if self._watching and environ is os.environ and not is_installed(_asking_file()):
                    self._sources.environment.setdefault(name, digest_of_variable(value))

        environ_type.__getitem__ = noting


def _asking_file() -> Path:
    """The code that asked for a variable, past `os.getenv` and the methods of a mapping."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return Path(frame.f_globals.get("__file__", ""))


def _ignore_stale_bytecode() -> None:
    """A .pyc goes by size and whole seconds, so Python can miss an edit that the cache has just noticed."""
    get_code = SourceFileLoader.get_code

    def from_source(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if is_installed(Path(loader.path)):
            return get_code(loader, fullname)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = from_source  # type: ignore[method-assign,assignment]
