"""A real Ray cluster on loopback, whose nodes can't see the tests' projects."""

import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

# `ray start`, less the dashboard's process, which would ask the clouds' metadata services where it is; and with
# loopback for its address, which Ray's own setting for that allows only to a cluster of one node.
RAY = """
from ray._private import node, ray_constants, services
from ray.scripts.scripts import main
node.Node.start_api_server = node.Node.start_log_monitor = lambda *_, **__: None
services.node_ip_address_from_perspective = lambda *_: "127.0.0.1"
ray_constants.ENABLE_RAY_CLUSTER = True
main()
"""
HIDING = 'mount -t tmpfs none "$0" && exec "$@"'
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"}


class Cluster:
    def __init__(self, folder, projects, environment, unshare):
        self.folder, self.projects, self.environment, self.unshare = folder, projects, environment, unshare
        self.nodes = {}
        # Processes that a test has cut off from their node.
        self.orphans = []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.option = f"--halide-ray=127.0.0.1:{self.port}"

    def add(self, name, *options, **environment):
        role = [f"--address=127.0.0.1:{self.port}"]
        if not self.nodes:
            role = ["--head", f"--port={self.port}", "--include-dashboard=false", "--no-monitor"]
            role += [f"--temp-dir={self.folder}", '--system-config={"enable_metrics_collection": false}']
        command = [*self.unshare, "--mount", "sh", "-c", HIDING, self.projects, sys.executable, "-c", RAY, "start"]
        command += [*role, "--block", f"--node-name={name}", "--num-cpus=1", "--num-gpus=0", '--resources={"TPU": 0}']
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        self.nodes[name] = node = subprocess.Popen(
            [*command, "--object-store-memory=200000000", *options],
            env=self.environment | ON_LOOPBACK | {"NODE": name} | environment,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # One at a time: nodes that start together on one machine can pick the same names for their sockets.
        said = ""
        while "Ray runtime started" not in said:
            said += (line := node.stdout.readline())
            assert line, said

    def kill(self, name):
        """As a power cut would."""
        node = self.nodes.pop(name)
        for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True), *self.orphans]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()
        node.stdout.close()


@pytest.fixture(scope="session", autouse=True)
def _ray(need):
    need("Ray (the extra ray)", importlib.util.find_spec("ray"))


@pytest.fixture(scope="session")
def unshare(program, need):
    command = [program("unshare"), *(["--map-root-user"] if os.geteuid() else [])]
    need("Support for namespaces", subprocess.run([*command, "--mount", "--net", "true"]).returncode == 0)
    return command


@contextmanager
def _started(tmp_path_factory, environment, unshare):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short enough for Ray's sockets.
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        made = Cluster(Path(folder), tmp_path_factory.mktemp("projects"), environment | token, unshare)
        try:
            made.add("head")
            yield made
        finally:
            for name in list(made.nodes):
                made.kill(name)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, environment, unshare, emulated_cuda):
    """Two nodes of one core. Only the second has GPUs, which are emulated."""
    with _started(tmp_path_factory, environment, unshare) as made:
        made.add("second", "--num-gpus=2", **emulated_cuda | {"EMULATED_CUDA_CARDS": "V100,V100"})
        yield made


@pytest.fixture
def own_cluster(project, tmp_path_factory, environment, unshare):
    """A head alone, for a test that leaves its mark on a cluster. `project` can join it."""
    with _started(tmp_path_factory, environment, unshare) as made:
        project.environment = made.environment
        yield made


@pytest.fixture
def remote(project, cluster):
    """A project that the nodes can't see."""
    folder = Path(shutil.move(project.folder, Path(tempfile.mkdtemp(dir=cluster.projects), "project")))
    project.folder.symlink_to(folder)  # For fixtures that hold `project`.
    remote = type(project)(folder, cluster.environment)
    remote.write("pytest.ini", "[pytest]\nhalide_device = cpu")  # Some nodes have an emulated card.
    return remote
