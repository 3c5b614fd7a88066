"""An export's folder: its manifest, and putting new files in the place of the last ones."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError

MANIFEST = "manifest.json"
FORMAT = "pytest-halide-tune export"
VERSION = 1
# Raise this when the same winners would give other files, so that an export made before is not taken as up to date.
LAYOUT = 5


def earlier_manifest(folder: Path) -> dict[str, Any] | None:
    """None if there is no export yet. A folder that holds something else is taken for a mistake."""
    if not folder.exists() or (folder.is_dir() and all(path.name == ".git" for path in folder.iterdir())):
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT and isinstance(manifest["files"], dict):
            inside = {
                k: v for k, v in manifest["files"].items() if not (Path(k).is_absolute() or ".." in Path(k).parts)
            }
            return {**manifest, "files": inside}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise TuneError(f"{folder} is not empty, and holds no export's {MANIFEST}. Name a folder for the export alone.")


def is_intact(folder: Path, manifest: dict[str, Any]) -> bool:
    return all(digest.of_file(folder / name) == content for name, content in manifest["files"].items())


def seal(folder: Path, contents: dict[str, Any]) -> dict[str, Any]:
    files = {
        str(path.relative_to(folder)): digest.of_file(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }
    manifest = _manifest(contents, files)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return manifest


def install(new: Path, folder: Path) -> list[str]:
    """Moves a sealed export into the folder, touching nothing there but the last export's files. Gives notes."""
    files = json.loads((new / MANIFEST).read_bytes())["files"]
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        ours = (earlier_manifest(folder) or {"files": {}})["files"]
        present = {name: digest.of_file(folder / name) for name in ours | files if os.path.lexists(folder / name)}
        if taken := [name for name in present if name not in ours and present[name] != files[name]]:
            raise TuneError(f"{folder / taken[0]} is in the way, and no export wrote it. Move it, and export again.")
        edited = [name for name in present if ours.get(name) not in (None, present[name])]
        # If this is killed half way, the next export still knows which files are ours, and the loader refuses them.
        (unfinished := new / "unfinished").write_text(json.dumps(_manifest({}, dict.fromkeys(ours | files))))
        shutil.move(unfinished, folder / MANIFEST)
        for name in (name for name in present if name not in files and name not in edited):
            (folder / name).unlink()
            with suppress(OSError):
                (folder / name).parent.rmdir()
        for name in (file for file in files if present.get(file) != files[file]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)  # A running program may have it mapped.
            shutil.move(new / name, folder / name)
        shutil.move(new / MANIFEST, folder / MANIFEST)
    return [
        f"{folder / name} had been edited, and {'was replaced' if name in files else 'is no longer exported'}."
        for name in edited
    ]


def _manifest(contents: dict[str, Any], files: dict[str, str | None]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **contents, "files": files}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """On the folder itself, so that no lock file is left in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
