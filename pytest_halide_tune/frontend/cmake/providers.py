"""Finds what, in a CMake build, may define the functions that a library's pipeline calls."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.cmake import codemodel
from pytest_halide_tune.frontend.cmake.folder import BuildFolder
from pytest_halide_tune.frontend.cmake.library import Library

# A source with its flags; or an object, with none.
Unit = tuple[Path, tuple[str, ...]]


def of(names: Collection[str], library: Library, libraries: Sequence[Library]) -> list[Unit]:
    """Other Halide libraries by their functions, and sources that mention a name. The linker takes what it needs."""
    folder, model = BuildFolder(Path(library.build)), codemodel.read(Path(library.build))
    by_id = {target.id: target for target in model.targets}
    library_names = {other.name for other in libraries}
    needs = {target.name: {by_id[other.id].name for other in target.dependencies} for target in model.targets}
    users = {name for name, needed in needs.items() if library.name in needed}
    related = users.union(*(needs[name] for name in users)) or set(needs)
    related -= library_names | {other.program_target for other in libraries}
    pipelines = [other for other in libraries if other.function.rpartition("::")[2] in names and not other.obstacle]
    units: list[Unit] = []
    included: set[str] = set()
    mention = re.compile(rb"\b(%b)\s*\(" % b"|".join(re.escape(name.encode()) for name in names))
    for target in (target for target in model.targets if target.name in related):
        for group in (group for group in target.compile_groups if group.language in ("C", "CXX")):
            for file in (Path(model.paths.source, target.sources[index].path) for index in group.source_indexes):
                if file.is_file() and mention.search(file.read_bytes()) and all(file != path for path, _ in units):
                    units.append((file, tuple(group.flags)))
                    included |= needs[target.name] & library_names
    folder.build(f"{pipeline.name}.update" for pipeline in pipelines)
    # A source may include their headers. If it needs one that can't be made, its compiler will say so.
    with suppress(TuneError):
        folder.build(f"{name}.update" for name in included)
    return [*((file, ()) for pipeline in pipelines for file in _objects(pipeline)), *units]


def _objects(library: Library) -> list[Path]:
    """One for several targets has an object for each, and a wrapper that chooses."""
    is_multitarget = len(library.targets) > 1
    own = [f"{library.name}_wrapper.o", f"{library.name}-*.o"] if is_multitarget else [f"{library.name}.o"]
    if not (found := [file for pattern in own for file in sorted(Path(library.folder).glob(pattern))]):
        raise TuneError(f"It calls {library.function}, and building {library.name} left no object in {library.folder}.")
    return found
