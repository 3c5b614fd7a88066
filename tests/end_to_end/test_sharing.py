"""Several processes at once: xdist's workers, and separate runs."""

import itertools

import pytest

# Notes when each job holds its device, by wrapping the function that runs a child.
WATCH = """
    import time
    from pytest_halide_tune.executor.local.children import ChildProcesses

    run = ChildProcesses.run

    def watched(self, job, limits, environment, give_up, give_way):
        starts = [time.monotonic()]

        def note():
            with open("jobs.log", "a") as log:
                log.write(f"{getattr(job, 'IS_TIMED', False)} {starts[-1]} {time.monotonic()}\\n")

        def paused():
            note(), give_way(), starts.append(time.monotonic())

        try:
            return run(self, job, limits, environment, give_up, give_way and paused)
        finally:
            note()

    ChildProcesses.run = watched
"""


def overlaps_with_races(project):
    lines = map(str.split, (project.folder / "jobs.log").read_text().splitlines())
    jobs = [(is_timed == "True", float(start), float(end)) for is_timed, start, end in lines]
    assert sum(is_timed for is_timed, _, _ in jobs) >= 6
    pairs = itertools.permutations(jobs, 2)
    return [(a, b) for a, b in pairs if a[0] and a[1] < b[2] and b[1] < a[2]]


def test_xdist(project):
    project.write("conftest.py", WATCH)
    for name in "abc":
        project.blur(f"{name}_generator.py")
    assert len(project.tune("-n2").expect(0, "Recorded the baseline of 3 variants").rows) == 3
    project.blur("b_generator.py", work=10)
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
