"""Runs builds as tasks on any node, and a lane's jobs in the actor that holds it. The rest stay on this machine."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError, TaskUnschedulableError

from pytest_halide_tune.cluster import worker
from pytest_halide_tune.cluster.cargo import Shipper, pack
from pytest_halide_tune.cluster.nodes import Nodes
from pytest_halide_tune.cluster.rehearsals import Rehearsals
from pytest_halide_tune.cluster.stations import Stations
from pytest_halide_tune.cluster.worker import Errand, Reply, Unlike
from pytest_halide_tune.failure import Failure, TuneError, explain_error
from pytest_halide_tune.generators.jobs import BuildJob
from pytest_halide_tune.jobs.child import Job
from pytest_halide_tune.jobs.executor import CPU_WORK, Executor, StationLostError, never, usable_cores
from pytest_halide_tune.jobs.locks import Claim
from pytest_halide_tune.jobs.process import GIVEN_UP, Limits, Variables, was_killed
from pytest_halide_tune.progress import Progress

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
        self.stations = Stations()
        self._shipper = Shipper()
        self._rehearsals = Rehearsals(self._run_here)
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
        claim: Claim = CPU_WORK,
        environment: Variables | None = None,
        give_up: Callable[[], bool] = never,
        station: str = "",
    ) -> Result | Failure:
        # A node that is being shut down may kill a job, and still live to tell.
        for _ in range(2):
            if station:
                result = self._run_at(station, job, limits, claim, environment or {}, give_up)
            elif not (isinstance(job, BuildJob) and (result := self._build(job, limits, environment or {}, give_up))):
                return self._run_here(job, limits, claim=claim, environment=environment, give_up=give_up)
            if not (isinstance(result, Failure) and was_killed(result)):
                break
        return result

    def _run_here(self, job: Job[Result], limits: Limits, **options: Any) -> Result | Failure:
        with self._turn(self._local_turns):
            return super().run(job, limits, **options)

    def _build(self, job: BuildJob, limits: Limits, environment: Variables, give_up: Callable[[], bool]) -> Any:
        """None if it must be built here."""
        asked = time.monotonic()
        rehearsed = self._rehearsals.of(job, limits)
        self._thread.queued_seconds += time.monotonic() - asked
        if rehearsed is None or isinstance(rehearsed, Failure):
            return rehearsed
        cargo = self._shipper.load([*job.reads(), *rehearsed.files])
        errand = Errand(
            pack(job), cargo, limits, CPU_WORK, {**rehearsed.variables, **environment}, rehearsed.fingerprint
        )
        while able := [id for id, node in self.nodes.admitted().items() if node.cores and id not in rehearsed.unable]:
            task = self._task.options(label_selector={"ray.io/node-id": f"in({','.join(able)})"}).remote(errand)
            try:
                reply = self._await(task, able, give_up)
            except (StationLostError, TaskUnschedulableError):
                self._tick()
                time.sleep(_WATCH_SECONDS)
                continue
            except RayError as error:
                raise TuneError(f"Ray could not build {job.order.variant}: {str(error).strip()}") from None
            if isinstance(reply.result, Failure):
                return reply.result
            if not isinstance(reply.result, Unlike):
                # The node's own sources name that node's libraries.
                return replace(reply.result, sources=rehearsed.sources)
            rehearsed.unable.add(reply.node)
            name = self.nodes.name_of(reply.node)
            self._tell(f"The node {name} does not build {job.order.variant.path}, since {reply.result.why}.")
        self._tell(f"No node can build {job.order.variant.path}, so this machine does.")
        return None

    def _run_at(
        self, name: str, job: Any, limits: Limits, claim: Claim, environment: Variables, give_up: Callable[[], bool]
    ) -> Any:
        if (station := self.stations.held.get(name)) is None:
            raise StationLostError("its node or its process is gone.")
        errand = Errand(pack(job), self._shipper.load(getattr(job, "reads", list)()), limits, claim, environment)
        # With another lane to go to, that is quicker than waiting to see whether this one comes back.
        retries = _RETRIES * (len(self.stations.held) == 1)
        try:
            with self._turn(station.turns):
                call = station.actor.perform.options(max_task_retries=retries).remote(errand)
                reply = self._await(call, [station.node.id], give_up)
        except (RayActorError, ActorUnschedulableError, StationLostError):
            self.stations.release([name])
            raise StationLostError(f"its process on the node {station.node.name} is gone.") from None
        except RayError as error:
            raise TuneError(f"Ray could not run a job on the node {station.node.name}: {str(error).strip()}") from None
        for file, content in reply.written.items():
            (job.writes / file).write_bytes(content)
        return reply.result

    def _await(self, call: Any, nodes: Collection[str], give_up: Callable[[], bool]) -> Reply:
        """Raises `StationLostError` once all of the nodes are gone, where Ray might wait for ever."""
        sent, is_done = time.monotonic(), False
        try:
            while not (is_done := bool(ray.wait([call], timeout=_WATCH_SECONDS)[0])):
                self._tick()
                if give_up():
                    return Reply(node="", result=GIVEN_UP)
                if self.nodes.admitted().keys().isdisjoint(nodes):
                    raise StationLostError
        finally:
            if not is_done:
                with suppress(RayError):
                    ray.cancel(call)
        reply: Reply = ray.get(call)
        if isinstance(reply.result, TuneError | OSError):
            raise TuneError(f"On the node {self.nodes.name_of(reply.node)}: {explain_error(reply.result)}")
        self._discount(max(0, time.monotonic() - sent - reply.seconds))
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
