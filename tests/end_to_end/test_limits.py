import json

ENDLESS = """
    import itertools, pytest

    @pytest.mark.halide("blur_generator.py", params={"gain": range(10**12), "flip": [False, True]})
    def test_huge(halide_tune):
        halide_tune()

    @pytest.mark.halide("blur_generator.py", params={"gain": range(101), "flip": range(100)})
    def test_just_over(halide_tune):
        halide_tune()
"""


def test_a_grid_past_the_limit_is_refused_without_being_listed(project):
    project.blur()
    project.write("test_grid.py", ENDLESS)
    project.pytest().expect(0, "2 skipped")
    project.tune("test_grid.py").expect(1, "at least 10,100 variants, and the limit is 10,000", "2 errors")
    project.tune("test_grid.py", "--collect-only").expect(2, "test_huge: These parameters make at least")

    project.write("test_grid.py", ENDLESS.replace("range(101)", "[1]").replace("10**12", "1"))
    sets = " ".join(f"gain={gain}" for gain in range(101))
    project.tune("test_grid.py", f"--halide-args={sets}").expect(4, "--halide-args: These parameters make at least")


def test_the_smallest_cache_still_holds_the_baselines_code(project):
    project.blur()
    project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", "--halide-cache-limit=0").expect(0)
    before = project.baselines()
    (baseline,) = map(json.loads, before.values())
    needed = {
        name
        for record in baseline["records"].values()
        for name in (*record["candidate"]["code"].values(), *record["profiled"].values(), record["outline"])
    }
    assert {path.stem for path in project.store.glob("objects/*")} == needed
    assert project.builds() == {}

    project.blur(work=10)
    run = project.tune("--halide-cache-limit=0").expect(1, "manual regressed")
    assert run.row("manual")["earlier_from"] == "store"
    assert project.baselines() == before


def test_a_large_run_thins_its_rows_and_they_still_pair_up(project):
    project.blur()
    project.write("conftest.py", "from pytest_halide_tune.tune import outcome; outcome._SAMPLES_IN_A_RUN = 1")
    project.tune().expect(0)
    (baseline,) = map(json.loads, project.baselines().values())
    run = project.tune().expect(0)
    counts = run.row("manual")["samples_per_process"]
    assert counts == run.row("earlier-manual")["samples_per_process"]
    assert (len(counts), max(counts) <= 10) == (len(baseline["records"]["manual"]["samples"]), True)
    assert [len(benchmark["stats"]["data"]) for benchmark in run.benchmarks] == [sum(counts)] * 2


def test_no_variable_reaches_the_disk(project):
    files = "glob.glob(os.environ['TMPDIR'] + '/*')"
    hidden = f"not any(os.environ['SECRET'].encode() in open(file, 'rb').read() for file in {files})"
    project.blur(prelude=f"import glob, os; assert {files} and {hidden}")
    project.tune(SECRET="hush").expect(0, "1 passed")
