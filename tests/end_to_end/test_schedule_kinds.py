"""Generators whose schedule is unguarded, or absent; and the reader, which takes a schedule off."""

import json

import pytest

QUICKLY = "--halide-autoscheduler-params=beam_size=1"


def test_an_unguarded_schedule_is_manual_and_every_autoscheduler_gets_a_plain_pipeline(project, device):
    project.awkward("unguarded_schedule")
    searching = "Anderson2021" if "opencl" in device else "Adams2019"
    options = [f"--halide-autoschedulers=Li2018,Mullapudi2016,{searching}", "--halide-edits=2", QUICKLY]
    run = project.tune(device, *options).expect(0)
    assert {row["schedule"] for row in run.rows} == {"manual", "Li2018", "Mullapudi2016", searching}
    project.cli("show", "--schedules").expect(0, "parallel y", "produce pair")


def test_a_generator_with_no_schedule_is_tuned_without_a_wait(project, device):
    project.awkward("unscheduled_chain")
    run = project.tune(device, "--halide-autoschedulers=Li2018", "--halide-build-timeout=600")
    run.expect(0, "There is no manual row: the generator has no schedule, and fully inlined, it would hold")
    assert run.verdicts == {"tuned": "new"}


def test_a_slow_inlined_build_is_dropped_unless_it_was_being_gated(project):
    hasty = "from pytest_halide_tune.verify import cases; cases.UNSCHEDULED_SECONDS = 0.06"
    path = project.blur(work="0 if self.using_autoscheduler() else 4000")
    path.write_text(path.read_text().partition("        if self.using_autoscheduler():")[0])
    project.write("conftest.py", hasty)
    run = project.tune("--halide-autoschedulers=Li2018").expect(0, "no schedule, and fully inlined, a call takes over")
    assert run.verdicts == {"tuned": "new"}

    slow = path.read_text()
    project.blur()
    project.tune().expect(0)
    path.write_text(slow.replace("4000", "800"))
    project.tune().expect(1, "manual regressed")


@pytest.mark.usefixtures("cpp_programs")
def test_pointwise_funcs_of_a_cpp_generator_are_inlined(project, device):
    project.awkward("pointwise_chain")
    searching = "Anderson2021" if "opencl" in device else "Adams2019"
    run = project.tune(device, f"--halide-autoschedulers={searching}", QUICKLY).expect(0)
    assert run.verdicts == {"manual": "new", "tuned": "new"}
    tuned = json.loads(*project.baselines().values())["records"]["tuned"]["candidate"]
    assert tuned["recipe"]["inline"] and not any("stage_3" in line for line in tuned["schedule"])


def test_an_inlined_build_that_takes_too_long_is_dropped(project):
    project.awkward("unscheduled_chain")
    hasty = "builder._UNSCHEDULED_SECONDS, builder._MOST_INLINED_COPIES = 0.5, 1e99"
    project.write("conftest.py", f"from pytest_halide_tune.compile import variant_builder as builder; {hasty}")
    run = project.tune("--halide-autoschedulers=Li2018").expect(0, "it does not compile soon enough")
    assert run.verdicts == {"tuned": "new"}


def test_with_no_cpp_compiler_there_is_one_message_and_nothing_runs(project):
    project.blur()
    run = project.tune(CXX="no-such-c++").expect(4, "needs a C++17 compiler", "apt install g++")
    assert run.text.count("apt install") == 1 and not project.baselines()
