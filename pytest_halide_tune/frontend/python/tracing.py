"""Watches what a Python generator reads. Only for use in a child.

No cache relies on this. It tells what must travel to a cluster's node, and whether a git revision read today's files.
"""

import os
import sys
from pathlib import Path
from typing import Any

from pytest_halide_tune.frontend.interface import Trace
from pytest_halide_tune.frontend.source_tree import is_installed, is_standard_library

_NOT_SOURCES = ("/proc/", "/sys/", "/dev/")


class Tracer:
    """Starts watching when made, and can't be undone."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._variables: set[str] = set()
        self._modules_before = set(sys.modules)
        self._ignored = (*_NOT_SOURCES, f"{os.environ['TMPDIR']}/")
        is_installed(Path())  # The hooks call it, and its first call opens files and reads variables.
        sys.addaudithook(self._audit)
        self._watch_environment()

    def so_far(self) -> Trace:
        loaded = {
            name: vars(sys.modules[name]).get("__file__")
            for name in set(sys.modules) - self._modules_before
            if hasattr(sys.modules[name], "__dict__")
        }
        modules = {name: file for name, file in loaded.items() if file and not is_standard_library(Path(file))}
        return Trace(sorted({*self._files, *modules.values()}), modules, sorted(self._variables))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = Path(os.path.normpath(Path(os.fsdecode(arguments[0])).absolute()))
        read_only = arguments[2] & os.O_ACCMODE == os.O_RDONLY
        if read_only and not is_installed(path) and not str(path).startswith(self._ignored):
            self._files.add(str(path))

    def _watch_environment(self) -> None:
        environ_type: Any = type(os.environ)
        look_up = environ_type.__getitem__

        def noting(environ: Any, name: str) -> Any:
            # Installed libraries read variables that differ in every child, such as TMPDIR.
            if environ is os.environ and not is_installed(_asking_file()):
                self._variables.add(name)
            return look_up(environ, name)

        environ_type.__getitem__ = noting


def _asking_file() -> Path:
    """The code that asked for a variable, past `os.getenv` and the methods of a mapping."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return Path(frame.f_globals.get("__file__", ""))
