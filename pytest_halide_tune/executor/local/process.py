"""The parent's side of one child process: starts it, and watches it until its job ends or passes a limit."""

import ctypes
import errno
import json
import os
import pickle
import select
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.executor.local import child
from pytest_halide_tune.executor.local.locks import CPU, is_awaited

GIVEN_UP = Failure(FailureKind.BUDGET, "stopped when the search's budget was spent")

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_WATCH_SECONDS = 0.25
# How long a race may have to wait for a job that gives way.
_PAUSE_SECONDS = 0.02
_LOG_TAIL_BYTES = 3000
_SECONDS_TO_DIE = 10


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int
    # For a job that waits for nothing but its own threads: with all of them asleep this long, it is deadlocked.
    idle_seconds: float | None = None


class Child:
    def __init__(self, job: object, scratch: Path, environment: Mapping[str, str], forkserver: socket.socket) -> None:
        # Whether it has done its job, and waits for another.
        self.is_idle = False
        # The forkserver's two lines: its id, and how it ended.
        self._heard = b""
        with ExitStack() as cleanup, ExitStack() as sent:
            self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
            (self._folder / child.JOB_FILE).write_bytes(pickle.dumps(job))
            # Never on a disk, since it may hold secrets and a killed run leaves its folders.
            variables = sent.enter_context(os.fdopen(_memory_file("environment"), "w"))
            print(json.dumps({**environment, "TMPDIR": str(self._folder)}), file=variables, flush=True)
            self._stage, self._log = _memory_file("stage"), os.open(self._folder / "log", os.O_RDWR | os.O_CREAT)
            (lifeline, held_end), (self._news, reporting_end) = os.pipe(), os.pipe()
            self._channel, channel = (end.detach() for end in socket.socketpair())
            for descriptor in (self._stage, self._log, self._news, self._channel):
                cleanup.callback(os.close, descriptor)
            for descriptor in (lifeline, reporting_end, channel):
                sent.callback(os.close, descriptor)
            cleanup.callback(self._await_death)
            cleanup.callback(os.close, held_end)
            descriptors = [reporting_end, lifeline, self._stage, channel, self._log, variables.fileno()]
            socket.send_fds(forkserver, [os.fsencode(self._folder)], descriptors)
            self._cleanup = cleanup.pop_all()

    def resume(self, job: object) -> bool:
        """Gives an idle one its next job. False if it has died meanwhile."""
        self.is_idle = False
        with suppress(OSError):
            (self._folder / child.RESULT_FILE).unlink()
            (self._folder / child.JOB_FILE).write_bytes(pickle.dumps(job))
            return bool(os.write(self._channel, b"!"))
        return False

    def wait(self, limits: Limits, give_up: Callable[[], bool], give_way: Callable[[], None] | None) -> object:
        ending = self._watch(limits, give_up, give_way)
        result = ending if isinstance(ending, Failure) else _collect(ending, self._folder, self._log)
        if isinstance(result, Failure):
            return replace(result, stage=os.pread(self._stage, child.STAGE_BYTES, 0).decode(errors="replace").strip())
        return result

    def close(self) -> None:
        self._cleanup.close()

    def _await_death(self) -> None:
        waiting = select.poll()
        waiting.register(self._news, select.POLLIN)
        while waiting.poll(_SECONDS_TO_DIE * 1000) and os.read(self._news, 64):
            pass

    def _watch(self, limits: Limits, give_up: Callable[[], bool], give_way: Callable[[], None] | None) -> int | Failure:
        """The child's exit status, or the limit that it passed."""
        next_look = last_active = time.monotonic()
        deadline, activity, waiting = next_look + limits.seconds, None, select.poll()
        for descriptor in (self._news, self._channel):
            waiting.register(descriptor, select.POLLIN)
        while True:
            ready = dict(waiting.poll(1000 * (_PAUSE_SECONDS if give_way else _WATCH_SECONDS)))
            if self._channel in ready:
                with suppress(OSError):
                    self.is_idle = bool(os.read(self._channel, 1))
                if self.is_idle:
                    return 0
                waiting.unregister(self._channel)
            if self._news in ready:
                self._heard += os.read(self._news, 64) or b" 0" * (not self._heard) + b" %d" % -signal.SIGKILL
            pid, *status = [*map(int, self._heard.split())] or [0]
            if status:
                return status[0]
            if pid and give_way and is_awaited(CPU):
                deadline += _paused(pid, give_way)
            if (now := time.monotonic()) < next_look:
                continue
            next_look = now + _WATCH_SECONDS / 2
            if give_up():
                return GIVEN_UP
            if pid and limits.idle_seconds:
                if (current := _activity(pid)) is None or current != activity:
                    last_active, activity = now, current
                elif now - last_active > min(limits.idle_seconds, limits.seconds / 2):
                    return Failure(FailureKind.HANG, "all its threads are waiting for each other")
            if now > deadline:
                return Failure(FailureKind.TIMEOUT, f"stopped after {limits.seconds:.3g} s")
            # An address-space limit would be simpler, but GPU drivers reserve terabytes that they never touch.
            if pid and _resident_bytes(pid) > limits.memory_bytes:
                return Failure(FailureKind.MEMORY, f"stopped at {limits.memory_bytes / 2**30:.3g} GiB")


def _paused(group: int, meanwhile: Callable[[], None]) -> float:
    """Gives the seconds that it stood still."""
    start = time.monotonic()
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGSTOP)
        meanwhile()
        os.killpg(group, signal.SIGCONT)
    return time.monotonic() - start


def _memory_file(name: str) -> int:
    """Through libc, since a Python that was built against an old one, as conda-forge's is, has no os.memfd_create."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _activity(pid: int) -> list[int] | None:
    """Stays the same while no thread wakes. None if one is awake."""
    with suppress(psutil.Error):
        threads = [psutil.Process(thread.id) for thread in psutil.Process(pid).threads()]
        if all(thread.status() == psutil.STATUS_SLEEPING for thread in threads):
            return [sum(thread.num_ctx_switches()) for thread in threads]
    return None


def _resident_bytes(pid: int) -> int:
    total = 0
    with suppress(psutil.Error, OSError):
        total = psutil.Process(pid).memory_info().rss
        # psutil's children() reads all of /proc, which is too much work to do beside a race.
        total += sum(map(_resident_bytes, map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())))
    return total


def _collect(status: int, folder: Path, log: int) -> object:
    if status in (errno.ENOSPC, errno.EDQUOT):
        raise OSError(status, os.strerror(status), str(folder))
    if status == 0 and (folder / child.RESULT_FILE).exists():
        result = pickle.loads((folder / child.RESULT_FILE).read_bytes())
        if isinstance(result, Exception):
            raise result
        return result
    start = max(0, os.fstat(log).st_size - _LOG_TAIL_BYTES)
    output = os.pread(log, _LOG_TAIL_BYTES, start).decode(errors="replace").strip()
    return Failure(FailureKind.CRASH, f"{describe_exit(status)}\n{output}".strip())


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"the process ended with status {status}"
    return f"the process died of signal {-status} ({signal.strsignal(-status)})"


def was_killed(failure: Failure) -> bool:
    """From outside, which says nothing of its candidate."""
    return failure.message.startswith(tuple(describe_exit(-number) for number in (signal.SIGKILL, signal.SIGTERM)))
