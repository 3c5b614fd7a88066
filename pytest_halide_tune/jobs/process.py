"""The parent's side of a job: one fresh child, watched until it ends or passes a limit."""

import errno
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar, cast

import psutil

from pytest_halide_tune.failure import Failure, FailureKind
from pytest_halide_tune.jobs import child

Result = TypeVar("Result")

_WATCH_SECONDS = 0.25
_LOG_TAIL_BYTES = 3000
_PACKAGE_PARENT = str(Path(__file__).parents[2])
# `-m` would let a file in the user's folder stand in for numpy or halide.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]];"
    "from pytest_halide_tune.jobs.child import main; main(*sys.argv[2:])"
)
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # A generator that iterates over a set must still give the same bytes.
    "PYTHONUNBUFFERED": "1",  # What Halide prints just before it aborts is the only explanation there is.
    "OPENBLAS_NUM_THREADS": "1",  # numpy's workers spin for a while after import, which would fall in a race.
}


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


def run_in_child(
    job: child.Job[Result], limits: Limits, scratch: Path, environment: Mapping[str, str], give_up: Callable[[], bool]
) -> Result | Failure:
    """`give_up` is asked a few times a second. However this returns or raises, the child is gone."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        (folder / child.JOB_FILE).write_bytes(pickle.dumps(job))
        lifeline, held_end = os.pipe()
        stage, log = os.memfd_create("stage"), os.open(folder / "log", os.O_RDWR | os.O_CREAT)
        for descriptor in (held_end, stage, log):
            cleanup.callback(os.close, descriptor)
        childs_end = cleanup.enter_context(os.fdopen(lifeline, "rb"))
        process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, _PACKAGE_PARENT, folder, str(lifeline), str(stage)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={**os.environ, **_ENVIRONMENT, **environment, "TMPDIR": str(folder)},
            pass_fds=(lifeline, stage),
            start_new_session=True,
        )
        try:
            childs_end.close()
            overrun = _watch(process, held_end, limits, give_up)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        result = overrun or _collect(process.returncode, folder, log)
        if isinstance(result, Failure):
            return replace(result, stage=os.pread(stage, child.STAGE_BYTES, 0).decode().strip())
        return cast(Result, result)


def _watch(
    process: "subprocess.Popen[bytes]", lifeline: int, limits: Limits, give_up: Callable[[], bool]
) -> Failure | None:
    deadline = time.monotonic() + limits.seconds
    watched = psutil.Process(process.pid)
    # The pipe breaks as the child ends. Popen.wait would poll for that, and be up to 50 ms late.
    ending = select.poll()
    ending.register(lifeline, select.POLLERR)
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_WATCH_SECONDS if ending.poll(_WATCH_SECONDS * 1000) else 0)
            return None
        if give_up():
            return Failure(FailureKind.BUDGET, "stopped when the search's budget was spent")
        if time.monotonic() > deadline:
            return Failure(FailureKind.TIMEOUT, f"stopped after {limits.seconds:.3g} s")
        # An address-space limit would be simpler, but GPU drivers reserve terabytes that they never touch.
        if _resident_bytes(watched) > limits.memory_bytes:
            return Failure(FailureKind.MEMORY, f"stopped at {limits.memory_bytes / 2**30:.3g} GiB")


def _resident_bytes(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error, OSError):
        total = process.memory_info().rss
        # psutil's children() reads all of /proc, which is too much work to do beside a race.
        for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            total += _resident_bytes(psutil.Process(int(pid)))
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
