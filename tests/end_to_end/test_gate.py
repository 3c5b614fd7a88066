import json
import re
import shlex
import shutil
import signal

import pytest

LI = "--halide-autoschedulers=Li2018"
SLOW = 40
# For code that differs only in bytes, so that a busy machine can't make the verdict inconclusive.
LENIENT = "--halide-threshold=500"


def test_a_regression_fails_until_it_is_accepted(project, device):
    project.environment = project.environment | ({"NO_SHORTCUTS": "1"} if "cpu" in device else {})
    project.blur()
    assert project.tune(device).expect(0, "Recorded the baseline").verdicts == {"manual": "new"}
    recorded = project.baselines()

    project.blur(work=SLOW)
    run = project.tune(device).expect(
        1, "manual regressed", "The earlier code is the baseline, as compiled", "+++ this schedule"
    )
    assert re.search(r"[\d.]+ [mun]?s now, [\d.]+ [mun]?s earlier", run.text)
    assert re.search(r"The ratio is [\d.]+x \[[\d.]+, [\d.]+\] \(95% interval, \d+ processes\)", run.text)
    assert re.search(r"^\+\s*produce ballast", run.text, re.MULTILINE)
    assert run.verdicts == {"manual": "regressed"}
    assert len(run.row("manual")["samples_per_process"]) >= 5
    assert project.baselines() == recorded

    accept = shlex.split(re.search("To accept this as the baseline: (.*)", run.text)[1])
    project.run(*accept).expect(0, "manual (regressed) was accepted")
    run = project.tune(device, "--halide-strict").expect(0, "slower than the best ever recorded")
    assert run.verdicts == {"manual": "unchanged"}

    project.blur()
    accepted = project.baselines()
    assert project.tune(device, "--halide-strict").expect(0, "To accept it").verdicts == {"manual": "improved"}
    assert project.baselines() == accepted


def test_manual_and_tuned_are_gated_apart_and_the_test_body_finishes(project):
    project.write(
        "test_blur.py",
        """
        import pathlib, pytest
        @pytest.mark.halide("blur.py::blur")
        def test_blur(halide_tune):
            pathlib.Path("verdict").write_text(halide_tune().verdicts.get("tuned", ""))
        """,
    )
    project.blur("blur.py")
    project.tune(LI).expect(0)
    project.blur("blur.py", work=f"{SLOW} * self.using_autoscheduler()")
    assert project.tune(LI).expect(1, "1 failed").verdicts == {"manual": "unchanged", "tuned": "regressed"}
    assert (project.folder / "verdict").read_text() == "regressed"

    project.blur("blur.py")
    project.tune("--halide-update").expect(0, "tuned schedule was not gated")
    assert b'"tuned"' in next(iter(project.baselines().values()))


def test_other_outputs_and_another_signature_are_raced(project):
    project.blur()
    project.tune().expect(0)
    path = project.blur(result="value + 1")
    run = project.tune(LENIENT, "--halide-report=report.html").expect(0, "the algorithm has changed")
    assert (run.verdicts, run.row("manual")["same_outputs"]) == ({"manual": "unchanged"}, False)
    assert re.search(r"^blur +manual .* unchanged +changed", run.text, re.MULTILINE)
    assert "The outputs differ" in (project.folder / "report.html").read_text().partition("<table")[0]
    project.tune(LENIENT, "--halide-same-outputs").expect(1, "--halide-same-outputs fails this", "8192 of 8192 values")
    project.tune(LENIENT, "--halide-same-outputs", "--halide-atol=2").expect(0)

    path.write_text(path.read_text().replace("InputBuffer(hl.Float(32)", "InputBuffer(hl.UInt(8)"))
    run = project.tune("-W", "error", "--halide-same-outputs", LENIENT)
    run.expect(0, "raced on its own: image float32[64, 129]", "HalideTuneWarning: The outputs of manual were not")
    assert run.verdicts == {"manual": "unchanged"}
    project.tune("--halide-strict", "--halide-same-outputs", LENIENT).expect(1, "were not compared")
    project.tune("--halide-strict", "--halide-update").expect(0)
    assert project.tune("--halide-strict").expect(0).verdicts == {"manual": "unchanged"}


def test_strict_fails_what_would_pass_by_doing_nothing(project):
    project.blur()
    project.tune("--halide-strict").expect(1, "manual is new")
    assert project.baselines() == {}
    project.write("test_other.py", "def test_other(): ...")
    project.tune("test_other.py").expect(0, "Nothing was gated")
    project.tune("test_other.py", "--halide-strict").expect(1, "Nothing was gated")

    project.tune("--halide-strict", "--halide-update", "--halide-min-speedup=2").expect(
        1, "--halide-min-speedup was not"
    )
    idle = project.write(
        "test_idle.py", "import pytest\n@pytest.mark.halide('blur_generator.py')\ndef test_idle(): ..."
    )
    project.tune("--halide-strict").expect(1, "1 failed, 2 passed", "never called halide_tune()")
    idle.unlink()

    no_gpu = {"OCL_ICD_VENDORS": str(project.folder), "CUDA_VISIBLE_DEVICES": ""}
    project.tune("--halide-device=auto", **no_gpu).expect(0, "device cpu", "opencl is not available")
    project.tune("--halide-device=auto", "--halide-strict", **no_gpu).expect(1, "2 passed", "fell back to the CPU")


def test_thresholds_from_the_ini_file_the_command_line_and_the_marker(project):
    test = "import pytest\n@pytest.mark.halide('blur.py', {})\ndef test_blur(halide_tune): halide_tune()"
    project.write("test_blur.py", test.format(""))
    project.blur("blur.py")
    project.tune().expect(0)
    project.blur("blur.py", work=SLOW)
    project.write("pytest.ini", "[pytest]\nhalide_threshold = 1e9")
    project.tune().expect(0)
    project.tune("--halide-threshold=5%").expect(1, "the threshold is 5%")
    project.write("test_blur.py", test.format("threshold=1e9"))
    project.tune("--halide-threshold=5").expect(0)


def test_the_floor_on_the_speedup(project):
    project.blur(work=f"{SLOW} * self.using_autoscheduler()")
    project.tune(LI).expect(0)
    project.tune(LI, "--halide-min-speedup=0.9").expect(1, "is below the minimum of 0.9x")
    project.tune(LI, "--halide-min-speedup=1e-9").expect(0)


def test_the_baselines_recipe_always_runs_and_must_keep_working(project):
    project.blur()
    project.tune(LI).expect(0)
    mullapudi = "--halide-autoschedulers=Mullapudi2016"
    project.blur(work=f"{SLOW} * (self.autoscheduler().name == 'Mullapudi2016')")
    run = project.tune(mullapudi).expect(0, "which always competes")
    assert (run.row("tuned")["schedule"], run.verdicts["tuned"]) == ("Li2018", "unchanged")

    project.blur(result="value + 0 / (self.autoscheduler().name != 'Li2018')")
    project.tune(mullapudi, "--halide-threshold=1e9").expect(1, "Li2018 made the baseline's tuned schedule")


def test_update_refuses_wrong_outputs_and_leaves_deselected_variants(project):
    project.blur("a_generator.py")
    project.blur("b_generator.py")
    project.tune().expect(0)
    recorded = project.baselines()
    project.blur("a_generator.py", result="value + (not self.using_autoscheduler())")
    project.blur("b_generator.py", result="value * 3")
    run = project.tune(LI, "--halide-update", "-k", "a_generator").expect(1, "Nothing was recorded")
    assert project.baselines() == recorded
    assert "obsolete" not in run.text


def test_without_objects_the_baseline_is_rebuilt_or_the_run_fails(project):
    def lose_objects():
        (baseline,) = project.baselines().values()
        name = json.loads(baseline)["records"]["manual"]["candidate"]["code"]["pipeline"]
        (project.store / "objects" / f"{name}.o").unlink()

    project.blur()
    project.tune().expect(0)
    lose_objects()
    assert project.tune().expect(0, "compiled again from its sources").row("manual")["earlier_from"] == "rebuilt"

    lose_objects()
    project.blur(work=SLOW)
    run = project.tune().expect(1, "its objects are not in the store", "--halide-update")
    assert run.verdicts == {"manual": "incomparable"}

    project.blur()
    project.commit()
    assert [name.split("/")[1] for name in project.git("ls-files", ".halide-tune").split()] == [
        ".gitignore",
        "baselines",
    ]
    project.blur(work=SLOW)
    project.commit()
    run = project.tune().expect(1, "manual regressed")
    assert run.row("manual")["earlier_from"] == "rebuilt"

    lose_objects()
    project.git("clone", "-q", "--depth=1", f"file://{project.folder}", "../shallow")
    shutil.rmtree(project.folder / ".git")
    (project.folder.parent / "shallow" / ".git").rename(project.folder / ".git")
    project.tune().expect(1, "manual is incomparable", "git fetch --unshallow")
    project.git("remote", "remove", "origin")
    project.tune("--halide-update").expect(0)


def test_without_a_manual_schedule_tuned_is_compared_with_what_ships(project):
    def generator(first):
        source = project.blur(prelude="import time").read_text()
        preset = '@hl.alias(shipping={"autoscheduler": "Li2018", "autoscheduler.parallelism": 7})\n@hl.generator'
        insisting = f"{first}\n        assert self.using_autoscheduler()\n        if True:"
        source = source.replace("@hl.generator", preset).replace("if self.using_autoscheduler():", insisting)
        project.write("blur_generator.py", source)

    generator("")
    both = "--halide-autoschedulers=Mullapudi2016,Li2018"
    run = project.tune(both, "--halide-min-speedup=1000").expect(1, "shipped: Li2018", "Tuned's speedup over shipped")
    assert run.row("shipped")["autoscheduler_params"] == {"parallelism": "7"} and run.row("tuned")["speedup"]
    generator("time.sleep(600 * (self.autoscheduler().name == 'Li2018'))")
    run = project.tune(both, "--halide-build-timeout=3", "--halide-store=another")
    run.expect(0, "There is no speedup over Li2018, whose schedule ships today: it did not finish")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_summarises_what_it_finished(project, number):
    project.blur()
    project.write(
        "z_test.py", f"import os, time\ndef test_stop():\n    os.kill(os.getpid(), {number:d})\n    time.sleep(60)"
    )
    run = project.tune("--halide-report=report.html").expect(2, "Recorded the baseline of 1 variant")
    assert run.verdicts == {"manual": "new"} and "blur" in (project.folder / "report.html").read_text()
