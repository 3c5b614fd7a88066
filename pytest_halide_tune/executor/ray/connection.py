"""Joins a Ray cluster, or starts a private one. The only user of Ray's private names.

Ray is imported late here, since it reads its environment variables on import.
"""

import importlib.util
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_halide_tune.common.failure import Failure, FailureKind, JobError, TuneError
from pytest_halide_tune.executor.local.children import Variables
from pytest_halide_tune.executor.local.executor import Executor, usable_memory
from pytest_halide_tune.executor.local.locks import LockRequest
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.executor.ray import node_folders

LOCAL = "local"
_AUTO = "auto"
_PORT_SECONDS = 5
_JOINING_SECONDS = 20
# Otherwise Ray trades a loopback address for the one that faces 8.8.8.8, and listens there.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_UNREPORTED = {"RAY_USAGE_STATS_ENABLED": "0"}
# Ray's sockets go below its folder, and a socket's path has at most 107 bytes.
_LONGEST_TEMPORARY_FOLDER = 16
_ENDED = (
    "halide-tune: pytest was ended in mid-run, so this is no verdict. Unless you ended it, Ray did, because this "
    "machine's node or the cluster's head is gone. Nothing stored was lost; run again to go on."
)


def read_address(text: str) -> str:
    address = text.strip()
    if address.lower() in (LOCAL, _AUTO):
        return address.lower()
    if "://" in address:
        raise TuneError(f"expected the address that `ray start --address` takes, such as head:6379, not {text!r}.")
    _host_and_port(address)
    return address


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise TuneError("--halide-ray needs Ray. Install this package again with its extra [ray].")


@contextmanager
def joined(address: str, executor: Executor) -> Iterator[None]:
    """Ray retries for minutes, can't be interrupted and may abort, so a child tries first."""
    loopback = address != _AUTO and _host_and_port(address)[0] in ("localhost", "127.0.0.1", "::1")
    environment = _UNREPORTED | (_ON_LOOPBACK if loopback else {})
    impatient = environment | {"RAY_gcs_server_request_timeout_seconds": "3", "RAY_NUM_REDIS_GET_RETRIES": "1"}
    limits = Limits(_JOINING_SECONDS, usable_memory())
    if failure := executor.run(_JoinJob(address), limits, claim=LockRequest(shared=()), environment=impatient):
        silence = f"it gave no answer in {_JOINING_SECONDS} s. Is that the port of `ray start --head`?"
        why = silence if failure.kind is FailureKind.TIMEOUT else failure.message
        raise TuneError(f"The Ray cluster at {address} can't be reached: {why}")
    with _as_driver(environment, address=address), _last_words():
        yield


@contextmanager
def _last_words() -> Iterator[None]:
    """When its own node dies, Ray ends this process at once, with status 1 and no message. This speaks for it."""
    script = 'read -r _ || printf "\\n%s\\n" "$0" >&2'
    with subprocess.Popen(["/bin/sh", "-c", script, _ENDED], stdin=subprocess.PIPE, start_new_session=True) as speaker:
        try:
            yield
        finally:
            speaker.communicate(b"\n")


@contextmanager
def private(cores: int, gpus: int) -> Iterator[None]:
    """One node on loopback, which ends with this process. Its token keeps the machine's other users out."""
    temporary = tempfile.gettempdir()
    parent = Path(temporary if len(os.fsencode(temporary)) <= _LONGEST_TEMPORARY_FOLDER else "/tmp")
    locked = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_REDIS_ADDRESS": None}
    with (
        node_folders.temporary_folder("ray", parent) as folder,
        _as_driver(
            {**_UNREPORTED, **_ON_LOOPBACK, **locked},
            folder.tie,
            address=LOCAL,
            num_cpus=cores,
            num_gpus=gpus,
            resources={"TPU": 0},  # On finding one, Ray asks Google's metadata service about it.
            include_dashboard=False,
            _temp_dir=str(folder.path),
            # Workers are otherwise as nice as 15, and a race with them.
            _system_config={"worker_niceness": 0, "enable_metrics_collection": False},
        ),
    ):
        yield


def answers(address: str) -> str:
    """Why nothing listens there. Empty if something does."""
    try:
        socket.create_connection(_host_and_port(address), _PORT_SECONDS).close()
    except OSError as error:
        return str(error.strerror or error).lower()
    return ""


@dataclass(frozen=True)
class _JoinJob:
    address: str

    def run(self) -> Failure | None:
        if self.address != _AUTO and (why := answers(self.address)):
            raise JobError(FailureKind.RUN, f"{why}. Check the address, and `ray status` on its head.")
        try:
            with _as_driver({}, address=self.address):
                return None
        except TuneError as error:
            raise JobError(FailureKind.RUN, str(error)) from None


@contextmanager
def _as_driver(environment: Variables, tie: Callable[[int], object] | None = None, **options: Any) -> Iterator[None]:
    with ExitStack() as cleanup:
        for name, value in environment.items():
            cleanup.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        import ray
        from ray._private import ray_constants, services, worker
        from ray._private.node import Node

        if ray.is_initialized():
            raise TuneError("--halide-ray starts Ray by itself, and something in this process has already done so.")

        def patch(owner: object, name: str, value: object) -> None:
            cleanup.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if _ON_LOOPBACK.keys() <= environment.keys():  # In case a conftest.py has imported Ray.
            patch(ray_constants, "ENABLE_RAY_CLUSTER", False)
        # With the dashboard and usage reporting off, Ray still starts the dashboard's process, which asks three
        # clouds' metadata services where it is. The other two would only take time from races.
        for unwanted in ("start_api_server", "start_monitor", "start_log_monitor"):
            patch(Node, unwanted, lambda *_, **__: None)
        # It prints Ray's own account of each retry into the tests' output.
        patch(worker, "listen_error_messages", lambda *_: None)
        if tie:
            # A node's agents outlive it by a minute, trying to report its death. So each process gets a group.
            def start(*arguments: Any, **keywords: Any) -> Any:
                process = subprocess.Popen(*arguments, **keywords, start_new_session=True)
                tie(process.pid)
                return process

            patch(services, "ConsolePopen", start)
        cleanup.callback(ray.shutdown)
        try:
            with _undisturbed():
                ray.init(log_to_driver=False, logging_level="ERROR", **options)
        except Exception as error:
            raise TuneError(_explain(error, options["address"])) from None
        yield


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Ctrl-C waits, since a half-started Ray crashes on shutdown; and Ray's handler for SIGTERM does not stay."""
    interrupts: list[object] = []
    on_sigterm = signal.getsignal(signal.SIGTERM)
    on_sigint = signal.signal(signal.SIGINT, lambda *given: interrupts.append(given))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        signal.signal(signal.SIGINT, on_sigint)
    if interrupts:
        signal.raise_signal(signal.SIGINT)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _explain(error: Exception, address: str) -> str:
    cause = str(error.__cause__ or error).strip()
    if "No node info found" in cause:
        return (
            "this machine is not one of its nodes, and Ray needs it to be. To join with nothing to offer: "
            f"ray start --address={address} --num-cpus=0 --num-gpus=0"
        )
    if "Failed to connect to GCS" in cause:
        return "what listens there is not the head of a Ray cluster."
    return f"Ray says: {cause}"


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname.encode("idna").decode(), parts.port
    except ValueError:
        pass
    raise TuneError(f"expected {LOCAL}, {_AUTO} or a host with its port, such as head:6379, not {address!r}.")
