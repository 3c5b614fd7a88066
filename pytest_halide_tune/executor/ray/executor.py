"""Runs builds as tasks on any node, and a device's jobs in the actor that holds it. The rest stay on this machine."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError, TaskUnschedulableError

from pytest_halide_tune.common.failure import Failure, TuneError, explain_error
from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.executor.local.child import Job
from pytest_halide_tune.executor.local.children import Variables
from pytest_halide_tune.executor.local.executor import CPU_WORK, ActorLostError, Executor, never, usable_cores
from pytest_halide_tune.executor.local.locks import LockRequest
from pytest_halide_tune.executor.local.process import GIVEN_UP, Limits, was_killed
from pytest_halide_tune.executor.ray import worker
from pytest_halide_tune.executor.ray.dependencies import Dependencies
from pytest_halide_tune.executor.ray.device_actors import DeviceActors
from pytest_halide_tune.executor.ray.file_transfer import Sender, pack
from pytest_halide_tune.executor.ray.nodes import Nodes
from pytest_halide_tune.executor.ray.worker import PipelineMismatch, RemoteJob, Reply
from pytest_halide_tune.frontend.jobs import BuildJob

Result = TypeVar("Result")

_WATCH_SECONDS = 0.25
# Ray's own, for a job whose worker or node has died.
_RETRIES = 5


class RayExecutor(Executor):
    """Ray must be connected."""

    def __init__(self, scratch: Path, workers: int | None, progress: Progress) -> None:
        """By default there are as many workers as the cluster has cores."""
        super().__init__(scratch, 1, progress)
        self._news: list[str] = []
        self._told: set[str] = set()
        self.nodes = Nodes(self._tell)
        self.nodes.wait_for_surveys(self._tick)
        if not (admitted := self.nodes.admitted()):
            raise TuneError("\n".join(["No node of the Ray cluster has a core or a GPU for us.", *self.news()]))
        self.workers = workers or sum(node.cores for node in admitted.values()) or usable_cores()
        self.actors = DeviceActors()
        self._sender = Sender()
        self._dependencies = Dependencies(self._run_here)
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(worker.perform)
        self._local_turns = threading.Semaphore(usable_cores())

    def news(self) -> list[str]:
        news, self._news = self._news, []
        return news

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
        if actor:  # The runner decides whether a device's job is tried again.
            return self._run_at(actor, job, limits, claim, environment or {}, give_up)
        if isinstance(job, BuildJob):
            result = self._build(job, limits, environment or {}, give_up)
            if isinstance(result, Failure) and was_killed(result):  # By a node that is being shut down, perhaps.
                result = self._build(job, limits, environment or {}, give_up)
            if result:
                return result
        return self._run_here(job, limits, claim=claim, environment=environment, give_up=give_up)

    def _run_here(self, job: Job[Result], limits: Limits, **options: Any) -> Result | Failure:
        with self._turn(self._local_turns):
            return super().run(job, limits, **options)

    def _build(self, job: BuildJob, limits: Limits, environment: Variables, give_up: Callable[[], bool]) -> Any:
        """None if it must be built here."""
        asked, queued = time.monotonic(), self._thread.queued_seconds
        needs = self._dependencies.of(job, limits)
        self._thread.queued_seconds = queued + time.monotonic() - asked
        files = self._sender.load([*job.reads(), *needs.files])
        remote = RemoteJob(pack(job), files, limits, CPU_WORK, {**needs.variables, **environment}, job.fingerprint)
        while able := [id for id, node in self.nodes.admitted().items() if node.cores and id not in needs.unable]:
            task = self._task.options(label_selector={"ray.io/node-id": f"in({','.join(able)})"}).remote(remote)
            try:
                reply = self._await(task, able, give_up)
            except (ActorLostError, TaskUnschedulableError):
                self._tick()
                time.sleep(_WATCH_SECONDS)
                continue
            except RayError as error:
                raise TuneError(f"Ray could not build {job.request.variant}: {str(error).strip()}") from None
            if not isinstance(reply.result, PipelineMismatch):
                return reply.result
            needs.unable.add(reply.node)
            name = self.nodes.name_of(reply.node)
            self._tell(f"The node {name} does not build {job.request.variant.path}, since {reply.result.why}.")
        self._tell(f"No node can build {job.request.variant.path}, so this machine does.")
        return None

    def _run_at(
        self,
        name: str,
        job: Any,
        limits: Limits,
        claim: LockRequest,
        environment: Variables,
        give_up: Callable[[], bool],
    ) -> Any:
        if (actor := self.actors.held.get(name)) is None:
            raise ActorLostError("its node or its process is gone.")
        remote = RemoteJob(pack(job), self._sender.load(getattr(job, "reads", list)()), limits, claim, environment)
        # With another device to go to, that is quicker than waiting to see whether this one comes back.
        retries = _RETRIES * (len(self.actors.held) == 1)
        try:
            with self._turn(actor.turns):
                call = actor.handle.perform.options(max_task_retries=retries).remote(remote)
                reply = self._await(call, [actor.node.id], give_up)
        except (RayActorError, ActorUnschedulableError, ActorLostError):
            self.actors.release([name])
            raise ActorLostError(f"its process on the node {actor.node.name} is gone.") from None
        except RayError as error:
            raise TuneError(f"Ray could not run a job on the node {actor.node.name}: {str(error).strip()}") from None
        for file, content in reply.written.items():
            (job.writes / file).write_bytes(content)
        return reply.result

    def _await(self, call: Any, nodes: Collection[str], give_up: Callable[[], bool]) -> Reply:
        """Raises `ActorLostError` once all of the nodes are gone, where Ray might wait for ever."""
        sent, is_done = time.monotonic(), False
        try:
            with self.clock.job():
                while not (is_done := bool(ray.wait([call], timeout=_WATCH_SECONDS)[0])):
                    self._tick()
                    if give_up():
                        return Reply(node="", result=GIVEN_UP)
                    if self.nodes.admitted().keys().isdisjoint(nodes):
                        raise ActorLostError
        finally:
            if not is_done:
                with suppress(RayError):
                    ray.cancel(call)
        reply: Reply = ray.get(call)
        if isinstance(reply.result, TuneError | OSError):
            raise TuneError(f"On the node {self.nodes.name_of(reply.node)}: {explain_error(reply.result)}")
        self._thread.queued_seconds += (queued := max(0, time.monotonic() - sent - reply.seconds))
        self.clock.refund(queued)
        return reply

    @contextmanager
    def _turn(self, turns: threading.Semaphore) -> Iterator[None]:
        asked = time.monotonic()
        while not turns.acquire(timeout=_WATCH_SECONDS):
            self._tick()
        self._thread.queued_seconds += time.monotonic() - asked
        try:
            yield
        finally:
            turns.release()

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._news.append(text)
