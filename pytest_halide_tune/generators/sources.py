"""What a build read, so that the cache can tell whether it would come out the same today."""

import os
import site
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath

from pytest_halide_tune.common import digest


@dataclass(frozen=True)
class SourceTree:
    """Where generators are read from: the user's rootdir, or its twin in an export of a git revision."""

    root: Path
    import_paths: tuple[Path, ...] = ()
    # Patterns of C++ files, each with the extra sources and compiler arguments for those that match.
    cxx: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def cxx_words(self, name: str) -> list[str]:
        return [word for pattern, words in self.cxx if PurePath(name).match(pattern) for word in words]

    def name(self, path: Path) -> str:
        """The user's own files go by relative names, which mean the same in every tree."""
        return str(path) if is_installed(path) else os.path.relpath(path, self.root)

    def locate(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))


@dataclass(frozen=True)
class TreeSettings:
    """What pytest's configuration adds to a tree, kept in the cache for the `halide-tune` command."""

    import_paths: tuple[str, ...]
    cxx: tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class Sources:
    """Digests of files and of environment variables; None for one that was looked for and absent."""

    files: dict[str, str | None] = field(default_factory=dict)
    environment: dict[str, str | None] = field(default_factory=dict)

    def unchanged_in(self, tree: SourceTree) -> bool:
        return all(digest.of_file(tree.locate(name)) == seen for name, seen in self.files.items()) and all(
            digest_of_variable(os.environ.get(name)) == seen for name, seen in self.environment.items()
        )


def merged(parts: Iterable[Sources]) -> Sources:
    whole = Sources()
    for part in parts:
        whole.files.update(part.files)
        whole.environment.update(part.environment)
    return whole


def digest_of_variable(value: str | None) -> str | None:
    return None if value is None else digest.of_bytes(os.fsencode(value))


def is_installed(path: Path) -> bool:
    return str(path).startswith(_installed_folders())


def is_standard_library(path: Path) -> bool:
    return is_installed(path) and not {"site-packages", "dist-packages"} & set(path.parts)


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    return tuple(f"{folder}/" for folder in {*folders, *site.getsitepackages(), site.getusersitepackages()})
