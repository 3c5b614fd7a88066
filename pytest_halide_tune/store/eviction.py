"""Keeps what can be made again within a size, by removing what was used longest ago."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class _File(NamedTuple):
    last_used: float
    size: int
    path: str


def evict(folders: Iterable[Path], limit: int, needed: Callable[[], Collection[str]]) -> None:
    """Files with a name among the `needed` stay, and don't count. It is asked only when something may have to go."""
    files = [file for folder in folders for file in _files_under(str(folder))]
    if sum(file.size for file in files) <= limit:
        return
    kept = needed()
    files = sorted(file for file in files if Path(file.path).stem not in kept)
    excess = sum(file.size for file in files) - limit
    for file in files:
        if excess <= 0:
            break
        excess -= file.size
        with suppress(OSError):
            Path(file.path).unlink()
            if file.path.endswith(".entry"):
                Path(file.path).parent.rmdir()


def hashes_in(path: Path) -> set[str]:
    """By its text, so that a baseline that is damaged, in conflict or from a newer release keeps its objects too."""
    text = path.read_bytes().replace(b"\0", b"")  # An editor may have saved it as UTF-16.
    return {name.decode() for name in re.findall(rb"[0-9a-f]{64}", text)}


def _files_under(folder: str) -> Iterator[_File]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(path := f"{parent}/{name}")
                yield _File(max(status.st_atime, status.st_mtime), status.st_blocks * 512, path)
