import json
import re
import shutil
import statistics
import sys


def test_rows_reach_pytest_benchmark(project):
    project.blur()
    project.write("test_plain.py", "def test_plain(): ...\ndef test_timed(benchmark): benchmark.pedantic(int)")
    options = [
        "--halide-tune",
        "--halide-autoschedulers=Li2018",
        "--halide-edits=0",
        "--benchmark-only",
        "--benchmark-save=saved",
    ]
    project.pytest(*options).expect(0, "2 passed, 1 skipped", "blur:manual", "blur:tuned", "test_timed")
    (saved,) = project.folder.glob(".benchmarks/*/0001_saved.json")
    rows = {row["name"]: row for row in json.loads(saved.read_text())["benchmarks"]}
    assert "data" not in rows["test_timed"]["stats"]
    stats, info = rows["blur:tuned"]["stats"], rows["blur:tuned"]["extra_info"]["halide"]
    assert stats["median"] == statistics.median(stats["data"])
    assert len(stats["data"]) == stats["rounds"] == sum(info["samples_per_process"])
    assert {key: info[key] for key in ("generator", "params", "role", "schedule", "verdict")} == {
        "generator": "blur",
        "params": {},
        "role": "tuned",
        "schedule": "Li2018",
        "verdict": "new",
    }

    run = project.pytest(*options, "--benchmark-compare").expect(0, "blur:earlier-tuned", "blur:tuned (0001_saved)")
    assert re.search(r"tuned: Li2018 +[\d.]+ \ws +[\d.]+x \[.*\] +[\d.]+ \ws +same code +unchanged", run.text)
    project.run(sys.executable, "-m", "pytest_benchmark", "compare").expect(0, "blur:manual (0002_saved)")


def test_transfers_are_reported_apart_or_timed_in(project, opencl):
    project.blur()
    row = project.tune(opencl).expect(0, "Transfers are not included", "copy in + out", "not a GPU's").row("manual")
    assert row["transfers_included"] is False
    assert min(*row["transfer_seconds"].values(), row["first_call_seconds"]) > 0
    run = project.tune(opencl, "--halide-transfers").expect(0, "Transfers are included")
    assert run.row("manual")["transfers_included"] is True


def test_a_gpu_schedule_that_stayed_on_the_cpu_is_labelled(project, opencl):
    path = project.blur()
    path.write_text(path.read_text().replace("self.target().has_gpu_feature()", "False"))
    run = project.tune(opencl, NO_SHORTCUTS="1").expect(0, "manual (stayed on the CPU)")
    assert run.row("manual")["ran_on"] == "cpu" and run.row("manual")["limit"] and "% of" not in run.text


def test_github_gets_a_summary_and_an_annotation(project):
    project.blur("filters/blur_generator.py")
    project.tune().expect(0)
    project.blur("filters/blur_generator.py", work=10)
    summary = project.write("summary.md", "Another step's.")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.folder.parent)}
    run = project.tune(**github, GITHUB_STEP_SUMMARY=str(summary)).expect(1)
    assert "\n::error file=project/filters/blur_generator.py,line=18,title=halide-tune%3A blur::manual regr" in run.text
    assert summary.read_text().startswith("Another step's.")
    assert re.search(r"^\| blur \| manual \|.*\| regressed \|", summary.read_text(), re.MULTILINE)


def test_the_workflows_pass_actionlint(project, program, repository):
    workflows = [*repository.glob(".github/workflows/*.yml"), *repository.glob(".github/examples/*.yml")]
    assert len(workflows) == 2
    # With the action in place of the example's reference to it, actionlint checks its inputs too.
    for path in workflows:
        text = re.sub(r"uses: \S+/(\.github/actions/halide-tune)@\S+", r"uses: ./\1", path.read_text())
        project.write(f".github/workflows/{path.name}", text)
    action = ".github/actions/halide-tune/action.yml"
    project.write(action, (repository / action).read_text())
    project.git("init", "-q")
    project.run(program("actionlint")).expect(0)


def test_the_actions_script_updates_on_main_and_gates_a_pull_request(project, repository):
    def action(update, fallback=""):
        inputs = {"FALLBACK": fallback, "DEVICE": "cpu", "BASELINE": "", "UPDATE": update, "PATHS": "my $(filters)\n"}
        inputs["OPTIONS"] = "--halide-autoschedulers=none\n-q"
        script = repository / ".github/actions/halide-tune/run.sh"
        return project.run("bash", script, **{f"TUNE_{name}": value for name, value in inputs.items()})

    project.blur("my $(filters)/blur_generator.py")
    project.write(".gitignore", ".halide-tune-ci")
    project.commit()
    base = project.git("rev-parse", "HEAD").strip()
    action("false").expect(1, "The cached baselines are gone, and there is no base commit")
    action("true").expect(0, "Recorded the baseline")
    project.blur("my $(filters)/blur_generator.py", work=10)
    action("false").expect(1, "manual regressed")
    shutil.rmtree(project.folder / ".halide-tune-ci" / "baselines")
    action("false", base).expect(1, "manual regressed", f"git revision {base}")
    project.blur("my $(filters)/blur_generator.py")
    action("true").expect(0)
    project.blur("my $(filters)/blur_generator.py", work=10)
    action("true").expect(0, "was accepted")
    assert "regressed" in (project.folder / "halide-tune.json").read_text()


def test_users_text_is_never_a_command_to_the_runner(project):
    nasty = "a\n::error::boo\r::error::boo \x1b[31m##[error]boo"
    path = project.blur(
        prelude="import os", result="int(os.getenv('FAIL', 0)) + value", work="int(os.getenv('WORK', 0))"
    )
    text = path.read_text().replace("    image =", "    label = hl.GeneratorParam('')\n    image =", 1)
    path.write_text(text.replace("work = ", "assert 'RAISE' not in os.environ, self.label\n        work = "))
    args = f"--halide-args=label='{nasty}'"
    runs = [project.tune(args).expect(0), project.cli("show"), project.cli("history"), project.cli("export", "out")]
    runs += [project.tune(args, RAISE="1").expect(1, "boo"), project.tune(args, "--halide-args=" + nasty).expect(4)]
    runs.append(project.tune(args, WORK="10").expect(1, "regressed"))
    accept = re.search("To accept this as the baseline: (.*)", runs[-1].text)[1]
    runs.append(project.run("bash", "-c", accept, WORK="10").expect(0, "was accepted"))
    path.unlink()
    runs += [project.tune().expect(5, "1 obsolete baseline", r"a\n::error::boo"), project.cli("prune").expect(0, "boo")]
    for run in runs:
        assert not re.search(r"^\s*::|##\[|\x1b", run.text, re.MULTILINE), run.text
