"""The whole job on an NVIDIA card: `pytest -m cuda`."""

import ctypes
import importlib.util
import shutil
import statistics

import pytest

pytestmark = pytest.mark.cuda
CUDA = "--halide-device=cuda"


@pytest.fixture(autouse=True, scope="module")
def card():
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        pytest.skip("needs an NVIDIA card: there is no libcuda.so.1")
    if status:
        pytest.skip(f"needs an NVIDIA card: cuInit gave {status}")


@pytest.fixture(autouse=True)
def as_users_get_it(card, project):
    project.environment = project.environment | {"NO_SHORTCUTS": "1"}


def test_doctor_is_content(project):
    project.cli("doctor").expect(0, "ok      cuda 0")


def test_every_example_is_tuned_and_then_unchanged(project, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    options = ["--halide-tune", CUDA, "--halide-budget=10", "--benchmark-json=../rows.json", "-k", "not test_"]
    project.pytest(*options).expect(0)
    run = project.pytest(*options, "--halide-strict").expect(0)
    assert {row["ran_on"] for row in run.rows if row["role"] == "manual"} == {"device"}


def test_a_regression_is_caught_by_events(project):
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("needs cupy")
    project.blur()
    project.tune(CUDA).expect(0, "timing by CUDA events")
    project.blur(work=20_000)
    for cache in ([], ["--halide-cold"]):
        run = project.tune(CUDA, *cache).expect(1, "manual regressed")
        assert run.benchmarks[0]["stats"]["median"] <= statistics.median(run.row("manual")["wall_seconds"])
    assert run.row("manual")["gpu"]["uuid"].startswith(("GPU-", "MIG-"))


def test_retraining_runs(project, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    run = project.pytest("--halide-retrain", CUDA, "--halide-autoschedulers=none", "downsample_generator.py")
    run.expect(0, "Rank correlation on held-out samples")
