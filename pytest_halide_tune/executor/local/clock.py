"""The clock that budgets are kept by: each second goes to the tasks that are using the machine then."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_task: ContextVar[object] = ContextVar("task", default=None)


class Clock:
    """It stands still while all our jobs wait for another run, so that its races cost us no budget."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = time.monotonic()
        self._seconds: dict[object, float] = {None: 0.0}
        # Jobs, by their task.
        self._running: Counter[object] = Counter()
        self._waiting: Counter[object] = Counter()

    def __call__(self) -> float:
        """The seconds of the calling thread's task."""
        with self._lock:
            self._advance()
            return self._seconds[_task.get()]

    @contextmanager
    def task(self) -> Iterator[None]:
        """For work that overlaps other work, and has a budget of its own."""
        with self._lock:
            self._advance()
            self._seconds[task := object()] = 0.0
        token = _task.set(task)
        try:
            yield
        finally:
            _task.reset(token)
            with self._lock:
                del self._seconds[task]

    @contextmanager
    def job(self, *, is_waiting: bool = False) -> Iterator[None]:
        jobs = self._waiting if is_waiting else self._running
        self._count(jobs, 1)
        try:
            yield
        finally:
            self._count(jobs, -1)

    def refund(self, seconds: float) -> None:
        """For a job that turns out to have waited."""
        with self._lock:
            self._seconds[_task.get()] -= seconds / (1 + self._running.total())

    def _count(self, jobs: Counter[object], change: int) -> None:
        with self._lock:
            self._advance()
            jobs[_task.get()] += change

    def _advance(self) -> None:
        elapsed, self._last = (now := time.monotonic()) - self._last, now
        running, waiting = self._running.total(), self._waiting.total()
        for task in self._seconds:
            self._seconds[task] += elapsed * (self._running[task] / running if running else not waiting)
