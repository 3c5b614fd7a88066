"""A node's side of a job. It runs in a child there, under the same limits and locks as on pytest's machine."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import ray

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.executor.local.children import ChildProcesses, Variables
from pytest_halide_tune.executor.local.locks import LockRequest, holding
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.executor.ray import node_folders
from pytest_halide_tune.executor.ray.file_transfer import Files, Mirror
from pytest_halide_tune.frontend.interface import CachedFailure


@dataclass(frozen=True)
class RemoteJob:
    """A job, with all that another machine needs for it."""

    job: bytes
    files: Files
    limits: Limits
    claim: LockRequest
    environment: Variables
    # For a build: the pipeline that the generator must give.
    fingerprint: str = ""


@dataclass(frozen=True)
class PipelineMismatch:
    """In place of a result: on this node the generator gives another pipeline, or none."""

    why: str


@dataclass(frozen=True)
class Reply:
    node: str
    # An exception is trouble with the node.
    result: Any
    # Of work, without the waiting.
    seconds: float = 0.0
    written: dict[str, bytes] = field(default_factory=dict)


class _Worker:
    """One for each of Ray's worker processes, so that its forkservers and files serve many jobs."""

    def __init__(self) -> None:
        self._until_exit = ExitStack()
        folder = self._until_exit.enter_context(node_folders.temporary_folder("node")).path
        self._mirror = Mirror(folder / "mirror")
        self._children = ChildProcesses(folder)
        self._checked: set[object] = set()

    def perform(self, remote: RemoteJob, node: str) -> Reply:
        with self._mirror.holding(remote.files), holding(remote.claim, _stop_if_cancelled):
            start, job = time.monotonic(), self._mirror.unpack(remote.job)
            result = self._check(job, remote) or self._run(job, remote)
            written = self._mirror.collect(job.writes) if hasattr(job, "writes") else {}
        return Reply(node, result, time.monotonic() - start, written)

    def _check(self, job: Any, remote: RemoteJob) -> PipelineMismatch | None:
        if not remote.fingerprint or (key := (remote.fingerprint, repr(job.reading))) in self._checked:
            return None
        try:
            made = self._run(job.reading, remote)
        except OSError as error:  # A program for another kind of CPU.
            made = Failure(FailureKind.CRASH, str(error.strerror))
        if isinstance(made, Failure):
            return PipelineMismatch(f"it fails there ({' '.join(made.message.splitlines()[:2])[:300]})")
        if made != remote.fingerprint:
            return PipelineMismatch("it gives another pipeline there")
        self._checked.add(key)
        return None

    def _run(self, job: Any, remote: RemoteJob) -> Any:
        result = self._children.run(job, remote.limits, remote.environment, _stop_if_cancelled)
        if isinstance(result, CachedFailure):
            return replace(result, failure=self._with_users_paths(result.failure))
        return self._with_users_paths(result) if isinstance(result, Failure) else result

    def _with_users_paths(self, failure: Failure) -> Failure:
        return replace(failure, message=failure.message.replace(str(self._mirror.folder), ""))


_worker = cache(_Worker)
_starting = threading.Lock()


def perform(remote: RemoteJob) -> Reply:
    """A build's task."""
    node = ray.get_runtime_context().get_node_id()
    try:
        with _starting:
            worker = _worker()
        return worker.perform(remote, node)
    except (TuneError, OSError) as error:
        return Reply(node, error)


class DeviceActor:
    """The actor that holds one device. Ray shows it, and its children, no other GPU."""

    def perform(self, remote: RemoteJob) -> Reply:
        return perform(remote)

    def ready(self) -> None:
        """Returns once Ray has found it a place."""


def _stop_if_cancelled() -> Any:
    if ray.get_runtime_context().is_canceled():
        raise CancelledError
