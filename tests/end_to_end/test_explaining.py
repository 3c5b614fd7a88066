"""A regression names its stage and its commit, and more than time is gated."""

import json
import re

EDGES = """
import halide as hl

@hl.generator(name="edges")
class Edges:
    image = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, xi, yi = hl.vars("x y xi yi")
        {soft}, magnitude, strong = hl.Func("{soft}"), hl.Func("magnitude"), hl.Func("strong")
        {soft}[x, y] = self.image[x, y] + {smoothing}
        magnitude[x, y] = {magnitude}
        strong[x, y] = hl.max(magnitude[x, y], magnitude[x + 1, y])
        self.out[x, y] = strong[x, y] + 1
        self.image.set_estimates([(0, 129), (0, 128)])
        self.out.set_estimates([(0, 128), (0, 128)])
        for func in ({stored}):
            if self.target().has_gpu_feature():
                func.compute_root().gpu_tile(x, y, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
            else:
                func.compute_root().vectorize(x, 8)
"""
# For code that differs only in bytes, so that a busy machine can't make a step of it.
LENIENT = "--halide-threshold=150"


def sines(of, count):
    return f"sum(hl.sin({of} * n) for n in range(1, {count + 1}))"


def edges(project, soft="soft", heavy=0, smoothing="1", stored="{soft}, strong, self.out"):
    magnitude = sines(f"{soft}[x, y]", heavy) if heavy else f"hl.sqrt({soft}[x, y])"
    text = EDGES.format(soft=soft, magnitude=magnitude, smoothing=smoothing, stored=stored.format(soft=soft))
    return project.write("edges_generator.py", text)


def test_the_stage_is_named_first_and_a_rename_is_a_rename(project, device):
    edges(project)
    assert project.tune(device).expect(0).row("manual")["stages"] is None
    edges(project, soft="smooth", heavy=40)
    run = project.tune(device, "--halide-track=tracked.json", "--halide-markdown=summary.md", GITHUB_ACTIONS="true")
    run.expect(1, "edges: manual regressed in strong", "magnitude, which is computed within strong, has another def")
    run.expect(1, "was magnitude(x, y) = sqrt(smooth(x, y))", "Renamed: soft to smooth.", "edges_generator.py,line=13,")
    assert "+++ this schedule" not in run.text
    stages = run.row("manual")["stages"]
    assert (stages[0]["name"], list(stages[0])) == ("strong", ["name", "seconds", "earlier_seconds"])
    assert {stage["name"] for stage in stages if stage["earlier_seconds"]} >= {"smooth", "strong", "out"}
    assert run.row("earlier-manual")["stages"] is None
    (row,) = json.loads((project.folder / "tracked.json").read_text())["benchmarks"]
    assert (row["fullname"], row["stats"]["ops"] > 0) == ("edges_generator.py::edges:manual", True)
    assert "manual regressed in strong" in (project.folder / "summary.md").read_text()


def test_a_fault_of_ours_in_explaining_changes_no_verdict(project):
    project.write(
        "conftest.py",
        """
        from pytest_halide_tune.explain import profiled_build

        def trip(model):
            raise ValueError("planted fault")

        profiled_build.outline_of = trip
        """,
    )
    edges(project)
    project.tune().expect(0, "Recording the stages of manual failed", "The verdict stands")
    edges(project, heavy=40)
    assert project.tune().expect(1, "Profiling manual failed").verdicts == {"manual": "regressed"}


def test_a_profile_on_request_with_the_share_of_the_limit(project, device):
    edges(project, heavy=40)
    run = project.tune(device, "--halide-profile", NO_SHORTCUTS="1").expect(
        0, "The profile of manual, with peak memory"
    )
    assert re.search(r"^edges +manual .* ~[\d.]+% of (bandwidth|compute)", run.text, re.MULTILINE)
    assert re.search(r"^ +strong +[\d.]+ \w+ +[\d.]+% +[\d.]+ +1 +64 KiB +magnitude$", run.text, re.MULTILINE), run.text
    row = run.row("manual")
    assert (row["stages"][0]["name"], row["stages"][0]["earlier_seconds"]) == ("strong", None)
    assert row["limit"]["bytes"] == 4 * 128 * (129 + 128)
    assert 0 <= row["costs"]["peak_bytes"] - 4 * 128 * (129 + 128) < 100


def test_without_the_profiled_build_git_has_it_or_the_message_says_what_is_missing(project):
    def lose_it():
        (baseline,) = map(json.loads, project.baselines().values())
        (project.store / "objects" / f"{baseline['records']['manual']['outline']}.o").unlink(missing_ok=True)

    edges(project)
    project.tune().expect(0)
    lose_it()
    edges(project, heavy=40)
    project.tune().expect(1, "The longest stages now: strong", "of the earlier code can't be had: the store has lost")
    edges(project)
    project.commit()
    edges(project, heavy=40)
    project.tune().expect(1, "manual regressed in strong", "has another definition")


def test_when_the_source_is_the_same_the_target_is_named(project):
    edges(project, heavy=1)
    project.tune().expect(0)
    project.write("pytest.ini", "[pytest]\nhalide_features = edges = trace_stores")
    project.tune(HL_TRACE_FILE="/dev/null").expect(1, "the source did not", "The target gained trace_stores.")


def test_memory_size_and_compile_time_are_shown_and_gated_on_request(project):
    edges(project, stored="self.out,")
    project.commit()
    project.tune().expect(0)
    # Simplifying this away takes many times as long as all the rest, and leaves the same work.
    edges(project, smoothing="1 + sum(hl.select(x + n < x, hl.sin(x * y + n), 0) for n in range(700))")
    lenient = "--halide-threshold=100000"
    project.tune(lenient).expect(0, "manual's peak memory grew: 128 KiB now, 0 B earlier.")
    gated = [lenient, "--halide-memory-threshold=10", "--halide-size-threshold=5", "--halide-compile-threshold=10"]
    run = project.tune(*gated).expect(1, "peak memory regressed", "code size regressed", "To accept this")
    assert re.search(r"^edges +manual .* unchanged .*peak memory, code size, compile time", run.text, re.MULTILINE)
    assert re.search(r"compile time regressed: .*x \[[\d.]+, [\d.]+\]\. The threshold is 10%", run.text), run.text
    project.tune(*gated, "--halide-update").expect(0)
    project.tune(*gated, "--halide-strict").expect(0)


def test_bisect_finds_two_steps_one_within_a_merge_and_leaves_the_work_tree_alone(project):
    def commit(text=None, **changes):
        project.write("edges_generator.py", text) if text else edges(project, **changes)
        project.commit()
        return project.git("rev-parse", "HEAD").strip()

    def bisect(*ends):
        return project.cli(
            "bisect", *ends, "--", LENIENT, "--halide-autoschedulers=none", "--halide-store=.halide-tune"
        )

    project.write(".gitignore", ".halide-tune")
    good = commit()
    renamed = commit(soft="smooth")
    broken = commit("def (")
    commit()
    project.git("checkout", "-qb", "side")
    first = commit(heavy=4)
    commit(heavy=4, soft="other")
    project.git("checkout", "-q", "-")
    project.git("merge", "-q", "--no-ff", "-m", "Merge", "side")
    second = commit(heavy=4, soft="other", smoothing=sines("self.image[x, y]", 150))
    project.write("notes.txt", "Not committed.")
    before = project.git("status", "--short"), project.git("reflog")

    run = bisect(renamed, "HEAD").expect(
        0, "magnitude, which is computed within strong", "other has another definition"
    )
    assert run.text.splitlines()[-1] == f"The commits are {first}, {second}"
    assert (project.git("status", "--short"), project.git("reflog")) == before
    assert project.git("status", "--short", "--ignored").endswith("notes.txt\n!! .halide-tune/\n")
    bisect(good, renamed).expect(1, "No commit was found")
    bisect(good, broken).expect(2, f"can't be bisected: at {broken[:10]}")
    bisect("HEAD", good).expect(2, "The fast one goes first")
