"""Several processes at once: xdist's workers, and separate runs."""

import itertools

import pytest

# Notes when each job holds its device, by wrapping the function that runs a child.
WATCH = """
    import time
    from pytest_halide_tune.executor.local import process

    run = process.ChildProcesses.run

    def watched(self, job, *arguments):
        start = time.monotonic()
        try:
            return run(self, job, *arguments)
        finally:
            with open("jobs.log", "a") as log:
                log.write(f"{type(job).__name__} {start} {time.monotonic()}\\n")

    process.ChildProcesses.run = watched
"""


def overlaps_with_races(project):
    lines = map(str.split, (project.folder / "jobs.log").read_text().splitlines())
    jobs = [(name, float(start), float(end)) for name, start, end in lines]
    assert sum(name in ("RaceJob", "ScreenJob") for name, _, _ in jobs) >= 6
    pairs = itertools.permutations(jobs, 2)
    return [(a, b) for a, b in pairs if a[0] in ("RaceJob", "ScreenJob") and a[1] < b[2] and b[1] < a[2]]


def test_xdist(project):
    project.write("conftest.py", WATCH)
    for name in "abc":
        project.blur(f"{name}_generator.py")
    assert len(project.tune("-n2").expect(0, "Recorded the baseline of 3 variants").rows) == 3
    project.blur("b_generator.py", work=50)
    (project.folder / "c_generator.py").unlink()
    run = project.tune("-n2").expect(1, "1 failed, 1 passed", "manual regressed", "1 obsolete baseline")
    assert sorted((row["path"][0], row["verdict"] or row["role"]) for row in run.rows) == [
        ("a", "earlier-manual"),
        ("a", "unchanged"),
        ("b", "earlier-manual"),
        ("b", "regressed"),
    ]
    assert overlaps_with_races(project) == []


@pytest.mark.parametrize("options", [[], ["--halide-update"]])
def test_two_runs_share_a_store(project, options):
    project.write("conftest.py", WATCH)
    project.blur()
    for run in [project.start("--halide-autoschedulers=Li2018", *options) for _ in range(2)]:
        output, _ = run.communicate()
        assert run.returncode == 0, output
    assert overlaps_with_races(project) == []
    run = project.tune("--halide-autoschedulers=Li2018", "--halide-strict").expect(0)
    assert run.verdicts == {"manual": "unchanged", "tuned": "unchanged"}
