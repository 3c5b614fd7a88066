"""`halide-tune`."""

import shutil

GRID = "import pytest\n@pytest.mark.halide('blur.py', params={{'gain': {}}})\ndef test_blur(halide_tune): halide_tune()"


def test_show_history_and_compare(project):
    def keep(name):
        shutil.copy(project.folder.parent / "rows.json", project.folder / name)

    project.blur()
    project.tune().expect(0)
    keep("fast.json")
    project.blur(work=10)
    project.tune("--halide-update").expect(0)
    keep("slow.json")

    project.cli("show").expect(0, "blur_generator.py::blur", "present", "image float32[64, 129]")
    project.cli("show", "sharpen").expect(2, "matches 'sharpen'")
    project.cli("show", "--store=nowhere").expect(2, "There is no store at nowhere")
    assert project.cli("history", "blur").expect(0, "not raced").text.count("::blur") == 2

    project.cli("compare", "fast.json", "slow.json").expect(1, "regressed")
    project.cli("compare", "fast.json", "slow.json", "--threshold=1e9").expect(0, "unchanged")
    project.cli("compare", "slow.json", "fast.json").expect(0, "improved")
    project.cli("compare", "slow.json", "pytest.ini").expect(2, "pytest.ini is not a usable")
    project.write("other.json", (project.folder / "slow.json").read_text().replace('"device": "', '"device": "Other '))
    project.cli("compare", "fast.json", "other.json").expect(2, "incomparable", "no row that can be compared")

    project.cli("prune", "--history").expect(0, "Forgot the history of 1 baseline")
    assert "best ever" not in project.tune().expect(0).text


def test_prune_removes_only_what_is_obsolete(project):
    project.blur("blur.py")
    project.blur("gone_generator.py")
    project.write("test_blur.py", GRID.format([1, 2]))
    project.tune().expect(0)
    project.tune("test_blur.py", "--halide-args=gain=7").expect(0)
    assert "obsolete" not in project.tune("test_blur.py::test_blur[gain=1]").expect(0).text
    project.cli("prune").expect(0, "Removed 0")

    (project.folder / "gone_generator.py").unlink()
    project.write("test_blur.py", "this is not Python")
    project.cli("prune").expect(2, "Nothing was removed")
    project.write("test_blur.py", GRID.format([1]))
    project.tune().expect(1, "2 obsolete baselines", "gone_generator.py is gone", "blur[gain=2.0]")
    project.cli("prune", "--dry-run").expect(0, "Would remove 2")
    assert len(project.baselines()) == 4
    project.cli("prune").expect(0, "Removed 2")
    assert [path.parent.name.rpartition("-")[0] for path in project.baselines()] == ["blur-gain=1", "blur-gain=7"]
