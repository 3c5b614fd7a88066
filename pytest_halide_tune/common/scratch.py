"""Temporary folders that a later process clears away if their owner was killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_IN_USE = "in-use"


@contextmanager
def lent(parent: Path, prefix: str, guard: AbstractContextManager[object]) -> Iterator[Path]:
    """`guard` is a lock that all who share the prefix take, so that a new folder is not taken for an abandoned one."""
    with guard:
        parent.mkdir(exist_ok=True)
        sweep(parent, prefix)
        own = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        in_use = (own / _IN_USE).open("w")
        fcntl.flock(in_use, fcntl.LOCK_EX)
    with in_use:
        try:
            yield own
        finally:
            shutil.rmtree(own, ignore_errors=True)


def sweep(parent: Path, prefix: str) -> bool:
    """Remove this user's abandoned folders, under the guard. True if none of anyone's is left."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                continue
            with (folder / _IN_USE).open("a") as in_use:
                fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
    return not any(folder.is_dir() for folder in parent.glob(f"{prefix}*"))
