"""Learns what must travel with a build, by tracing its generator once on pytest's machine."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_halide_tune.common import digest
from pytest_halide_tune.executor.local.children import Variables
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.frontend.interface import COMPILER_VARIABLES, Trace
from pytest_halide_tune.frontend.jobs import BuildJob, TraceJob
from pytest_halide_tune.frontend.source_tree import is_installed


@dataclass(frozen=True)
class Needs:
    files: list[Path]
    # Only those that the generator or Halide reads, since the others may be secrets.
    variables: Variables
    # Nodes on which it gave another pipeline.
    unable: set[str] = field(default_factory=set)


class Dependencies:
    def __init__(self, run: Callable[[TraceJob, Limits], Any]) -> None:
        self._run = run
        self._needs: dict[str, Needs] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def of(self, build: BuildJob, limits: Limits) -> Needs:
        """What a trace misses shows on the node, as another pipeline."""
        key = digest.of_values(build.fingerprint, repr(build.reading))
        with self._locks[key]:
            if key not in self._needs:
                # A C++ generator's program already holds its sources.
                traced = not build.driver and self._run(TraceJob(build.tree, build.reading.request, None), limits)
                trace = traced if isinstance(traced, Trace) else Trace([])
                self._needs[key] = Needs(
                    [path for path in map(Path, trace.files) if not is_installed(path) and not path.is_dir()],
                    {name: os.environ.get(name) for name in (*trace.variables, *COMPILER_VARIABLES)},
                )
            return self._needs[key]
