"""Which Halide a generator uses: the wheel, or the team's own."""

import mmap
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend import wheel

# The reader compiles against these, and runtime/abi.py mirrors their structures.
_MAJOR_VERSIONS = range(19, 22)
_VERSION = re.compile(rb"#define HALIDE_VERSION_MAJOR (\d+)\s+#define \w+_MINOR (\d+)\s+#define \w+_PATCH (\d+)")
# Of an installation, a distribution's packages, and a CMake or make build.
_LIBRARY_FOLDERS = ("lib64", "lib", "lib/*-linux-gnu", "src", "bin")
# Features of a detected target that Halide 19 does not know, each with what it would have said.
_BEFORE_20 = {"tune_znver5": "tune_znver4", "avx512_zen5": "", "avxvnni": ""}


@dataclass(frozen=True)
class Binary:
    """What a library or an executable says of itself."""

    digest: str
    # Of the Halide within it. Empty if there is none.
    version: str


@dataclass(frozen=True)
class Installation:
    """Its paths are text, so that they are not redirected on a cluster: a node must have a copy of its own there."""

    version: str
    # Tells two builds of one version apart.
    digest: str = ""
    # Empty for the wheel.
    include: str = ""
    # libHalide, shared or static. Empty for the wheel, and for an executable that holds it.
    library: str = ""
    autoscheduler_folders: tuple[str, ...] = ()

    @property
    def is_wheel(self) -> bool:
        return not self.digest

    @property
    def headers(self) -> Path:
        return Path(self.include) if self.include else wheel.folder() / "include"

    @property
    def library_file(self) -> Path:
        return wheel.library("libHalide.so") if self.is_wheel else Path(self.library)

    def autoscheduler(self, name: str) -> Path | None:
        """A plugin only works with the libHalide that it was built for."""
        if self.is_wheel:
            return wheel.autoscheduler_library(name)
        places = (f"{part}libautoschedule_{name.lower()}.so" for part in ("", f"autoschedulers/{name.lower()}/"))
        files = (Path(folder, place) for place in places for folder in self.autoscheduler_folders)
        return next((file for file in files if file.is_file()), None)

    def spell(self, target: str) -> str:
        renamed = _BEFORE_20 if self.version.startswith("19.") else {}
        return "-".join(filter(None, (renamed.get(word, word) for word in target.split("-"))))


Inspect = Callable[[Path], Binary]


def inspect(path: Path) -> Binary:
    """libHalide holds the text of HalideRuntime.h, to put in the headers that it writes."""
    if not path.stat().st_size:
        return Binary("empty", "")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = _VERSION.search(content)
        version = b".".join(found.groups()).decode() if found else ""
        with memoryview(content) as view:
            return Binary(digest.of_bytes(view), version)


def of_wheel() -> Installation:
    return Installation(wheel.version())


def at(root: Path, inspect: Inspect) -> Installation:
    """`root` is a prefix, a build folder, or an unpacked wheel."""
    root = next((path for path in (root, root / "halide") if (path / "include" / "Halide.h").is_file()), root)
    folders = [folder for pattern in _LIBRARY_FOLDERS for folder in sorted(root.glob(pattern))]
    libraries = (folder / f"libHalide{suffix}" for suffix in (".so", ".a") for folder in folders)
    library = next((path for path in libraries if path.is_file()), None)
    if library is None or not (root / "include" / "Halide.h").is_file():
        raise TuneError(f"{root} is not a Halide installation: it lacks include/Halide.h or lib/libHalide.so.")
    if library.samefile(wheel.library("libHalide.so")):
        return of_wheel()
    binary = inspect(library)
    _require_drivable(binary.version, f"{library}")
    if (declared := inspect(root / "include" / "Halide.h").version) != binary.version:
        raise TuneError(f"{library} is Halide {binary.version}, but the Halide.h beside it is {declared or 'another'}.")
    return Installation(binary.version, binary.digest, str(root / "include"), str(library), tuple(map(str, folders)))


def of_executable(path: Path, root: Installation | None, inspect: Inspect) -> Installation | None:
    """The Halide that it holds or loads. None if it needs one that it can't find."""
    loaded = [file for name, file in libraries_of(path, os.environ).items() if name.startswith("libHalide.so")]
    if loaded == [None]:
        return None
    holder = next(filter(None, loaded), path)
    if holder.samefile(wheel.library("libHalide.so")):
        return of_wheel()
    binary = inspect(holder)
    _require_drivable(binary.version, f"{path.name}" if holder == path else f"{holder}, which {path.name} loads,")
    library, beside = ("", ()) if holder == path else (str(holder), (str(holder.parent),))
    own = (folder / "include" for folder in holder.resolve().parents[:3] if library)
    headers = [*own, *([root.headers] if root else []), of_wheel().headers]
    include = next(
        (
            path
            for path in headers
            if (path / "Halide.h").is_file() and inspect(path / "Halide.h").version == binary.version
        ),
        None,
    )
    if include is None:
        raise TuneError(
            f"{path.name} uses Halide {binary.version}, whose Halide.h was not found. Name that installation with "
            "--halide-root."
        )
    others = root.autoscheduler_folders if root and root.version == binary.version else ()
    return Installation(binary.version, binary.digest, str(include), library, (*beside, *others))


def libraries_of(program: Path, environment: Mapping[str, str]) -> dict[str, Path | None]:
    """By name, what the dynamic loader would give it. The program itself does not run."""
    traced = {**environment, "LD_TRACE_LOADED_OBJECTS": "1"}
    listing = subprocess.run([program], env=traced, stdin=subprocess.DEVNULL, capture_output=True).stdout
    lines = re.findall(r"^\t(?:(.+) => )?(?:not found|(.+) \(0x\w+\))$", os.fsdecode(listing), re.MULTILINE)
    return {Path(name or file).name: Path(file).absolute() if file else None for name, file in lines}


def _require_drivable(version: str, holder: str) -> None:
    if not version or int(version.partition(".")[0]) not in _MAJOR_VERSIONS:
        raise TuneError(
            f"{holder} is {f'Halide {version}' if version else 'no Halide whose version can be read'}, and only "
            f"versions {_MAJOR_VERSIONS[0]} to {_MAJOR_VERSIONS[-1]} can be driven."
        )
