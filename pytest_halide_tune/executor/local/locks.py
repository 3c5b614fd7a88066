"""Machine-wide locks, so that nothing of ours disturbs a race, whichever run or store it belongs to."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CPU = "cpu"
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class LockRequest:
    """The hardware that a job uses, by lock name. Claims are never nested, so they can't deadlock."""

    shared: tuple[str, ...] = (CPU,)
    exclusive: tuple[str, ...] = ()


@contextmanager
def holding(claim: LockRequest, while_waiting: Callable[[], None]) -> Iterator[None]:
    with ExitStack() as held:
        # The CPU comes last, so that a job queueing for a GPU does not hold up races on the CPU.
        for name in sorted({*claim.shared, *claim.exclusive}, key=lambda name: (name == CPU, name)):
            mode = fcntl.LOCK_EX if name in claim.exclusive else fcntl.LOCK_SH
            # flock is not fair: without the queue, overlapping builds would keep a race waiting for ever.
            with _locked(f"{name}.queue", fcntl.LOCK_EX, while_waiting):
                held.enter_context(_locked(f"{name}.lock", mode, while_waiting))
        yield


@contextmanager
def _locked(name: str, mode: int, while_waiting: Callable[[], None]) -> Iterator[None]:
    descriptor = _open(Path(tempfile.gettempdir(), f"halide-tune-{name}"))
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                break
            while_waiting()
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    """Open a lock file that another user may own: in a sticky folder, O_CREAT on such a file is refused."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o444)
    return descriptor
