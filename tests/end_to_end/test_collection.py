import xml.etree.ElementTree as ElementTree

import pytest

PRESETS = """
hl.alias(
    blur_double={"gain": 2},
    blur_flipped={"flip": "false"},
    blur_li={"autoscheduler": "Li2018", "autoscheduler.parallelism": 3},
)(Blur)
"""
MARKED = """
    import sys
    import pytest

    @pytest.mark.halide("blur_generator.py::blur", params={"gain": [0.5, 2], "flip": [False, True]})
    def test_grid(halide_tune):
        halide_tune()

    @pytest.mark.halide("blur_generator.py", params=[{"gain": 1}, {"gain": 3, "flip": True}])
    def test_sets(halide_tune):
        halide_tune()

    def test_halide_is_not_loaded():
        assert "halide" not in sys.modules
"""


def collected(project, *arguments):
    return project.pytest("--halide-tune", "--collect-only", "-q", *arguments)


def with_presets(project):
    path = project.blur()
    path.write_text(path.read_text() + PRESETS)


def test_generators_and_presets_are_items_and_a_recipe_is_not(project):
    with_presets(project)
    project.write("report_generator.py", "raise SystemExit('this has nothing to do with it')")
    project.write("importer_generator.py", "import halide\nimport blur_generator")
    assert collected(project).expect(0).ids == [
        "blur_generator.py::blur",
        "blur_generator.py::blur_double",
        "blur_generator.py::blur_flipped",
    ]
    assert collected(project, "-k", "double").ids == ["blur_generator.py::blur_double"]
    assert collected(project, "blur_generator.py::blur").ids == ["blur_generator.py::blur"]


def test_presets_set_parameters_and_add_recipes(project):
    with_presets(project)
    assert project.tune("-k", "double").expect(0).row("manual")["params"] == {"gain": 2.0}
    run = project.tune("blur_generator.py::blur", "--halide-autoschedulers=li2018").expect(0)
    assert run.row("tuned")["schedule"] == "Li2018"
    assert any(b'"parallelism":"3"' in path.read_bytes() for path in project.builds())


def test_a_named_file_is_collected_whatever_its_name_but_never_imported_by_pytest(project):
    project.blur("my filter é.py", prelude="import sys; assert '_pytest' not in sys.modules")
    assert collected(project).expect(5).ids == []
    project.tune("my filter é.py").expect(0, "1 passed")
    project.pytest("my filter é.py").expect(5, "need --halide-tune")


def test_without_the_flag_ids_stay_and_tests_skip_and_halide_is_not_imported(project):
    project.blur()
    project.write("test_blur.py", MARKED)
    ids = project.pytest("--collect-only", "-q").expect(0).ids
    assert ids == collected(project, "test_blur.py").ids
    assert "test_blur.py::test_grid[gain=0.5-flip=true]" in ids
    assert [name for name in ids if "test_sets" in name] == [
        "test_blur.py::test_sets[gain=1]",
        "test_blur.py::test_sets[gain=3-flip=true]",
    ]
    project.run("pytest", "-rs").expect(0, "1 passed, 6 skipped", "needs --halide-tune")


def test_an_unused_plugin_loads_nothing_heavy(project):
    project.write(
        "test_it.py",
        """
        import sys
        def test_modules():
            ours = {name for name in sys.modules if name.startswith("pytest_halide_tune")}
            parts = ("", ".plugin", ".plugin.options", ".plugin.options.declarations")
            assert ours == {f"pytest_halide_tune{part}" for part in parts}
            assert not {"numpy", "halide", "scipy", "rich"} & set(sys.modules)
        """,
    )
    project.run("pytest", "test_it.py").expect(0)


def test_halide_args(project):
    with_presets(project)
    project.awkward("bool_mask")
    assert collected(project, "--halide-args=gain=3;flip=false gain=4", "--halide-args", "flip=true").ids == [
        "blur_generator.py::blur[gain=3-flip=false]",
        "blur_generator.py::blur[gain=4]",
        "blur_generator.py::blur[flip=true]",
        "blur_generator.py::blur_double[flip=true]",
        "blur_generator.py::blur_flipped[gain=4]",
        "bool_mask_generator.py::bool_mask",
    ]
    one = "blur_generator.py::blur[gain=4]"
    assert collected(project, "--halide-args=gain=3 gain=4", one).ids == [one]
    collected(project, "--halide-args=gian=3").expect(4, "gian", "blur: gain, flip")
    collected(project, "--halide-args=flip=maybe").expect(4, "flip of blur takes true or false, not 'maybe'")


def test_halide_args_reach_the_generator_with_their_types(project):
    project.blur(prelude="")
    path = project.folder / "blur_generator.py"
    path.write_text(path.read_text().replace("    image =", "    sigmas = hl.GeneratorParam('1')\n    image =", 1))
    project.write(
        "test_blur.py",
        """
        import pytest
        @pytest.mark.halide("blur_generator.py::blur", params={"gain": [2], "flip": [True]})
        def test_blur(halide_tune, halide_variant):
            assert halide_variant.params == {"gain": 2.0, "flip": False, "sigmas": "0.5,1,2,5"}
            halide_tune(reference=lambda image: 2 * (image[:, :-1] + image[:, 1:]))
        """,
    )
    project.tune("test_blur.py", "--halide-args=flip=false;sigmas=0.5,1,2,5").expect(0, "1 passed")


def test_exitfirst_last_failed_and_junit(project):
    project.blur("a_generator.py", result="1 / 0")
    project.blur("b_generator.py")
    project.tune("-x").expect(1, "1 failed in", "ZeroDivisionError", "a_generator.py")
    project.tune("--junitxml=junit.xml").expect(1, "1 failed, 1 passed")
    cases = list(ElementTree.parse(project.folder / "junit.xml").iter("testcase"))
    assert [(case.get("name"), case.find("failure") is not None) for case in cases] == [("blur", True), ("blur", False)]
    project.blur("a_generator.py")
    run = project.tune("--lf").expect(0, "1 passed")
    assert [row["path"] for row in run.rows] == ["a_generator.py"]
    assert "obsolete" not in run.text


def test_files_that_misbehave_on_import(project):
    project.blur("chatty_generator.py", prelude="print('hello'); hl.main()")
    project.blur("broken_generator.py", prelude="import no_such_module")
    project.blur("exits_generator.py", prelude="import os; os.abort()")
    project.write("empty_generator.py", "import halide")
    run = project.tune().expect(1, "FAILED broken_generator.py::load", "empty_generator.py registers no generator")
    run.expect(1, "2 failed, 1 passed", "No module named 'no_such_module'", "line 3", "signal 6")
    project.tune("broken_generator.py::blur").expect(4, "No module named 'no_such_module'")


def test_a_generator_in_a_package_may_import_its_neighbours(project):
    project.write("filters/__init__.py", "")
    project.write("filters/taps.py", "SCALE = 2")
    project.blur("filters/blur_generator.py", prelude="from .taps import SCALE", result="value * SCALE")
    project.write("conftest.py", "import pytest\n@pytest.fixture(autouse=True, scope='module')\ndef setting(): ...")
    project.tune().expect(0, "1 passed")


@pytest.mark.parametrize(
    ("option", "phrase"),
    [
        ("--halide-device=tpu", "expected one of auto, cuda, opencl, cpu"),
        ("--halide-autoschedulers=Adams2020", "Halide's are Mullapudi2016"),
        ("--halide-autoschedulers=Anderson2021", "can't schedule for the cpu device"),
        ("--halide-autoscheduler-params=Adams2019.beam=2", "Its parameters: parallelism, beam_size"),
        ("--halide-autoscheduler-params=beam_size=wide", "takes a whole number"),
        ("--halide-threshold=-1", "--halide-threshold: expected a number, 0 or more"),
        ("--halide-budget=nan", "--halide-budget"),
        ("--halide-candidates=1.5", "a whole number"),
        ("--halide-args=gain", "Expected name=value"),
        ("--halide-target=host-warp9", "is not a Halide target"),
        ("--halide-target=arm-64-osx", "can't run on this machine"),
        ("--halide-store=pytest.ini", "is a file, not a folder"),
        ("--benchmark-skip", "can't gate without it"),
        ("--override-ini=halide_estimates=blur", "Write it like"),
    ],
)
def test_a_wrong_option_is_a_usage_error(project, option, phrase):
    project.tune(option).expect(4, phrase)


def test_options_that_promise_a_gate_need_one(project):
    project.pytest("--halide-strict").expect(4, "does nothing without --halide-tune")


def test_a_broken_files_baseline_is_not_obsolete(project):
    project.blur()
    project.tune().expect(0)
    project.blur(prelude="import no_such_module")
    assert "obsolete" not in project.tune().expect(1).text


def test_a_misspelt_generator_is_a_warning_and_one_that_is_left_out_is_not(project):
    project.blur()
    project.write("sub/other.py", project.blur("sub/other.py").read_text().replace('"blur"', '"soften"'))
    project.write("edges_generator.cpp", "HALIDE_REGISTER_GENERATOR(Edges, edges)")
    sound = "[pytest]\nhalide_sizes =\n  soften = {}\n  edges = {}\nhalide_estimates =\n  blur.out = (64, 128)"
    project.write("pytest.ini", sound)
    assert "no such generator" not in project.tune("blur_generator.py").expect(0).text
    project.write("pytest.ini", sound.replace("blur.", "Blur.").replace("edges", "Edges"))
    said = "halide_estimates names Blur, and there is no such generator. Is that meant to be blur?"
    project.tune("blur_generator.py").expect(0, f"HalideTuneWarning: {said}", "meant to be edges?")
    for options in ([], ["-n2"]):
        project.tune("blur_generator.py", "--halide-strict", *options).expect(1, "1 passed", f"{said} --halide-strict")


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_toml_numbers_and_lists(project, table):
    if table == "tool.pytest" and pytest.version_tuple < (9,):
        pytest.skip("pytest reads this table from version 9")
    (project.folder / "pytest.ini").unlink()
    settings = ['halide_autoschedulers = ["Li2018"]', "halide_threshold = 2.5", 'halide_sizes = ["blr = {}"]']
    project.write("pyproject.toml", "\n".join([f"[{table}]", *settings]))
    project.blur()
    project.pytest("--halide-tune", "--halide-edits=0").expect(
        0, "Li2018", "halide_sizes names blr", "meant to be blur?"
    )
