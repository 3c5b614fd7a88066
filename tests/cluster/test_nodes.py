"""What changes a cluster for good, each on one of its own."""

import re
import time

import psutil
import pytest

LABEL = "--labels=halide-tune=race"


def test_only_labelled_nodes_race_even_while_they_are_down(project, own_cluster):
    project.blur()
    own_cluster.add("racer", LABEL)
    run = project.tune(own_cluster.option).expect(0, "2 nodes", "device 0 is on the node racer")
    assert "on the node head" not in run.text

    own_cluster.kill("racer")
    recorded = project.baselines()
    # Until the head notices the death, the node is said to give no answer instead.
    while "No node with the label halide-tune=race can be used" not in (run := project.tune(own_cluster.option)).text:
        assert run.expect(4).rows == []
    assert project.baselines() == recorded


@pytest.mark.parametrize(
    ("victim", "phrase"),
    [("gcs_server", "The Ray cluster is lost: its head at"), ("raylet", "so this is no verdict|own node has stopped")],
    ids=["the head", "pytest's own node"],
)
def test_a_death_in_mid_run_fails_it_and_the_next_run_goes_on(project, own_cluster, tmp_path, victim, phrase):
    project.blur("a_generator.py")
    started = tmp_path / "started"
    stall = f"open({str(started)!r}, 'w') and time.sleep(600)"
    project.blur(
        "b_generator.py", prelude="import os, time", result=f"(os.environb.get(b'NODE') and {stall}) or 2 * value"
    )
    run = project.start(own_cluster.option)
    while not started.exists():
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.1)
    head = psutil.Process(own_cluster.nodes["head"].pid)
    own_cluster.orphans = head.children(recursive=True)
    head.suspend()  # `ray start --block` would answer one death by ending the whole node.
    next(child for child in head.children() if child.name() == victim).kill()

    text = run.communicate(timeout=300)[0]
    assert (run.returncode, bool(re.search(phrase, text))) == (1, True), text
    verdicts = [row["verdict"] for row in project.tune().expect(0).rows if row["verdict"]]
    assert verdicts == ["unchanged", "new"]
