"""Which of a cluster's nodes may be given work."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.executor.ray import connection
from pytest_halide_tune.frontend import wheel

# If any node has this label, only such nodes race.
RACING_LABEL = ("halide-tune", "race")
_REFRESH_SECONDS = 2.0
_ANSWER_SECONDS = 60.0
_SILENCE_SECONDS = 15.0


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cores: int
    gpus: int
    labelled: bool

    @property
    def only_here(self) -> NodeAffinitySchedulingStrategy:
        return NodeAffinitySchedulingStrategy(self.id, soft=False)


@cache
def installation() -> dict[str, str]:
    """What a node must share with pytest's machine. Jobs are pickles, so even two commits of one release won't do."""
    package = Path(__file__).parents[2]
    files = sorted(path for pattern in ("*.py", "*.c", "*.cpp", "*.h") for path in package.rglob(pattern))
    code = digest.of_values([digest.of_file(path) for path in files])
    return {"Halide": wheel.version(), "pytest-halide-tune": f"at {code[:8]}"}


def _survey() -> Any:
    # Nested, so that Ray sends its code, and a node that lacks this package can say so.
    def survey() -> dict[str, str] | str:
        try:
            from pytest_halide_tune.executor.ray import nodes

            return nodes.installation()
        except Exception as error:
            return str(error)

    return ray.remote(num_cpus=0, max_retries=1)(survey)


class Nodes:
    """Each is surveyed before it gets work, those that join in mid-run too."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        context = ray.get_runtime_context()
        self.own = context.get_node_id()
        self.address: str = context.gcs_address
        self.any_labelled = False
        self._tell = tell
        self._survey = _survey()
        self._known: dict[str, Node] = {}
        self._asked: dict[str, Any] = {}
        self._admitted: dict[str, Node] = {}
        self._refreshed = self._silent_since = 0.0
        self._lost = ""
        self._lock = threading.Lock()

    def name_of(self, node: str) -> str:
        return self._known[node].name

    def wait_for_surveys(self, while_waiting: Callable[[], None]) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        self.admitted()
        while self._asked and time.monotonic() < deadline:
            ray.wait(list(self._asked.values()), timeout=0.25)
            self.admitted()
            while_waiting()
        for node in self._asked:
            self._tell(f"The node {self.name_of(node)} gave no answer in {_ANSWER_SECONDS:g} s, so it may go unused.")

    def admitted(self) -> dict[str, Node]:
        with self._lock:
            if not self._lost and time.monotonic() - self._refreshed > _REFRESH_SECONDS:
                self._refresh()
            if self._lost:
                raise TuneError(f"The Ray cluster is lost: {self._lost}. Run again to go on from where this stopped.")
            for node, answer in list(self._asked.items()):
                if ray.wait([answer], timeout=0)[0]:
                    self._admit(self._known[node], self._asked.pop(node))
            return dict(self._admitted)

    def _refresh(self) -> None:
        # Asked of a head that is gone, Ray would wait a minute and then end this process without a word.
        if why := connection.answers(self.address):
            self._silent_since = self._silent_since or time.monotonic()
            if time.monotonic() - self._silent_since > _SILENCE_SECONDS:
                self._lost = f"its head at {self.address} does not answer ({why})"
            return
        self._silent_since = 0.0
        entries = ray.nodes()
        alive = {entry["NodeID"]: entry for entry in entries if entry["Alive"]}
        self.any_labelled = any_labelled(entries)
        self._refreshed = time.monotonic()
        if self.own not in alive:
            self._lost = "this machine's own node has stopped"
        for node in self._admitted.keys() - alive.keys():
            self._tell(f"The node {self._admitted.pop(node).name} left the cluster. Its jobs were run again elsewhere.")
        for node in alive.keys() - self._known.keys():
            known = self._known[node] = _read(alive[node])
            if known.cores or known.gpus or known.labelled:
                self._asked[node] = self._survey.options(scheduling_strategy=known.only_here).remote()

    def _admit(self, node: Node, answer: Any) -> None:
        try:
            theirs = ray.get(answer)
        except RayError as error:
            self._tell(f"The node {node.name} is not used, since it ran no job ({type(error).__name__}).")
            return
        ours = installation()
        if isinstance(theirs, str):
            self._tell(f"The node {node.name} is refused, since this package does not work there: {theirs}")
        elif differing := next((what for what in ours if theirs.get(what) != ours[what]), None):
            self._tell(
                f"The node {node.name} is refused: it has {differing} {theirs.get(differing)}, and this machine has "
                f"{differing} {ours[differing]}. Install the same there."
            )
        else:
            self._admitted[node.id] = node


def any_labelled(entries: list[dict[str, Any]]) -> bool:
    """A dead node counts until it comes back without the label, or its races would move to another kind of device."""
    alive = {(entry["NodeName"], entry["NodeManagerHostname"]) for entry in entries if entry["Alive"]}
    current = (
        entry for entry in entries if entry["Alive"] or (entry["NodeName"], entry["NodeManagerHostname"]) not in alive
    )
    return any(_read(node).labelled for node in current)


def _read(entry: dict[str, Any]) -> Node:
    names = dict.fromkeys([entry["NodeName"], entry["NodeManagerHostname"], entry["NodeManagerAddress"]])
    first, *others = names
    resources, (label, value) = entry["Resources"], RACING_LABEL
    return Node(
        entry["NodeID"],
        f"{first} ({', '.join([*others, entry['NodeID'][:8]])})",
        int(resources.get("CPU", 0)),
        int(resources.get("GPU", 0)),
        entry["Labels"].get(label) == value,
    )
