"""What must not be verified, and what must not fail. Each case stands for a kind."""

import json
import os
from dataclasses import replace

import pytest

from pytest_halide_tune.gate.baselines import FORMAT

LI = "--halide-autoschedulers=Li2018"
UNCHECKED = "--halide-target=host-no_asserts-no_bounds_query"


def edit(project, name, old, new):
    path = project.folder / f"{name}_generator.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_write_past_the_output_fails_and_is_not_exported(project):
    project.awkward("rounded_up")
    # Left to itself, the input would be made as large as the pipeline asks.
    run = project.tune(UNCHECKED, "--halide-estimates=image=1000", "--halide-export=shipped")
    run.expect(1, "It reads past the end of image. It writes 24 values past the end of out.")
    assert not (project.folder / "shipped").exists() and project.baselines() == {}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="an update is lost only when two cores make it")
def test_a_data_race_fails_and_its_cure_passes(project):
    project.awkward("racy_histogram")
    project.tune("--halide-export=shipped").expect(
        1, "The manual schedule fails", "data race", "was random", '--halide-input="racy_histogram.'
    )
    assert not (project.folder / "shipped").exists() and project.baselines() == {}
    edit(project, "racy_histogram", "allow_race_conditions", "atomic")
    project.tune().expect(0)


def test_an_output_that_is_read_first_is_tuned(project, device):
    project.awkward("accumulate_in_place")
    test = """
        import numpy as np, pytest
        pytestmark = pytest.mark.halide("accumulate_in_place_generator.py")

        def test_given(halide_tune):
            halide_tune(inputs={"result": np.full((192, 256), 5, np.float32)}, reference=lambda image: 4.5 + image / 10)

        def test_seeded(halide_tune):
            halide_tune(reference=lambda image, result: 0.9 * result + 0.1 * image)

        def test_wrong(halide_tune):
            halide_tune(reference=lambda image, result: 0.8 * result + 0.1 * image)
    """
    project.write("test_it.py", test)
    run = project.tune(LI, device, "--halide-export=shipped", "-k", "not wrong", "--halide-threshold=1e9").expect(
        0, "3 passed"
    )
    assert [row["role"] for row in run.rows if row["verdict"]] == ["manual", "tuned"] * 3
    project.tune(device, "-k", "wrong").expect(1, "values of result are wrong")


def test_a_candidate_that_is_wrong_only_on_other_data_does_not_win(project):
    project.blur(result="hl.abs(value) if self.autoscheduler().name == 'Li2018' else hl.max(value, 0.0)")
    project.tune(LI).expect(1, "Li2018: wrong output: with negative and large values in image")
    assert project.baselines() == {}


def exported(project, *arguments):
    run = project.cli("export", "shipped", *arguments).expect(0)
    (generator,) = json.loads((project.folder / "shipped" / "manifest.json").read_text())["generators"].values()
    return run, generator["variants"][0]["object"]


@pytest.mark.parametrize("changed", ["2 * value", "hl.abs(value)"])
def test_an_export_ships_the_algorithm_that_was_accepted_last(project, changed):
    # Manual is far slower than tuned, so tuned would win any race.
    project.blur(work="0 if self.using_autoscheduler() else 10", result="value")
    project.tune(LI).expect(0)
    (path,) = project.baselines()
    before = FORMAT.read(path)
    project.blur(work="0 if self.using_autoscheduler() else 10", result=changed)
    accepted = project.tune("--halide-update").expect(0, "tuned schedule was dropped").row("manual")["object"]
    assert exported(project)[1] == accepted

    # As an earlier release left it.
    FORMAT.write(path, replace(before, records=before.records | FORMAT.read(path).records))
    run, shipped = exported(project)
    assert shipped == accepted and "tuned was left out" in run.text


def test_a_new_role_of_another_algorithm_is_not_recorded_beside_the_accepted_one(project):
    project.blur(result="value")
    project.tune().expect(0)
    before = project.baselines()
    project.blur(result="2 * value")
    project.tune(LI, "--halide-threshold=1e9").expect(0, "gets no baseline until --halide-update")
    assert project.baselines() == before


def test_an_update_keeps_a_tuned_schedule_of_the_same_algorithm(project):
    project.blur()
    project.tune(LI).expect(0)
    project.blur(work="0 if self.using_autoscheduler() else 1")
    project.tune("--halide-update").expect(0)
    assert b'"tuned"' in next(iter(project.baselines().values()))


def test_what_a_device_cannot_do_is_named_with_its_cure(project, opencl):
    project.awkward("sine_hash")
    project.awkward("checked_gain")
    cures = ("The pipeline amplifies rounding", "integer hash", "require()", "add_requirement")
    project.tune(LI, opencl).expect(1, "2 failed", *cures)
