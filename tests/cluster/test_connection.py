import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.executor.ray.connection import read_address

WITH_LOOPBACK = 'ip link set lo up && exec "$@"'


def test_a_private_instance_stays_on_loopback_and_leaves_nothing(project, unshare, program, tmp_path):
    """In a network of its own, where a stray connection shows in the trace and reaches nobody."""
    program("ip")
    project.blur()
    trace = [program("strace"), "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "trace"]
    trace += ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg,execve"]
    pytest_ = [sys.executable, "-m", "pytest", *project.tune_arguments("--halide-ray=local")]
    # strace returns only when every process has ended.
    run = project.run(*unshare, "--net", "sh", "-c", WITH_LOOPBACK, "sh", *trace, *pytest_, TMPDIR=str(tmp_path))
    run.expect(0, "a private Ray instance on loopback: 1 node")
    assert run.verdicts == {"manual": "new"}
    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls
    assert "gcs_server" in calls
    assert "dashboard.py" not in calls
    folders = set(re.findall(r"/tmp/halide-tune-ray-\w+(?=/)", calls))
    assert [Path(folder).exists() for folder in folders] == [False]
    assert not list(tmp_path.glob("halide-tune-node-*"))


def test_an_address_where_nothing_listens_is_a_usage_error(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        project.tune(f"--halide-ray={address}").expect(4, f"at {address} can't be reached: connection refused")


def test_an_address_that_never_answers_is_given_up(project):
    project.write(
        "conftest.py", "from pytest_halide_tune.executor.ray import connection; connection._JOINING_SECONDS = 2"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        option = f"--halide-ray=127.0.0.1:{silent.getsockname()[1]}"
        project.tune(option, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="any").expect(4, "it gave no answer in 2 s")


def test_ray_is_needed_only_for_a_run_that_asks_for_it(project):
    project.blur()
    project.write("conftest.py", "import sys; sys.modules['ray'] = None")
    project.tune("--halide-ray=local").expect(4, "--halide-ray needs Ray")
    project.tune("--halide-ray=local", "--collect-only").expect(0, "1 test collected")
    project.tune("--halide-ray=local", "-n2").expect(4, "xdist")


@pytest.mark.parametrize("text", ["", "head", "head:", "head:x", "head:99999", "a b:1/c", "me@head:1", "ray://head:1"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(TuneError, match="expected"):
        read_address(text)


def test_addresses():
    assert [read_address(text) for text in (" Local", "head:6379 ", "[::1]:1")] == ["local", "head:6379", "[::1]:1"]


def test_a_private_instance_ends_with_a_killed_pytest(project, tmp_path):
    project.blur(prelude=f"import time; open({str(tmp_path / 'started')!r}, 'w'); time.sleep(600)")
    run = project.start("--halide-ray=local")
    while not (tmp_path / "started").exists():
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.1)
    children = psutil.Process(run.pid).children(recursive=True)
    assert {"raylet", "gcs_server"} <= {child.name() for child in children}
    run.kill()
    run.communicate()
    _, left = psutil.wait_procs(children, timeout=40)  # By themselves, Ray's agents take 60 s.
    assert [child.name() for child in left if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(("ending", "is_said"), [("os._exit(1)", True), ("sys.exit(1)", False)])
def test_a_run_that_is_ended_as_ray_ends_one_says_so(ending, is_said):
    script = f"import os, sys, pytest_halide_tune.executor.ray.connection as c\nwith c._last_words(): {ending}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "this is no verdict" in done.stderr) == (1, is_said)


def test_a_label_holds_while_its_node_is_down():
    from pytest_halide_tune.executor.ray.nodes import any_labelled

    def node(name, alive, **labels):
        names = dict.fromkeys(("NodeID", "NodeName", "NodeManagerHostname", "NodeManagerAddress"), name)
        return names | {"Alive": alive, "Resources": {}, "Labels": labels}

    head, down = node("head", True), node("racer", False, **{"halide-tune": "race"})
    assert [any_labelled(nodes) for nodes in ([head], [head, down], [head, down, node("racer", True)])] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--halide-baseline=nosuch"], "does not know the revision 'nosuch'"),
        (["--halide-export=.git"], "is not empty"),
        (["--halide-weights=nosuch.weights", "--halide-device=auto"], "There is no file"),
        (["--halide-weights=pytest.ini"], "is not a weights file"),
        (["--halide-cold"], "needs --halide-device=cuda"),
        (["--halide-autoschedulers=Anderson2021"], "can't schedule for the cpu device"),
        (["--halide-retrain", "--halide-training=programs=nosuch"], "retrain_cost_model"),
        (["--halide-retrain", "--halide-import-samples=nosuch"], "there is no folder"),
    ],
)
def test_a_mistake_is_found_before_ray_is_looked_for(project, options, phrase):
    project.write("conftest.py", "import sys; sys.modules['ray'] = None")
    project.commit()
    project.tune("--halide-ray=local", "--halide-device=cpu", *options).expect(4, phrase)
