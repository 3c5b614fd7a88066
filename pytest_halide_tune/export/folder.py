"""An export's folder: its manifest, and putting a new one in the place of the last."""

import ctypes
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError

MANIFEST = "manifest.json"
FORMAT = "pytest-halide-tune export"
VERSION = 1
# Raise this when the same winners would give other files, so that an export made before is not taken as up to date.
LAYOUT = 3
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def earlier_manifest(folder: Path) -> dict[str, Any] | None:
    """None if there is no export yet. Anything else in its place is refused, since it would be replaced."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT and isinstance(manifest["files"], dict):
            return dict(manifest)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise TuneError(f"{folder} is not empty, and holds no export's {MANIFEST}. Name a folder for the export alone.")


def is_intact(folder: Path, manifest: dict[str, Any]) -> bool:
    return all(digest.of_file(folder / name) == content for name, content in manifest["files"].items())


def seal(folder: Path, contents: dict[str, Any]) -> dict[str, Any]:
    files = {
        str(path.relative_to(folder)): digest.of_file(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }
    manifest = {"format": FORMAT, "version": VERSION, **contents, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


@contextmanager
def replacing(folder: Path, earlier: dict[str, Any] | None) -> Iterator[Path]:
    """Lends a new folder, which takes the old one's place only if the block ends well."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.partial-") as beside:
        (new := Path(beside, "new")).mkdir()
        yield new
        if earlier is None:
            new.replace(folder)
            return
        _carry_over(folder, new, {*earlier["files"], MANIFEST})
        exchange = getattr(ctypes.CDLL(None), "renameat2", None)
        if not exchange or exchange(_AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(folder), _RENAME_EXCHANGE):
            # Not every file system can swap two folders in one step.
            old = folder.replace(Path(beside, "old"))
            try:
                new.replace(folder)
            except BaseException:
                old.replace(folder)
                raise


def _carry_over(old: Path, new: Path, ours: set[str]) -> None:
    """What the user has added stays."""
    for path in old.rglob("*"):
        name = path.relative_to(old)
        if (path.is_file() or path.is_symlink()) and str(name) not in ours and not os.path.lexists(new / name):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, new / name, follow_symlinks=False)
