"""Machine-wide locks, so that nothing of ours disturbs a race, whichever run or store it belongs to."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

CPU = "cpu"
_PREFIX = "halide-tune-"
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
            with _locked([f"{name}.queue"], fcntl.LOCK_EX, while_waiting):
                held.enter_context(_locked([f"{name}.lock"], mode, while_waiting))
        yield


@contextmanager
def holding_a_core(cores: int, while_waiting: Callable[[], None]) -> Iterator[None]:
    """So that runs side by side, such as xdist's workers, compile no more at once than one would. Take it first."""
    with ExitStack() as held:
        with _locked(["cores.queue"], fcntl.LOCK_EX, while_waiting):
            held.enter_context(_locked([f"core{core}.lock" for core in range(cores)], fcntl.LOCK_EX, while_waiting))
        yield


def other_holder() -> str:
    """Another process that has one of the locks open, for a message. Empty if none can be seen."""
    own = psutil.Process()
    ours = {process.pid for process in (own, *own.children(recursive=True))}
    for process in psutil.process_iter(["open_files", "cwd", "name"]):
        files = (Path(file.path) for file in process.info["open_files"] or ())
        if process.pid not in ours and any(file.match(f"{tempfile.gettempdir()}/{_PREFIX}*.lock") for file in files):
            return f"process {process.pid} ({process.info['name']}, in {process.info['cwd']})"
    return ""


def is_awaited(name: str) -> bool:
    try:
        with _opened(f"{name}.queue") as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextmanager
def _locked(any_of: Sequence[str], mode: int, while_waiting: Callable[[], None]) -> Iterator[None]:
    while True:
        for name in any_of:
            with _opened(name) as descriptor:
                try:
                    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        while_waiting()
        time.sleep(_POLL_SECONDS)


@contextmanager
def _opened(name: str) -> Iterator[int]:
    """Another user may own the file: in a sticky folder, O_CREAT on such a file is refused."""
    path = Path(tempfile.gettempdir(), _PREFIX + name)
    try:
        os.fchmod(descriptor := os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL), 0o444)
    except FileExistsError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
