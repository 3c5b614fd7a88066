"""What was written against the release c0a8bec, and what it stored, still works. Its folder here is never edited."""

import shutil
import sys
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("c0a8bec")
FLAGS = """tune retrain compile-only export import-samples update baseline args autoscheduler-params device devices
    target autoschedulers candidates edits budget weights training seed threshold min-speedup strict transfers cold
    rtol atol race-time build-timeout run-timeout memory-limit jobs ray usage report store cache-limit"""
ROW_KEYS = """version path generator params role schedule autoscheduler_params weights edited object backend device
    target parallelism device_index timer cold wall_seconds gpu workload ran_on transfers_included transfer_seconds
    first_call_seconds samples_per_process verdict earlier_from ratio speedup"""
COMMANDS = [
    "show smooth --schedules --store=.halide-tune",
    "history smooth",
    "compare rows.json rows.json --threshold=25",
    "report page.html",
    "export again smooth --device=cpu",
    "samples --all",
    "weights --restore=builtin",
    "prune --dry-run --rootdir=.",
    "prune --history",
]


@pytest.fixture
def released(project):
    shutil.copytree(RELEASE, project.folder, dirs_exist_ok=True)
    return project


def test_the_whole_public_interface(released, program):
    options = ["--halide-tune", "--benchmark-json=../rows.json", "written_test.py"]
    released.pytest(*options, "--halide-update").expect(0, "3 passed")
    run = released.pytest(*options, "--halide-strict", "--halide-export=shipped").expect(0, "Exported 3 variants")
    assert all(row.keys() >= set(ROW_KEYS.split()) for row in run.rows)
    assert {row["role"] for row in run.rows} == {"manual", "tuned", "earlier-manual", "earlier-tuned"}
    tuned = next(row for row in run.rows if row["role"] == "tuned")
    assert tuned["ratio"].keys() == tuned["speedup"].keys() == {"value", "low", "high"}
    assert (tuned["schedule"], tuned["verdict"], tuned["earlier_from"]) == ("Li2018", "unchanged", "store")

    shutil.copy(released.folder.parent / "rows.json", released.folder)
    for command in COMMANDS:
        released.cli(*command.split()).expect(0)
    listed = released.pytest("--help").expect(0).text.replace("=", " ").split()
    assert {f"--halide-{flag}" for flag in FLAGS.split()} <= set(listed)

    released.run(sys.executable, "caller.py", "shipped").expect(0, "right")
    released.run(program("cmake"), "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={released.folder}/shipped").expect(0)
    released.run(program("cmake"), "--build", "build").expect(0)
    for kind in ("static", "shared"):
        released.run(f"build/{kind}").expect(0, "right")


# A baseline belongs to the device that made it, so this hands its recipe to the search on today's.
INCUMBENT = """
    import os, pathlib
    from pytest_halide_tune.gate import baselines
    from pytest_halide_tune.tune import tune
    search = tune.search
    def with_the_stored_recipe(subject, settings, _, *rest):
        (path,) = pathlib.Path("store").glob(f"baselines/{os.environ['BACKEND']}-*/{subject.variant.generator}-*/*")
        stored = baselines.FORMAT.read(path).records["tuned"].candidate
        built = subject.attempt(stored.recipe)
        assert stored.recipe.edited and built.candidate.schedule == stored.schedule, built
        print("verified", subject.variant.generator)
        return search(subject, settings, stored.recipe, *rest)
    tune.search = with_the_stored_recipe
"""


@pytest.mark.usefixtures("cpp_programs")
def test_stored_edited_recipes_still_build_and_give_the_right_answer(released, device):
    released.write("pytest.ini", "[pytest]")
    released.write("conftest.py", INCUMBENT)
    run = released.tune(
        device, "-s", "smooth_generator.py::smooth", "rows_generator.cpp", BACKEND=device.partition("=")[2]
    )
    run.expect(0, "verified rows", "verified smooth", "2 passed")
