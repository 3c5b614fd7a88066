"""Finds names in the configuration that belong to no generator, collected or not."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_halide_tune.frontend.cpp import front_end as cpp
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.detection import holds_generators


def find(
    configured: dict[str, list[str]], known: set[str], root: Path, load: Callable[[Path], set[str] | None]
) -> list[str]:
    """`load` gives a Python file's generators, or None if it is broken. It is asked only about likely files."""
    if not (unknown := {name for names in configured.values() for name in names} - known):
        return []
    for file in _sources_under(root):
        text = file.read_text(encoding="utf-8", errors="replace")
        mentioned = {name for name in unknown if re.search(rf"\b{re.escape(name)}\b", text, re.IGNORECASE)}
        if mentioned and holds_generators(file):
            names = cpp.registered_in(text) if file.suffix in SUFFIXES else load(file)
            known = known | (mentioned if names is None else names)
    by_case = {name.lower(): name for name in sorted(known)}
    return [
        f"{setting} names {name}, and there is no such generator."
        + "".join(
            f" Is that meant to be {by_case[close]}?"
            for close in difflib.get_close_matches(name.lower(), by_case, 1, 0)
        )
        for setting, names in configured.items()
        for name in names
        if name not in known
    ]


def _sources_under(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not _is_foreign(Path(parent, name))]
        sources = (Path(parent, name) for name in sorted(files) if name.endswith((".py", *SUFFIXES)))
        yield from (file for file in sources if file.is_file() and os.access(file, os.R_OK))


def _is_foreign(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta", "cache/store.lock")
    return (
        folder.name.startswith(".")
        or folder.name == "node_modules"
        or any(os.path.lexists(folder / mark) for mark in marks)
    )
