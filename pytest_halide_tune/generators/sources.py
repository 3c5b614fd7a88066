"""Where generators and their helpers are read from."""

import os
import site
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath


@dataclass(frozen=True)
class SourceTree:
    """Where generators are read from: the user's rootdir, or its twin in an export of a git revision."""

    root: Path
    import_paths: tuple[Path, ...] = ()
    # Patterns of C++ files, each with the extra sources and compiler arguments for those that match.
    cxx: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The Halide for C++ generators. Empty is the wheel.
    halide_root: str = ""

    def cxx_words(self, name: str) -> list[str]:
        return [word for pattern, words in self.cxx if PurePath(name).match(pattern) for word in words]

    def locate(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))


@dataclass(frozen=True)
class TreeSettings:
    """What pytest's configuration adds to a tree, kept in the cache for the `halide-tune` command."""

    import_paths: tuple[str, ...]
    cxx: tuple[tuple[str, tuple[str, ...]], ...]
    halide_root: str = ""


def is_installed(path: Path) -> bool:
    return str(path).startswith(_installed_folders())


def is_standard_library(path: Path) -> bool:
    return is_installed(path) and not {"site-packages", "dist-packages"} & set(path.parts)


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    return tuple(f"{folder}/" for folder in {*folders, *site.getsitepackages(), site.getusersitepackages()})
