"""Learns what must travel with a build, by running its generator once on pytest's machine."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.generators.front_end import COMPILER_VARIABLES, Rehearsal
from pytest_halide_tune.generators.jobs import BuildJob, RehearseJob
from pytest_halide_tune.generators.sources import Sources, is_installed
from pytest_halide_tune.jobs.process import Limits, Variables


@dataclass(frozen=True)
class Rehearsed:
    fingerprint: str
    sources: Sources
    files: list[Path]
    # Only those that the generator or Halide reads, since the others may be secrets.
    variables: Variables
    # Nodes on which it gave another pipeline.
    unable: set[str] = field(default_factory=set)


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    rehearsed: Rehearsed | None = None


class Rehearsals:
    def __init__(self, run: Callable[[RehearseJob, Limits], Any]) -> None:
        self._run = run
        self._slot = lru_cache(256)(lambda _key: _Slot())
        self._lock = threading.Lock()

    def of(self, build: BuildJob, limits: Limits) -> Rehearsed | Failure | None:
        """None if the generator fails. A build on this machine then says how, as it would without a cluster."""
        job = build.rehearsal
        with self._lock:
            slot = self._slot(repr(job))
        with slot.lock:
            if slot.rehearsed and slot.rehearsed.sources.unchanged_in(job.tree):
                return slot.rehearsed
            result = self._run(job, limits)
            if not isinstance(result, Rehearsal):
                is_costly = isinstance(result, Failure) and result.kind in (FailureKind.TIMEOUT, FailureKind.MEMORY)
                return result if is_costly else None
            # A C++ generator's program already holds its sources.
            read = [] if job.cpp_generator else map(job.tree.locate, result.sources.files)
            slot.rehearsed = Rehearsed(
                result.fingerprint,
                result.sources,
                [path for path in read if not is_installed(path) and not path.is_dir()],
                {name: os.environ.get(name) for name in (*result.sources.environment, *COMPILER_VARIABLES)},
            )
            return slot.rehearsed
