"""Temporary folders that a later process clears away if their owner was killed."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_IN_USE = "in-use"


@contextmanager
def temporary_folder(parent: Path, prefix: str, guard: AbstractContextManager[object]) -> Iterator[Path]:
    """`guard` is a lock that all who share the prefix take, so that a new folder is not taken for an abandoned one."""
    with guard:
        parent.mkdir(exist_ok=True)
        remove_abandoned(parent, prefix)
        own = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        in_use = (own / _IN_USE).open("w")
        os.fchmod(in_use.fileno(), 0o644)
        fcntl.flock(in_use, fcntl.LOCK_EX)
    with in_use:
        try:
            yield own
        finally:
            shutil.rmtree(own, ignore_errors=True)


def remove_abandoned(parent: Path, prefix: str) -> bool:
    """Remove this user's abandoned folders, under the guard. True if nobody's is seen to be in use."""
    idle = True
    for folder in (path for path in parent.glob(f"{prefix}*") if not path.is_symlink()):
        if _is_in_use(folder):
            idle = False
            continue
        with suppress(OSError):
            if folder.stat().st_uid == os.geteuid():
                shutil.rmtree(folder)
    return idle


def _is_in_use(folder: Path) -> bool:
    try:
        descriptor = os.open(folder / _IN_USE, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
