"""Everything that the command prints. Users' text passes through here, and stays text."""

import sys
import time

from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.common.text import escape_lines

_PROGRESS_SECONDS = 5.0


def say(*lines: object) -> None:
    print(*(escape_lines(str(line)) for line in lines), sep="\n", flush=True)


def complain(problem: object) -> None:
    print(escape_lines(f"halide-tune: {problem}"), file=sys.stderr)


class LoggedProgress(Progress):
    """A line on standard error now and then."""

    def __init__(self) -> None:
        self._activity = "starting"
        self._started = self._shown = time.monotonic()

    def say(self, activity: str) -> None:
        self._activity = activity

    def tick(self) -> None:
        if (now := time.monotonic()) - self._shown >= _PROGRESS_SECONDS:
            self._shown = now
            complain(f"{self._activity} ({now - self._started:.0f} s)")
