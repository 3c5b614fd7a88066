"""A slowdown fails however it reaches the pipeline, from the store and from a git revision."""

import os
import platform
import shutil

import pytest

LENIENT = "--halide-threshold=1e6"
WAYS = {
    "glob": ("import glob", "10 * len(glob.glob('stages/*.txt'))", "stages/new.txt"),
    "exists": ("import os", "10 * os.path.exists('slow.flag')", "slow.flag"),
    "import": ("try: from extra import WORK\nexcept ImportError: WORK = 0", "WORK", "extra.py"),
    "program": ("import subprocess", "len(subprocess.getoutput('cat work.txt 2>/dev/null')) * 2", "work.txt"),
}
CPP = """
    #include "Halide.h"
    #include <fstream>
    using namespace Halide;
    int linked_work();

    struct Work : Generator<Work> {
        Input<Buffer<float, 1>> src{"src"};
        Output<Buffer<float, 1>> out{"out"};
        void generate() {
            int work = 0;
            std::ifstream("work.txt") >> work;
            work += linked_work() + FLAGGED + atoi(getenv("WORK") ? getenv("WORK") : "0");
            Var x("x");
            Func ballast("ballast");
            RDom r(0, work);
            ballast(x) = src(x);
            ballast(x) = sin(ballast(x) + r);
            out(x) = work ? select(ballast(x) > 2, 0.0f, src(x)) : src(x);
            src.set_estimates({{0, 8192}});
            out.set_estimates({{0, 8192}});
        }
    };
    HALIDE_REGISTER_GENERATOR(Work, work)
"""


def regresses(project, *phrases, options=()):
    for earlier in ([], ["--halide-baseline=HEAD"]):
        assert project.tune(*earlier, *options).expect(1, *phrases).verdicts == {"manual": "regressed"}


def accepted(project, *options):
    project.tune(*options).expect(0)
    project.commit()


def edit(path, *pairs):
    text = path.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


@pytest.mark.parametrize("way", WAYS)
def test_through_a_file_that_was_not_there(project, way):
    prelude, work, file = WAYS[way]
    project.blur(prelude=prelude, work=work)
    accepted(project)
    project.write(file, "WORK = 10")
    regresses(project)


def test_through_what_a_cpp_generator_reads_links_or_is_compiled_with(project, program):
    def archive(work):
        project.write("../work.cpp", f"int linked_work() {{ return {work}; }}")
        project.run(program("c++"), "-c", "../work.cpp", "-o", "../work.o").expect(0)
        project.run(program("ar"), "rcs", "libwork.a", "../work.o").expect(0)

    settings = "[pytest]\nhalide_cxx = work_generator.cpp = -L. -lwork -DFLAGGED={}"
    project.write("pytest.ini", settings.format(0))
    project.write("work_generator.cpp", CPP)
    archive(0)
    accepted(project)

    assert project.tune(WORK="10").expect(1).verdicts == {"manual": "regressed"}
    file = project.write("work.txt", "10")
    regresses(project)
    file.unlink()
    archive(10)
    regresses(project)
    project.git("checkout", "libwork.a")
    project.write("pytest.ini", settings.format(10))
    regresses(project)


@pytest.mark.parametrize(
    ("path", "name", "phrase"),
    [
        ("filters/soft_generator.py", "blur", "git shows its file as renamed"),
        ("moved/blur_generator.py", "blur", "it had the same name"),
        ("filters/blur_generator.py", "soften", "it was in the same file, and its code gives the same outputs"),
        ("moved/soft_generator.py", "soften", "its code gives the same outputs"),
    ],
    ids=["file", "folder", "generator", "both"],
)
def test_with_a_move(project, path, name, phrase):
    project.blur("filters/blur_generator.py")
    accepted(project)
    (project.folder / path).parent.mkdir(exist_ok=True)
    if path != "filters/blur_generator.py":
        project.git("mv", "filters/blur_generator.py", path)
    edit(project.blur(path, work=10), ('"blur"', f'"{name}"'))
    regresses(project, "It was matched with filters/blur_generator.py::blur", phrase, options=[f"{path}::{name}"])

    project.cli("prune").expect(0, "Removed 1")
    project.tune().expect(1, "manual regressed")


def test_with_a_renamed_test_at_another_size(project):
    test = "import pytest\n@pytest.mark.halide('blur.py', estimates={{'image': ({}, 129)}})\n"
    test += "def {}(halide_tune): halide_tune()"
    project.blur("blur.py")
    project.write("test_blur.py", test.format(64, "test_blur"))
    accepted(project)
    project.blur("blur.py", work=10)
    project.write("test_blur.py", test.format(48, "test_soft"))
    project.tune("test_blur.py::test_soft").expect(1, "manual regressed", "baseline of test_blur.py::test_blur")
    regresses(project)


@pytest.mark.parametrize(
    ("pairs", "phrase"),
    [
        ([("image", "photo"), ("self.out", "self.soft"), ("    out =", "    soft =")], "its image is today's photo"),
        (
            [
                ("    out =", "    bias = hl.InputScalar(hl.Float(32))\n    out ="),
                ("        work =", "        value += self.bias\n        self.bias.set_estimate(0.0)\n        work ="),
            ],
            "it does without bias",
        ),
        ([("InputBuffer(hl.Float(32)", "InputBuffer(hl.UInt(16)")], "raced on its own: image float32[64, 129]"),
        (
            [
                ("    out =", "    copy = hl.OutputBuffer(hl.Float(32), 2)\n    out ="),
                ("        work =", "        self.copy[x, y] = value\n        work ="),
                (
                    "        if self.using",
                    "        self.copy.set_estimates([(0, 128), (0, 64)])\n        if self.using",
                ),
            ],
            "raced on its own",
        ),
    ],
    ids=["renamed", "added", "type", "output"],
)
def test_with_other_arguments(project, device, pairs, phrase):
    project.blur()
    accepted(project, device)
    edit(project.blur(work=100), *pairs)
    regresses(project, phrase, options=[device, "--halide-same-outputs"])


def test_an_ambiguous_move_fails_until_it_is_accepted(project):
    for name in ("first", "second"):
        edit(project.blur(f"{name}/one_generator.py"), ('"blur"', f'"{name}"'))
    accepted(project)
    recorded = project.baselines()
    for name in ("first", "second"):
        (project.folder / name / "one_generator.py").unlink()
    project.blur(work=10)

    named = "It may be first/one_generator.py::first or second/one_generator.py::second"
    for options in ([], ["--halide-baseline=HEAD"]):
        project.tune(*options).expect(1, named, "--halide-update")
    assert project.baselines() == recorded
    project.tune("--halide-update").expect(0)
    project.tune("--halide-strict").expect(0)


def test_a_generator_that_still_exists_is_never_a_match(project):
    project.blur()
    accepted(project)
    edit(project.blur("copy_generator.py", work=10), ('"blur"', '"copy"'))
    for options in (["--halide-baseline=HEAD"], []):
        run = project.tune(*options).expect(0)
        assert {row["generator"]: row["verdict"] for row in run.rows if row["verdict"]} == {
            "copy": "new",
            "blur": "unchanged",
        }


@pytest.mark.parametrize("path", ["blur_generator.py", "other_generator.py"])
def test_with_a_rename_and_other_outputs(project, path):
    project.blur()
    accepted(project)
    (project.folder / "blur_generator.py").unlink()
    edit(project.blur(path, work=10, result="3 * value"), ('"blur"', '"other"'))
    regresses(project, "It was matched with blur_generator.py::blur")
    project.tune().expect(1, "manual regressed")

    edit(project.blur(path, result="3 * value"), ('"blur"', '"other"'))
    project.tune(LENIENT).expect(0, "Recorded the baseline")
    assert project.tune().expect(0).row("manual")["earlier_from"] == "store"
    assert "tuned_other" in project.cli("export", "shipped").expect(0, "Exported 1 variant").text


def test_an_edited_algorithm_is_not_accepted_by_renaming_its_file(project):
    project.blur()
    project.tune().expect(0)
    recorded = project.baselines()
    (project.folder / "blur_generator.py").unlink()
    project.blur("moved_generator.py", result="3 * value")
    project.tune(LENIENT).expect(0, "gets no baseline until --halide-update")
    assert project.baselines() == recorded
    project.tune(LENIENT, "--halide-update").expect(0, "Recorded the baseline")


def test_with_a_new_test_at_another_size_or_a_test_that_no_longer_tunes(project):
    test = (
        "import pytest\n@pytest.mark.halide('blur.py', estimates={{'image': ({}, 129)}})\ndef test_it(halide_tune): {}"
    )
    project.blur("blur.py")
    project.write("test_small.py", test.format(32, "halide_tune()"))
    accepted(project)
    recorded = project.baselines()
    project.write("test_large.py", test.format(48, "halide_tune()"))
    project.blur("blur.py", work=10)
    project.tune("test_large.py").expect(1, "manual regressed", "held to that of blur.py::blur by test_small.py")
    project.blur("blur.py", result="2 * value")
    project.tune("test_large.py", LENIENT).expect(0, "gets no baseline until --halide-update")
    assert project.baselines() == recorded
    project.blur("blur.py")
    assert project.tune("test_large.py").expect(0, "Recorded").verdicts == {"manual": "new"}

    project.write("test_small.py", test.format(32, "pass"))
    project.tune().expect(1, "never called halide_tune()", "It has a baseline")


def test_with_a_test_that_spells_a_default_out_and_no_longer_tunes(project):
    test = "import pytest\n@pytest.mark.halide('blur.py', params={})\ndef test_it(halide_tune): {}"
    project.blur("blur.py")
    project.write("test_it.py", test.format({}, "halide_tune()"))
    project.tune().expect(0)
    project.write("test_it.py", test.format({"gain": 1.0}, "pass"))
    project.tune().expect(1, "never called halide_tune()", "It has a baseline")


def set_parameters(project, text):
    project.write("pytest.ini", f"[pytest]\nhalide_params = blur = {text}" if text else "[pytest]")


@pytest.mark.parametrize(
    ("before", "after"), [("", "gain=1"), ("gain=1", ""), ("gain=2", "gain=3"), ("gain=2", "boost=2")]
)
def test_with_a_parameter_that_is_spelled_out_changed_or_renamed(project, before, after):
    def write(work):
        path = project.blur(work=work)
        path.write_text(path.read_text().replace("gain", after.partition("=")[0] or "gain"))

    project.blur()
    set_parameters(project, before)
    accepted(project)
    write(10)
    set_parameters(project, after)
    regresses(project)

    write(0)
    for _ in range(2):
        assert project.tune(LENIENT).expect(0).verdicts == {"manual": "unchanged"}
    assert len(project.baselines()) == (2 if before and after else 1)


def test_with_a_file_that_is_no_longer_collected(project):
    project.blur("a/blur_generator.py")
    edit(project.blur("b/kept_generator.py"), ('"blur"', '"kept"'))
    accepted(project)
    project.git("mv", "a/blur_generator.py", "a/blur.py")
    lost = "a/blur_generator.py::blur. If that is meant, run `halide-tune prune`"
    for options in ([], ["--halide-strict"], ["-n2"]):
        project.tune(*options).expect(1, "1 passed", lost)
    project.tune("--halide-baseline=HEAD").expect(1, "a/blur_generator.py is now a/blur.py")
    project.tune("b").expect(0)
    project.tune("--halide-update").expect(0)
    project.tune().expect(0, "1 obsolete baseline")


def test_pruning_is_not_suggested_while_it_would_hide_a_regression(project):
    project.blur("blur_generator.py")
    accepted(project)
    project.git("mv", "blur_generator.py", "soft_generator.py")
    project.blur("soft_generator.py", work=10)
    assert "prune" not in project.tune().expect(1, "manual regressed").text
    project.tune("--halide-update").expect(0, "1 obsolete baseline")


def test_from_another_folder_with_no_configuration(project):
    def tune_in(folder, *options):
        top, project.folder = project.folder, project.folder / folder
        run = project.tune(*options)
        project.folder = top
        return run

    (project.folder / "pytest.ini").unlink()
    project.blur("filters/blur_generator.py")
    project.tune().expect(0)
    project.blur("filters/blur_generator.py", work=10)
    tune_in("filters").expect(1, "manual regressed")
    assert not (project.folder / "filters" / ".halide-tune").exists()

    shutil.rmtree(project.store / "baselines")
    shutil.copytree(project.store, project.folder / "filters" / ".halide-tune")
    tune_in("filters").expect(0, "Recorded")
    project.tune().expect(1, f"--rootdir={project.folder / 'filters'}")


ANOTHER_CPU = """
    import dataclasses, os
    from pytest_halide_tune.verify.context import RunContext
    own = RunContext.device_kind.fget
    RunContext.device_kind = property(lambda self: dataclasses.replace(own(self), name=os.environ.get("CPU", "Ours")))
"""


def test_with_a_baseline_from_another_model_of_cpu(project):
    project.write("conftest.py", ANOTHER_CPU)
    project.blur()
    project.tune(CPU="Theirs").expect(0)
    project.blur(work=10)
    recorded = project.baselines()
    run = project.tune().expect(1, "manual regressed", "held to that of Theirs")
    assert run.row("manual")["earlier_from"] == "store" and project.baselines() == recorded
    project.blur()
    assert project.tune().expect(0, "Recorded the baseline").verdicts == {"manual": "unchanged"}
    assert len(project.baselines()) == 2


def test_with_a_baseline_for_another_target_but_not_another_backend(project, opencl):
    project.blur()
    accepted(project, "--halide-target=host-no_bounds_query")
    project.blur(work=10)
    assert project.tune().expect(1, "manual regressed").row("manual")["earlier_from"] == "rebuilt"
    assert project.tune(opencl).expect(0).verdicts == {"manual": "new"}


def test_with_a_baseline_whose_instructions_this_cpu_lacks(project):
    plainer = f"--halide-target={'x86' if platform.machine() == 'x86_64' else 'arm'}-64-linux"
    project.blur()
    accepted(project)
    project.blur(work=10)
    assert project.tune(plainer).expect(1, "manual regressed").row("manual")["earlier_from"] == "rebuilt"
    shutil.rmtree(project.folder / ".git")
    assert project.tune(plainer).expect(1, "its objects are for").verdicts == {"manual": "incomparable"}


def test_in_a_memoized_func(project):
    project.awkward("tagged_lut")
    accepted(project)
    edit(project.folder / "tagged_lut_generator.py", ("hl.sin(g", "hl.sin(" * 30 + "g"), ("* 3)", "* 3" + ")" * 30))
    regresses(project)


def test_only_a_change_to_the_pipeline_costs_a_build(project):
    def tuned():
        options = ["--halide-autoschedulers=Li2018", "--halide-edits=1", "--halide-threshold=1e6"]
        return project.tune(*options).expect(0).row("tuned")["object"]

    helper = project.write("taps.py", "SCALE = 2")
    generator = project.blur(prelude="import taps", result="value * taps.SCALE")
    first, builds = tuned(), project.builds()
    generator.write_text(f"# A comment.\n{generator.read_text()}\ndef unused(): ...\n")
    generator.rename(project.folder / "moved_generator.py")
    assert (tuned(), project.builds()) == (first, builds)

    # The same size and time: what a .pyc can't tell apart.
    project.run("python", "-c", "import taps").expect(0)
    stat = helper.stat()
    project.write("taps.py", "SCALE = 3")
    os.utime(helper, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert tuned() != first


def test_a_test_may_change_what_its_generator_reads(project):
    project.blur("blur.py", prelude="import os", result="value * int(os.getenv('SCALE', 1))")
    test = """
        import pytest
        @pytest.mark.halide("blur.py")
        def test_it(halide_tune, monkeypatch):
            for scale in (2, 3):
                monkeypatch.setenv("SCALE", str(scale))
                halide_tune(reference=lambda image: scale * (image[:, :-1] + image[:, 1:]))
    """
    project.write("test_it.py", test)
    project.tune("--halide-threshold=1e6").expect(0, "1 passed")
