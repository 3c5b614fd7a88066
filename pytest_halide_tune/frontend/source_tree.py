"""Where generators and their helpers are read from."""

import os
import site
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from pytest_halide_tune.frontend import inductor, targets
from pytest_halide_tune.frontend.cmake.library import Library
from pytest_halide_tune.frontend.variant import Value, Variant


@dataclass(frozen=True)
class Extras:
    """What the configuration adds to the builds of one variant, whatever its knobs."""

    generator: str
    params: tuple[tuple[str, Value], ...]
    features: tuple[str, ...]
    # Sources, objects, archives and compiler arguments.
    externs: tuple[str, ...]


@dataclass(frozen=True)
class SourceTree:
    """Where generators are read from: the user's rootdir, or its twin in an export of a git revision."""

    root: Path
    import_paths: tuple[Path, ...] = ()
    # Patterns of C++ files, each with the extra sources and compiler arguments for those that match.
    cxx: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The Halide for C++ generators. Empty is the wheel.
    halide_root: str = ""
    libraries: tuple[Library, ...] = ()
    extras: tuple[Extras, ...] = ()
    # Its builds check their arguments and answer bounds queries, whatever their features say.
    keeps_checks: bool = False

    def cxx_words(self, name: str) -> list[str]:
        return [word for pattern, words in self.cxx if PurePath(name).match(pattern) for word in words]

    def locate(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def library(self, variant: Variant) -> Library | None:
        return next(
            (
                library
                for library in self.libraries
                if (library.path, library.name) == (variant.path, variant.generator)
            ),
            None,
        )

    def file_of(self, variant: Variant) -> str:
        """What is run or compiled. A library's own path is only where it is declared."""
        return library.program if (library := self.library(variant)) else variant.path

    def extras_of(self, variant: Variant) -> Extras:
        own = (extras for extras in self.extras if extras.generator == variant.generator)
        fitting = (extras for extras in own if set(extras.params) <= variant.params.items())
        return max(fitting, key=lambda extras: len(extras.params), default=Extras(variant.generator, (), (), ()))

    def target_for(self, variant: Variant, device: str) -> str:
        """Features are not part of the device, so that a change to them is raced like any other."""
        library = self.library(variant)
        wanted = targets.first_that_runs(device, library.targets) if library else "host"
        if kernel := inductor.kernel_at(self.locate(variant.path)):
            wanted = kernel.target
        target = targets.merged(device, "-".join([wanted, *self.extras_of(variant).features]))
        return targets.with_checks(target) if self.keeps_checks else target


@dataclass(frozen=True)
class TreeSettings:
    """What pytest's configuration adds to a tree, kept in the cache for the `halide-tune` command."""

    import_paths: tuple[str, ...]
    cxx: tuple[tuple[str, tuple[str, ...]], ...]
    halide_root: str
    libraries: tuple[Library, ...]
    extras: tuple[Extras, ...]

    @classmethod
    def of(cls, tree: SourceTree) -> "TreeSettings":
        return cls(tuple(map(str, tree.import_paths)), tree.cxx, tree.halide_root, tree.libraries, tree.extras)

    def at(self, root: Path) -> SourceTree:
        paths = tuple(map(Path, self.import_paths))
        return SourceTree(root, paths, self.cxx, self.halide_root, self.libraries, self.extras)


def is_installed(path: Path) -> bool:
    return str(path).startswith(_installed_folders())


def is_standard_library(path: Path) -> bool:
    return is_installed(path) and not {"site-packages", "dist-packages"} & set(path.parts)


@cache
def _installed_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    return tuple(f"{folder}/" for folder in {*folders, *site.getsitepackages(), site.getusersitepackages()})
