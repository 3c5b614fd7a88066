"""The settings that decide what a generator builds, as a git revision's own configuration had them."""

import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import iniconfig
import pytest

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.frontend.git.revisions import Checkout
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.plugin.options import parsers
from pytest_halide_tune.plugin.options.rootdir import rootdir

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# In pytest's order.
_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


def configure(config: pytest.Config, export: Checkout) -> SourceTree:
    """What the command line sets holds for both sides, and so does a configuration that the revision lacks."""
    tree, today = export.tree, config.inipath
    folder = export.twin(today.parent if today else rootdir(config))
    files = (folder / name for name in [*([today.name] if today else []), *_FILES])
    with error_context("the revision's configuration"):
        if (then := next((found for file in files if (found := _read(file)) is not None), None)) is None:
            return tree
        overridden = {override.partition("=")[0] for override in config.getoption("override_ini") or ()}
        if "halide_cxx" not in overridden:
            lines = then.get("halide_cxx", [])
            lines = lines.splitlines() if isinstance(lines, str) else lines
            tree = replace(tree, cxx=tuple(parsers.cxx(line) for line in lines if line.strip()))
    if "halide_root" not in overridden and config.getoption("halide_root") is None:
        # An installation is not in git, so the revision's is looked for where it was.
        root = then.get("halide_root")
        tree = replace(tree, halide_root=os.path.normpath(rootdir(config) / Path(root).expanduser()) if root else "")
    paths = then.get("pythonpath", [])
    added = (
        export.twin(Path(os.path.normpath(folder / path)))
        for path in (shlex.split(paths) if isinstance(paths, str) else paths)
    )
    return replace(tree, import_paths=tuple(dict.fromkeys([*added, *tree.import_paths])))


def _read(file: Path) -> dict[str, Any] | None:
    """None if it is no configuration of pytest's."""
    if not file.is_file():
        return None
    empty: dict[str, Any] | None = {} if "pytest" in file.name else None
    try:
        if file.suffix != ".toml":
            sections = iniconfig.IniConfig(file).sections
            section = sections.get("tool:pytest" if file.suffix == ".cfg" else "pytest")
            return empty if section is None else dict(section)
        document = tomllib.loads(file.read_text(encoding="utf-8"))
    except (ValueError, iniconfig.ParseError) as error:
        raise TuneError(f"{file.name} can't be read: {error}") from None
    table = document.get("tool", document).get("pytest")
    return empty if table is None else table.get("ini_options", table)
