"""Shows long work: a status line on a terminal, and a line now and then in a log."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import pytest

from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.executor.local import locks

_LOG_SECONDS = 10.0
_TERMINAL_SECONDS = 1.0
_LONG_QUEUE_SECONDS = 5.0
# The status goes on the line below pytest's own, and the cursor returns to where pytest left it. Index and
# reverse index come first so that any scrolling is over before the position is saved.
_BELOW = "\x1bD\x1bM\x1b7\x1bD\r\x1b[2K{}\x1b8"
_subject = ContextVar("subject", default="")


class TerminalProgress(Progress):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._on_terminal = sys.stdout.isatty() and not self._is_worker
        self._name = ""
        # By name, since the next variants may be searched in the background.
        self._activities: dict[str, str] = {}
        self._started = self._shown = self._queued = 0.0
        self._thread = threading.current_thread()

    @contextmanager
    def naming(self, name: str) -> Iterator[None]:
        """What this thread and its helpers say is about `name`."""
        token = _subject.set(name)
        try:
            yield
        finally:
            _subject.reset(token)
            self._activities.pop(name, None)

    @contextmanager
    def following(self, name: str) -> Iterator[None]:
        self._name = name
        self._started = self._shown = time.monotonic()
        self._thread = threading.current_thread()
        try:
            with self.naming(name):
                yield
        finally:
            if self._on_terminal and self._shown > self._started:
                self._write("")
            self._name = ""

    def say(self, activity: str) -> None:
        self._activities[_subject.get()] = activity

    def queue(self, seconds: float) -> None:
        if seconds > _LONG_QUEUE_SECONDS:
            self._queued = time.monotonic()

    def tick(self) -> None:
        now = time.monotonic()
        due = now - self._shown >= (_TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS)
        # Lifting pytest's capture is not safe from other threads.
        if self._name and due and threading.current_thread() is self._thread:
            self._shown = now
            activity = self._activities.get(self._name, "starting")
            if now - self._queued < 1:
                holder = locks.other_holder() or "a job of this run or of another user"
                activity += f", waiting for {holder} to finish timing or building"
            self._write(one_line(f"halide-tune: {self._name}: {activity} ({now - self._started:.0f} s)"))

    def _write(self, text: str) -> None:
        plugins = self._config.pluginmanager
        capture, terminal = plugins.get_plugin("capturemanager"), plugins.get_plugin("terminalreporter")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if self._is_worker:
                print(text, file=sys.stderr, flush=True)  # xdist passes on only a worker's stderr.
            elif self._on_terminal:
                width = max(20, shutil.get_terminal_size().columns - 1)
                print(_BELOW.format(text if len(text) <= width else f"...{text[3 - width :]}"), end="", flush=True)
            elif terminal:
                terminal.ensure_newline()
                terminal.write_line("\n" * bool(self._config.get_terminal_writer().width_of_current_line) + text)
                terminal.flush()
