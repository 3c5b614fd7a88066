"""Temporary folders on a node, which has no store to keep them in."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pytest_halide_tune.common import scratch
from pytest_halide_tune.executor.local.locks import LockRequest, holding

# Ray kills its workers, and their children, without warning. This is nobody's child, and waits for its pipe to close.
_JANITOR = """exec 3<&0; (
    while read -r group <&3; do set -- "$@" "-$group"; done
    [ $# = 0 ] || kill -s KILL -- "$@"
    rm -rf -- "$0" || { sleep 2; rm -rf -- "$0"; }
) &"""


class Folder(NamedTuple):
    path: Path
    # Takes a process group that must end before the folder goes.
    tie: Callable[[int], object]


@contextmanager
def temporary_folder(purpose: str, parent: Path | None = None) -> Iterator[Folder]:
    """It holds users' sources and data, so it goes however this process ends."""
    guard = holding(LockRequest(shared=(), exclusive=("folders",)), lambda: None)
    with (
        scratch.temporary_folder(parent or Path(tempfile.gettempdir()), f"halide-tune-{purpose}-", guard) as folder,
        subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as janitor,
    ):
        janitor.wait()
        pipe = janitor.stdin
        assert pipe
        yield Folder(folder, lambda group: os.write(pipe.fileno(), b"%d\n" % group))
