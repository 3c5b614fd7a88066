"""Candidates, their recipes and the build cache."""

import re
import shlex

SMALL = ("--halide-candidates=2", "--halide-edits=2")


def schedules(run):
    return {row["schedule"] for row in run.rows}


def test_every_autoscheduler_that_suits_the_device_races(project, device):
    project.blur()
    run = project.pytest("--halide-tune", device, *SMALL, "--benchmark-json=../rows.json").expect(0)
    searching = "Anderson2021" if "opencl" in device else "Adams2019"
    assert schedules(run) == {"manual", "Li2018", "Mullapudi2016", searching}
    contenders = 3 if run.row("tuned")["schedule"] == "manual" else 2
    assert sorted(row["role"] for row in run.rows) == [*["contender"] * contenders, "manual", "tuned"]
    assert {row["ran_on"] for row in run.rows} == {"device" if "opencl" in device else "cpu"}
    assert sum(b"random_dropout_seed" in path.read_bytes() for path in project.builds()) >= 1

    builds = project.builds()
    again = project.pytest("--halide-tune", device, *SMALL, "--benchmark-json=../rows.json").expect(0)
    assert again.verdicts == {"manual": "unchanged", "tuned": "unchanged"}
    assert again.row("earlier-tuned")["object"] == again.row("tuned")["object"] == run.row("tuned")["object"]
    assert project.builds() == builds


def test_autoscheduler_parameters_take_effect(project):
    def schedule(parallelism):
        option = f"--halide-autoscheduler-params=Mullapudi2016.parallelism={parallelism}"
        store = f"--halide-store=store{parallelism}"
        run = project.tune("--halide-autoschedulers=Mullapudi2016", option, store).expect(0)
        assert run.row("tuned")["autoscheduler_params"] == {"parallelism": str(parallelism)}
        return project.cli("show", "--schedules", store).text.partition("tuned:")[2]

    project.blur()
    assert ".parallel(" in schedule(16)
    assert ".parallel(" not in schedule(1)


def test_probes_follow_the_seed(project):
    def probes(seed, store):
        options = [
            "--halide-autoschedulers=Adams2019",
            "--halide-candidates=2",
            "--halide-edits=0",
            f"--halide-seed={seed}",
        ]
        project.tune(*options, f"--halide-store={store}").expect(0)
        entries = (path.read_text() for path in (project.folder / store).glob("cache/*/build/*/*.entry"))
        return {re.search(r'seed":"(\d+)".*?"pipeline":"(\w+)"', text).groups() for text in entries if "seed" in text}

    project.blur()
    first = probes(0, ".halide-tune")
    assert len(first) == 2
    assert probes(0, "second") == first
    assert len(probes(1, "second")) == 4


def test_a_wrong_candidate_is_reported_and_never_timed(project):
    project.blur(result="value + (self.autoscheduler().name == 'Li2018')")
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016")
    run.expect(0, "The search could not use 1 schedule from Li2018 (wrong output). Add -v")
    assert "8192 values" not in run.text and "Name (time in" not in run.text
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", "-v")
    run.expect(0, "Li2018: wrong output: 8192 of 8192 values", "Name (time in")
    assert schedules(run) == {"manual", "Mullapudi2016"}

    repeat = shlex.split(re.search("To repeat it: (.*)", run.text)[1])
    project.run(*repeat, "--halide-store=other").expect(1, "Li2018: wrong output")


def test_limits_stop_a_build_and_the_rest_go_on(project):
    trouble = """
import time
def trouble(name):
    if name == "Li2018":
        time.sleep(600)
    if name == "Adams2019" :
        hoard = b"x" * 2**30
        time.sleep(600)
    return 0
"""
    project.blur(prelude=trouble, result="value + trouble(self.autoscheduler().name)")
    options = ["--halide-build-timeout=10", "--halide-memory-limit=0.7", "--halide-budget=600", "-v"]
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016,Adams2019", *options)
    run.expect(0, "Li2018: out of time", "Adams2019: out of memory", "Adams2019 beam 1: out of memory")
    assert run.row("tuned")["schedule"] == "Mullapudi2016"
    assert project.children() == []


def test_a_spent_budget_still_gives_an_answer(project):
    project.blur()
    options = [
        "--halide-autoschedulers=Mullapudi2016,Adams2019",
        "--halide-candidates=50",
        "--halide-jobs=1",
        "--halide-edits=0",
    ]
    run = project.tune(*options, "--halide-budget=0", "-v").expect(0, "Adams2019 probe 50: out of budget")
    assert run.row("tuned")["schedule"] == "Mullapudi2016"


def test_missing_weights_are_refused(project):
    project.blur()
    option = "--halide-autoscheduler-params=weights_path=none.weights"
    project.tune("--halide-autoschedulers=Adams2019", option).expect(1, "There is no file none.weights")


def test_a_log_shows_progress(project):
    project.blur(prelude="import time", result="time.sleep(0.3) or value")
    project.write("conftest.py", "from pytest_halide_tune.plugin.output import progress; progress._LOG_SECONDS = 0.1")
    project.tune().expect(0, "halide-tune: blur: building and verifying the generator as it is (0 s)")


# Each variant's build for an autoscheduler waits until the other's has begun.
MEETING = """
import pathlib, time
def meet(own, other):
    (pathlib.Path(__file__).parent / own).touch()
    while not (pathlib.Path(__file__).parent / other).exists():
        time.sleep(0.02)
    return 0
"""


def test_variants_are_searched_at_once_and_one_that_fails_stops_no_other(project):
    for own, other in ("ab", "ba"):
        meeting = f"value + (self.autoscheduler().name == 'Li2018' and meet('{own}', '{other}'))"
        project.blur(f"{own}_generator.py", prelude=MEETING, result=meeting)
    project.blur("ab_generator.py", result="1 / 0")
    run = project.tune("--halide-autoschedulers=Li2018", "--halide-edits=2", "--halide-jobs=12")
    run.expect(1, "1 failed, 2 passed", "ZeroDivisionError")
    assert [row["path"] for row in run.rows if row["role"] == "tuned"] == ["a_generator.py", "b_generator.py"]
    assert "went on from an earlier one" not in run.text and project.children() == []
