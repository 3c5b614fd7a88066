"""Finds each job a process: a new child of a forkserver, or the worker that its device already has."""

import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar, cast

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.executor.local import child, forkserver
from pytest_halide_tune.executor.local.process import Child, Limits

Result = TypeVar("Result")
# Changes to the environment. None removes a variable.
Variables = Mapping[str, str | None]

# A process reads these as it starts, so a fork can't be given others.
_READ_AT_START = ("LD_", "PYTHON", "GLIBC_")
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # A generator that iterates over a set must still give the same bytes.
    "PYTHONUNBUFFERED": "1",  # What Halide prints just before it aborts is the only explanation there is.
    "OPENBLAS_NUM_THREADS": "1",  # numpy's workers spin for a while after import, which would fall in a race.
}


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
        # Those that wait for another job, by their changes to the environment, which name their device.
        self._workers: dict[str, Child] = {}
        self._lock = threading.Lock()

    def run(
        self,
        job: child.Job[Result],
        limits: Limits,
        changes: Variables,
        give_up: Callable[[], bool],
        give_way: Callable[[], None] | None = None,
    ) -> Result | Failure:
        """`give_up` is asked a few times a second. When a race wants the cores, the job is paused to `give_way`.

        However this returns or raises, the child is gone, unless it is a worker that has done its job.
        """
        is_for_a_worker, device = hasattr(job, "keeps_its_worker"), repr(changes)
        # Any other timing has the device to itself.
        process = self._workers.pop(device, None) if getattr(job, "IS_TIMED", False) else None
        if process and not (is_for_a_worker and process.resume(job)):
            process.close()
            process = None
        with ExitStack() as cleanup:
            if process is None:
                changed = {**environment_of(job, os.environ), **changes}
                environment = {name: value for name, value in changed.items() if value is not None}
                requests = self._requests(getattr(job, "PRELOAD", ""), environment)
                process = Child(job, self._scratch, environment, requests)
            cleanup.callback(process.close)
            result = process.wait(limits, give_up, give_way)
            if process.is_idle:
                cleanup.pop_all()
                self._workers[device] = process
            return cast(Result, result)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        while self._forkservers:
            self._forkservers.popitem()[1].close()

    def _requests(self, preload: str, environment: Mapping[str, str]) -> socket.socket:
        key = forkserver_key(preload, environment)
        with self._lock:
            if key not in self._forkservers or self._forkservers[key].process.poll() is not None:
                self._forkservers[key] = Forkserver(self._scratch, preload, environment)
            return self._forkservers[key].requests
