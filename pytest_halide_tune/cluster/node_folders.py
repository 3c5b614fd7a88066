"""Temporary folders on a node, which has no store to keep them in."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from pytest_halide_tune import scratch
from pytest_halide_tune.jobs.locks import Claim, holding

FOR_JOBS = "node"


def lent(purpose: str, parent: Path | None = None) -> AbstractContextManager[Path]:
    return scratch.lent(parent or Path(tempfile.gettempdir()), f"halide-tune-{purpose}-", _guard())


def sweep() -> None:
    """Remove those of workers that Ray has killed."""
    with _guard():
        scratch.sweep(Path(tempfile.gettempdir()), f"halide-tune-{FOR_JOBS}-")


def _guard() -> AbstractContextManager[None]:
    return holding(Claim(shared=(), exclusive=("folders",)), lambda: None)
