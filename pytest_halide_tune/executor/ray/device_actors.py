"""The actors that hold the cluster's devices, one each."""

import itertools
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from pytest_halide_tune.executor.ray import worker
from pytest_halide_tune.executor.ray.nodes import Node

# How long free GPUs may take to be handed over, once the first has been.
_PLACING_SECONDS = 30.0


@dataclass(frozen=True)
class DeviceActor:
    name: str
    node: Node
    handle: Any
    # As many as the actor runs at once. A job that waited in the actor would use up its patience there.
    turns: threading.Semaphore


class DeviceActors:
    def __init__(self) -> None:
        self.held: dict[str, DeviceActor] = {}
        self._numbers = itertools.count()
        self._actor = ray.remote(max_restarts=-1)(worker.DeviceActor)

    def one_on_each(self, nodes: Sequence[Node]) -> list[DeviceActor]:
        """For the CPU. They reserve no cores, or nothing could be built there; the machine's locks part the two."""
        return [self._open(node, max(1, node.cores)) for node in nodes]

    def one_for_each_free_gpu(self, nodes: Sequence[Node], while_waiting: Callable[[], None]) -> list[DeviceActor]:
        """If other work holds them all, this waits for one."""
        wanted = max(1, min(sum(node.gpus for node in nodes), int(ray.available_resources().get("GPU", 0))))
        asked = {}
        for node in nodes:
            for _ in range(node.gpus):
                # A core for launching kernels, if that leaves one for builds.
                cores = int(node.cores > node.gpus)
                actor = self._open(node, max(2, node.cores // node.gpus), num_gpus=1, num_cpus=cores)
                asked[actor.handle.ready.remote()] = actor
        deadline = None
        while len(ready := ray.wait(list(asked), num_returns=wanted, timeout=0.25)[0]) < wanted:
            while_waiting()
            if ready and time.monotonic() > (deadline := deadline or time.monotonic() + _PLACING_SECONDS):
                break
        self.release([actor.name for answer, actor in asked.items() if answer not in ready])
        return [actor for answer, actor in asked.items() if answer in ready]

    def release(self, names: Collection[str]) -> None:
        for name in list(names):
            if actor := self.held.pop(name, None):
                ray.kill(actor.handle)

    def _open(self, node: Node, at_once: int, num_gpus: int = 0, num_cpus: int = 0) -> DeviceActor:
        handle = self._actor.options(
            num_gpus=num_gpus, num_cpus=num_cpus, max_concurrency=at_once, scheduling_strategy=node.only_here
        ).remote()
        actor = DeviceActor(f"actor {next(self._numbers)}", node, handle, threading.Semaphore(at_once))
        self.held[actor.name] = actor
        return actor
