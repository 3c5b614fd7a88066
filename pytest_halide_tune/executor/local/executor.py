"""Runs jobs on this machine, several at a time."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.executor.local.child import Job, WithHalide
from pytest_halide_tune.executor.local.children import ChildProcesses, Variables
from pytest_halide_tune.executor.local.clock import Clock
from pytest_halide_tune.executor.local.locks import CPU, LockRequest, holding, holding_a_core
from pytest_halide_tune.executor.local.process import Limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_TICK_SECONDS = 0.25
CPU_WORK = LockRequest()
# For each pool that this thread's work is part of: whether its owner has left it.
_pools_left: ContextVar[tuple[threading.Event, ...]] = ContextVar("pools_left", default=())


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


class Pool(ThreadPoolExecutor):
    """Its tasks share the budget of whoever submits them. Leaving it ends their children, and nobody else's."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._left = threading.Event()

    def start(self, task: Callable[[], Result]) -> Future[Result]:
        context = copy_context()
        context.run(_pools_left.set, (*_pools_left.get(), self._left))
        return self.submit(context.run, task)

    def cancel(self) -> None:
        self._left.set()
        self.shutdown(cancel_futures=True)

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Executor:
    def __init__(self, scratch: Path, workers: int, progress: Progress) -> None:
        self.scratch = scratch
        self.workers = workers
        self.progress = progress
        self.clock = Clock()
        self._thread = _Thread()
        self._children = ChildProcesses(scratch)
        # Held for a race on the cores. Our other threads sleep on it, where polling would disturb the race.
        self._racing = threading.Lock()

    def close(self) -> None:
        self._children.close()

    def news(self) -> list[str]:
        """What has happened to the machines since this was last asked."""
        return []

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

        with ExitStack() as core, ExitStack() as held:
            if compiles := isinstance(job, WithHalide):
                with self._waiting() as wait:
                    core.enter_context(holding_a_core(self.workers, wait))
            held.enter_context(self.claiming(claim))

            def give_way() -> None:
                held.close()
                held.enter_context(self.claiming(claim))

            return self._children.run(job, limits, environment or {}, watch, give_way if compiles else None)

    @contextmanager
    def claiming(self, claim: LockRequest = CPU_WORK) -> Iterator[None]:
        """For heavy work in this process. No job may be run inside."""
        with ExitStack() as held:
            with self._waiting() as wait:
                while not self._racing.acquire(timeout=_TICK_SECONDS):
                    self._tick()
                if CPU in claim.exclusive:
                    held.callback(self._racing.release)
                else:
                    self._racing.release()
                held.enter_context(holding(claim, wait))
            with self.clock.job():
                yield

    @contextmanager
    def _waiting(self) -> Iterator[Callable[[], None]]:
        asked = time.monotonic()

        def wait() -> None:
            self.progress.queue(time.monotonic() - asked)
            self._tick()

        with self.clock.job(is_waiting=True):
            yield wait
        self._thread.queued_seconds += time.monotonic() - asked

    def map(self, task: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None) -> list[Result]:
        """Start the tasks in order. An exception in one, or Ctrl-C, ends the children of all."""
        with Pool(workers or self.workers) as pool:
            futures = [pool.start(partial(task, item)) for item in items]
            pending = set(futures)
            while pending:
                pending -= self.finished(pending)
            return [future.result() for future in futures]

    def finished(self, futures: Collection[Future[Any]]) -> set[Future[Any]]:
        """Waits a moment for some. Raises what any of them raised."""
        done = wait(futures, _TICK_SECONDS, FIRST_COMPLETED).done
        for future in done:
            future.result()
        self._tick()
        return done

    def _tick(self) -> None:
        if any(left.is_set() for left in _pools_left.get()):
            raise CancelledError
        self.progress.tick()
