"""The two ways in which things go wrong: a value for one candidate, an exception for the whole task."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum


class TuneError(Exception):
    """Something that the user can put right. The message is complete, and is shown without a traceback."""


class FailureKind(Enum):
    GENERATOR = "generator error"
    NO_MANUAL = "no manual schedule"
    UNSCHEDULED = "no schedule"
    AUTOSCHEDULER = "autoscheduler error"
    COMPILE = "compile error"
    CRASH = "crashed"
    TIMEOUT = "out of time"
    HANG = "hangs"
    MEMORY = "out of memory"
    BUDGET = "out of budget"
    REPEAT = "a known schedule"
    MISFIT = "does not fit the workload"
    REORDERED = "unsafe schedule"
    RUN = "runtime error"
    WRONG = "wrong output"


@dataclass(frozen=True)
class Failure:
    """Why one job gave no result. The others go on."""

    kind: FailureKind
    message: str
    stage: str = ""

    def __str__(self) -> str:
        return f"{self.kind.value}: {self.message}"

    @property
    def lacks_manual(self) -> bool:
        """The generator has no manual candidate, and that is no mistake."""
        return self.kind in (FailureKind.NO_MANUAL, FailureKind.UNSCHEDULED)


class JobError(Exception):
    """Raised inside a child to end its job with a `Failure`."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def explain_error(error: TuneError | OSError) -> str:
    if isinstance(error, TuneError):
        return str(error)
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}. Nothing stored was lost."


@contextmanager
def error_context(setting: str) -> Iterator[None]:
    """Starts the message of a `TuneError` with the setting that it is about."""
    try:
        yield
    except TuneError as error:
        raise TuneError(f"{setting}: {error}") from None
