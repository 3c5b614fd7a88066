"""The whole job on an NVIDIA card: `pytest -m cuda`."""

import ctypes
import importlib.util
import shutil
import statistics
import sys

import pytest

CUDA = "--halide-device=cuda"


def why_there_is_no_card():
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "there is no libcuda.so.1"
    return f"cuInit gave {status}" if status else ""


# A mark, since a fixture would come after those that build Halide's runtime.
_LACK = why_there_is_no_card()
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(bool(_LACK), reason=f"needs an NVIDIA card: {_LACK}")]


@pytest.fixture(autouse=True)
def as_users_get_it(project):
    project.environment = project.environment | {"NO_SHORTCUTS": "1"}


def test_doctor_is_content(project):
    project.cli("doctor").expect(0, "ok      cuda 0")


def test_every_example_is_tuned_and_then_unchanged(project, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    options = ["--halide-tune", CUDA, "--halide-budget=5", "--benchmark-json=../rows.json"]
    options += ["-k", "not test_ and not sigma and not strong"]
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
    run = project.pytest(
        "--halide-retrain", CUDA, "--halide-autoschedulers=none", "--halide-candidates=12", "downsample_generator.py"
    )
    run.expect(0, "Rank correlation on held-out samples")


ON_THE_CARD = """
    import sys
    sys.path.insert(0, "shipped")
    import {library} as library, halide_tuned as tuned

    for rows, columns in [(64, 129), (3, 2), (1001, 2003)]:
        image = {random}
        given = {{}} if rows == 64 else {{"out": image[:, 1:] * 0}}  # Only at the tuned size is one made for us.
        out = tuned.call("blur", image=image, **given)
        assert type(out) is type(image) and out.device == image.device
        assert (out == image[:, 1:] + image[:, :-1]).all()
"""


@pytest.mark.parametrize(
    ("library", "random"),
    [("cupy", "library.random.random((rows, columns), 'float32')"), ("torch", "library.rand(rows, columns).cuda()")],
)
def test_an_export_takes_arrays_on_the_card(project, library, random):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"needs {library}")
    project.blur()
    project.tune(CUDA, "--halide-export=shipped").expect(0, "Exported 1 variant")
    project.run(sys.executable, project.write("use.py", ON_THE_CARD.format(library=library, random=random))).expect(0)
