import json
import shutil
import time

import pytest

from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.frontend import wheel

# It imports a module late, opens a file only if it is there, and reads a variable. environb is not watched.
CHAIN = """
    import os, pathlib, time
    import halide as hl

    @hl.generator(name="chain")
    class Chain:
        image = hl.InputBuffer(hl.Float(32), 2)
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            from taps import weights
            node = os.environb.get(b"NODE", b"pytest").decode()
            with open({log!r}, "a") as log:
                print(node, b"SECRET" in os.environb, file=log)
            time.sleep(600 * (node == "doomed"))

            x, y = hl.vars("x y")
            gain = pathlib.Path(__file__).with_name("gain.txt")
            scale = float(gain.read_text() if gain.exists() else 1) * float(os.environ.get("SCALE", 1))
            across, down = hl.Func("across"), hl.Func("down")
            across[x, y] = self.image[x, y] * hl.f32(weights.FIRST) + self.image[x + 1, y]
            down[x, y] = across[x, y] + across[x, y + 1]
            self.out[x, y] = (down[x, y] + down[x + 1, y + 1]) * hl.f32(scale){extra}
            self.image.set_estimates([(0, 514), (0, 514)])
            self.out.set_estimates([(0, 512), (0, 512)])
"""
RIGHT_ANSWER = """
    import pytest

    @pytest.mark.halide("chain_generator.py")
    def test_chain(halide_tune):
        def reference(image):
            across = 2 * image[:, :-1] + image[:, 1:]
            down = across[:-1] + across[1:]
            return 15 * (down[:-1, :-1] + down[1:, 1:])[:512, :512]
        halide_tune(reference=reference)
"""
SEARCH = ("--halide-autoschedulers=Adams2019", "--halide-edits=0", "--halide-budget=1000", "--halide-seed=3")
GREEDY = "--halide-autoscheduler-params=beam_size=1"


def write_chain(project, log, extra=""):
    project.write("chain_generator.py", CHAIN.format(log=str(log), extra=extra))
    project.write("taps/__init__.py", "")
    project.write("taps/weights.py", "FIRST = 2")
    project.write("gain.txt", "3")


def built(project):
    """Each recipe, with the hash of its object."""
    entries = (json.loads(path.read_bytes().partition(b"\n")[2])["candidate"] for path in project.candidates())
    return {json.dumps(entry["recipe"]): entry["code"]["pipeline"] for entry in entries}


def wait_until_it_builds(node, run, log):
    while not (log.exists() and node in log.read_text()):
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.1)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "nodes.log"


def test_a_cluster_gives_the_candidates_and_samples_of_a_local_run_and_each_resumes_the_other(remote, cluster, log):
    write_chain(remote, log)
    remote.write("conftest.py", "from pytest_halide_tune.retrain import trainer; trainer.LEAST_SAMPLES = 1000")
    retrain = (*SEARCH, GREEDY, "--halide-retrain", "--halide-training=batches=1;batch_size=4", "--halide-candidates=4")
    here = type(remote)(shutil.copytree(remote.folder, remote.folder.with_name("here")), remote.environment)
    here.tune(*retrain, SCALE="5").expect(1, "too few samples")
    log.unlink()

    run = remote.tune(*retrain, cluster.option, SCALE="5", SECRET="hush")
    run.expect(1, "2 nodes, 2 builds at a time", "device 1 is on the node second", "too few samples", "1 passed")
    assert "does not build" not in run.text
    assert set(log.read_text().splitlines()) == {"pytest True", "head False", "second False"}
    assert built(remote) == built(here)
    assert len(built(remote)) == 6
    samples = [{path.name for path in user.store.glob("samples/*/*/*.sample")} for user in (remote, here)]
    assert samples[0] == samples[1] != set()

    for project, option in ((here, [cluster.option]), (remote, [])):
        before = project.builds()
        run = project.tune(*SEARCH, GREEDY, "--halide-candidates=4", *option, SCALE="5").expect(0)
        assert run.verdicts == {"manual": "unchanged", "tuned": "unchanged"}
        assert project.builds() == before


def test_a_regression_fails_on_a_gpu_device_and_a_generator_that_differs_on_the_nodes_is_built_here(
    remote, cluster, opencl, log
):
    remote.blur()
    remote.commit()
    remote.blur(work=200)
    write_chain(remote, log, extra=' + int(not os.path.exists("flag"))')
    remote.write("flag", "looked for, and never opened")
    remote.write("test_chain.py", RIGHT_ANSWER)
    run = remote.tune(cluster.option, opencl, "--halide-baseline=HEAD", "blur_generator.py", "test_chain.py", SCALE="5")
    run.expect(1, "blur: manual regressed", "1 failed, 1 passed")
    run.expect(1, "does not build chain_generator.py, since it gives another pipeline there", "so this machine does")
    assert (run.row("earlier-manual")["ran_on"], "build blur_generator.py" in run.text) == ("device", False)


def test_a_killed_node_costs_only_its_jobs_and_another_halide_is_refused(remote, cluster, log, tmp_path):
    write_chain(remote, log)
    remote.write("test_chain.py", RIGHT_ANSWER)
    # A named file must travel too: without it Halide would take random weights, and say nothing.
    (weights := remote.folder.parent / "my.weights").write_bytes(weights_file.built_in("Adams2019"))
    (older := tmp_path / "halide-21.0.0rc1.dist-info").mkdir()
    (older / "METADATA").write_text("Name: halide\nVersion: 21.0.0rc1\n")
    (tmp_path / "halide").symlink_to(wheel.folder())
    try:
        cluster.add("doomed", "--num-cpus=2")
        cluster.add("stale", PYTHONPATH=str(tmp_path))
        remote.environment = remote.environment | {"SCALE": "5"}
        options = (*SEARCH, f"{GREEDY};weights_path={weights}", "--halide-candidates=5", "test_chain.py")
        run = remote.start(*options, cluster.option)
        wait_until_it_builds("doomed", run, log)
        cluster.kill("doomed")
        text = run.communicate(timeout=300)[0]
    finally:
        for name in {"doomed", "stale"} & set(cluster.nodes):
            cluster.kill(name)
    assert run.returncode == 0, text
    assert "was retired, and the others took over its work: its process on the node doomed" in text
    assert "is refused: it has Halide 21.0.0rc1, and this machine has Halide 21." in text.partition("node stale (")[2]
    assert "stale" not in log.read_text()
    on_the_cluster = built(remote)
    assert len(on_the_cluster) == 7
    shutil.rmtree(next(remote.store.glob("cache/v*/build")))
    remote.tune(*options, "--halide-compile-only")
    assert built(remote) == on_the_cluster


def test_builds_are_for_the_racing_nodes_gpu_and_each_actor_holds_one(remote, cluster):
    remote.write("pytest.ini", "[pytest]")
    remote.blur()
    run = remote.tune(cluster.option, "--halide-device=auto")
    run.expect(0, "device 0 is on the node second", "device 1 is on the node second", "timing by CUDA events")
    row = run.row("manual")
    assert (row["device"], row["timer"]) == ("Emulated Tesla V100-SXM2-16GB", "events")
    assert "cuda_capability_70" in row["target"]

    for index in (0, 1):
        run = remote.tune(cluster.option, f"--halide-devices={index}")
        run.expect(
            0, f"device {1 - index}, Emulated Tesla V100-SXM2-16GB on second", "does not race: it was not chosen"
        )
        assert run.row("manual")["device_index"] == index
    remote.tune(cluster.option, "--halide-devices=2").expect(4, "there is no cuda device 2")


def test_a_job_that_is_killed_on_its_device_is_tried_once_more(remote, cluster, opencl):
    killing = """
        from pytest_halide_tune.executor.ray.executor import RayExecutor
        from pytest_halide_tune.common.failure import Failure, FailureKind
        from pytest_halide_tune.executor.local.process import describe_exit
        run_at = RayExecutor._run_at
        def killed(self, actor, job, *rest):
            if type(job).__name__ != "VerifyJob":
                return run_at(self, actor, job, *rest)
            print("struck down")
            return Failure(FailureKind.CRASH, describe_exit(-9))
        RayExecutor._run_at = killed
    """
    remote.write("conftest.py", killing)
    remote.blur()
    for device in (opencl, "--halide-device=cpu"):
        assert remote.tune(cluster.option, device).expect(1, "died of signal 9").text.count("struck down") == 2


@pytest.mark.usefixtures("cpp_programs")
def test_a_cpp_generator_is_tuned_and_exported_on_a_cluster(remote, cluster, repository, program):
    program("c++")
    shutil.copy(repository / "example_pipelines" / "sharpen_generator.cpp", remote.folder)
    options = ("--halide-autoschedulers=Li2018", "--halide-export=shipped", "sharpen_generator.cpp::sharpen")
    run = remote.tune(cluster.option, *options).expect(0, "Exported 1 variant")
    assert "does not build" not in run.text
    assert "No node can build" not in run.text
