"""Runs jobs on this machine, several at a time."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.executor.local.child import Job
from pytest_halide_tune.executor.local.locks import LockRequest, holding
from pytest_halide_tune.executor.local.process import ChildProcesses, Limits, Variables

Item = TypeVar("Item")
Result = TypeVar("Result")

_TICK_SECONDS = 0.25
CPU_WORK = LockRequest()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def usable_memory() -> int:
    """The machine's memory, or a container's share of it."""
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


class ActorLostError(Exception):
    """The process that held a device on another machine is gone. The job says nothing about its candidate."""


def never() -> bool:
    return False


class _Thread(threading.local):
    queued_seconds = 0.0


class Executor:
    def __init__(self, scratch: Path, workers: int, progress: Progress) -> None:
        self.scratch = scratch
        self.workers = workers
        self.progress = progress
        self._cancelled = threading.Event()
        self._queued_seconds = 0.0
        self._thread = _Thread()
        self._children = ChildProcesses(scratch)

    def close(self) -> None:
        self._children.close()

    def news(self) -> list[str]:
        """What has happened to the machines since this was last asked."""
        return []

    def clock(self) -> float:
        """Seconds that stand still while another run has the device, so that its races cost us no budget."""
        return time.monotonic() - self._queued_seconds

    def own_clock(self) -> float:
        """Seconds that stand still whenever this thread's job waits for its turn."""
        return time.monotonic() - self._thread.queued_seconds

    def run(
        self,
        job: Job[Result],
        limits: Limits,
        *,
        claim: LockRequest = CPU_WORK,
        environment: Variables | None = None,
        give_up: Callable[[], bool] = never,
        actor: str = "",
    ) -> Result | Failure:
        """`actor` names what holds a device on a cluster. Empty is this machine."""
        assert not actor

        def watch() -> bool:
            self._tick()
            return give_up()

        with self.claiming(claim):
            return self._children.run(job, limits, environment or {}, watch)

    @contextmanager
    def claiming(self, claim: LockRequest = CPU_WORK) -> Iterator[None]:
        """For heavy work in this process. No job may be run inside."""
        asked = time.monotonic()

        def wait() -> None:
            self.progress.queue(time.monotonic() - asked)
            self._tick()

        with holding(claim, wait):
            self._discount(time.monotonic() - asked)
            yield

    def _discount(self, seconds: float) -> None:
        pooled = threading.current_thread().name.startswith(__name__)
        self._queued_seconds += seconds / (self.workers if pooled else 1)
        self._thread.queued_seconds += seconds

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> list[Result]:
        """Start the tasks in order. An exception in one, or Ctrl-C, ends the children of all."""
        pool = ThreadPoolExecutor(workers or self.workers, thread_name_prefix=__name__)
        try:
            futures = [pool.submit(task, item) for item in items]
            pending = set(futures)
            while pending:
                done, pending = wait(pending, _TICK_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                self.progress.tick()
            return [future.result() for future in futures]
        finally:
            self._cancelled.set()
            pool.shutdown(cancel_futures=True)
            self._cancelled.clear()

    def _tick(self) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self.progress.tick()
