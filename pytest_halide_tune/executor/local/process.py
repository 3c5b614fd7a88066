"""The parent's side of a job: one fresh child, watched until it ends or passes a limit."""

import ctypes
import errno
import json
import os
import pickle
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

import psutil

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.executor.local import child, forkserver

Result = TypeVar("Result")
# Changes to the environment. None removes a variable.
Variables = Mapping[str, str | None]

GIVEN_UP = Failure(FailureKind.BUDGET, "stopped when the search's budget was spent")
_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1
_WATCH_SECONDS = 0.25
_LOG_TAIL_BYTES = 3000
# A process reads these as it starts, so a fork can't be given others.
_READ_AT_START = ("LD_", "PYTHON", "GLIBC_")
_SECONDS_TO_DIE = 10
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # A generator that iterates over a set must still give the same bytes.
    "PYTHONUNBUFFERED": "1",  # What Halide prints just before it aborts is the only explanation there is.
    "OPENBLAS_NUM_THREADS": "1",  # numpy's workers spin for a while after import, which would fall in a race.
}


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int
    # For a job that waits for nothing but its own threads: with all of them asleep this long, it is deadlocked.
    idle_seconds: float | None = None


class Forkserver:
    """The parent's end of one."""

    def __init__(self, scratch: Path, preload: str, environment: Mapping[str, str]) -> None:
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = subprocess.Popen(
                forkserver.command("forkserver", scratch, theirs.fileno(), preload),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def close(self) -> None:
        self.requests.close()
        self.process.kill()
        self.process.wait()


def environment_of(job: object, inherited: Mapping[str, str]) -> dict[str, str]:
    return {**getattr(job, "DEFAULTS", {}), **inherited, **_ENVIRONMENT}


def forkserver_key(preload: str, environment: Mapping[str, str]) -> str:
    """Jobs with the same key can be forks of one process."""
    return repr([preload, [item for item in sorted(environment.items()) if item[0].startswith(_READ_AT_START)]])


class ChildProcesses:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._forkservers: dict[str, Forkserver] = {}
        self._lock = threading.Lock()

    def run(
        self, job: child.Job[Result], limits: Limits, changes: Variables, give_up: Callable[[], bool]
    ) -> Result | Failure:
        """`give_up` is asked a few times a second. However this returns or raises, the child is gone."""
        with ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            changed = {**environment_of(job, os.environ), **changes, "TMPDIR": str(folder)}
            environment = {name: value for name, value in changed.items() if value is not None}
            (folder / child.JOB_FILE).write_bytes(pickle.dumps(job))
            # Never on a disk, since it may hold secrets and a killed run leaves its folders.
            variables = cleanup.enter_context(os.fdopen(_memory_file("environment"), "w"))
            print(json.dumps(environment), file=variables, flush=True)
            stage, log = _memory_file("stage"), os.open(folder / "log", os.O_RDWR | os.O_CREAT)
            (lifeline, held_end), (news, reporting_end) = os.pipe(), os.pipe()
            for descriptor in (stage, log, news):
                cleanup.callback(os.close, descriptor)
            try:
                try:
                    descriptors = [reporting_end, lifeline, stage, log, variables.fileno()]
                    requests = self._requests(getattr(job, "PRELOAD", ""), environment)
                    socket.send_fds(requests, [os.fsencode(folder)], descriptors)
                finally:
                    os.close(lifeline)
                    os.close(reporting_end)
                ending = _watch(news, limits, give_up)
            finally:
                os.close(held_end)
                while _read(news, _SECONDS_TO_DIE):
                    pass
            result = ending if isinstance(ending, Failure) else _collect(ending, folder, log)
            if isinstance(result, Failure):
                return replace(result, stage=os.pread(stage, child.STAGE_BYTES, 0).decode(errors="replace").strip())
            return cast(Result, result)

    def close(self) -> None:
        for server in self._forkservers.values():
            server.close()
        self._forkservers.clear()

    def _requests(self, preload: str, environment: Mapping[str, str]) -> socket.socket:
        key = forkserver_key(preload, environment)
        with self._lock:
            if key not in self._forkservers or self._forkservers[key].process.poll() is not None:
                self._forkservers[key] = Forkserver(self._scratch, preload, environment)
            return self._forkservers[key].requests


def _memory_file(name: str) -> int:
    """Through libc, since a Python that was built against an old one, as conda-forge's is, has no os.memfd_create."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _read(news: int, seconds: float) -> bytes | None:
    """None if nothing came in time, and empty at the end."""
    waiting = select.poll()
    waiting.register(news, select.POLLIN)
    return os.read(news, 64) if waiting.poll(seconds * 1000) else None


def _watch(news: int, limits: Limits, give_up: Callable[[], bool]) -> int | Failure:
    """The child's exit status, or the limit that it passed."""
    deadline, heard = time.monotonic() + limits.seconds, b""
    last_active, activity = time.monotonic(), None
    while (more := _read(news, _WATCH_SECONDS)) != b"":
        heard += more or b""
        if len(lines := heard.split()) == 2:
            return int(lines[1])
        if give_up():
            return GIVEN_UP
        if limits.idle_seconds and lines:
            if (now := _activity(int(lines[0]))) is None or now != activity:
                last_active, activity = time.monotonic(), now
            elif time.monotonic() - last_active > min(limits.idle_seconds, limits.seconds / 2):
                return Failure(FailureKind.HANG, "all its threads are waiting for each other")
        if time.monotonic() > deadline:
            return Failure(FailureKind.TIMEOUT, f"stopped after {limits.seconds:.3g} s")
        # An address-space limit would be simpler, but GPU drivers reserve terabytes that they never touch.
        if lines and _resident_bytes(int(lines[0])) > limits.memory_bytes:
            return Failure(FailureKind.MEMORY, f"stopped at {limits.memory_bytes / 2**30:.3g} GiB")
    return -signal.SIGKILL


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
