"""The examples, as pytest collects and runs them."""

import shutil


def test_the_examples_collect_in_this_repository(project, repository):
    arguments = ["--halide-tune", f"--halide-store={project.store}", "--collect-only", "-q", "-p", "no:cacheprovider"]
    examples = repository / "example_pipelines"
    ids = project.pytest(*arguments, examples / "test_gaussian.py", examples / "gaussian_generator.py").expect(0).ids
    assert len(ids) == 6
    assert [name[-6:] for name in project.pytest(*arguments, examples / "large.py").expect(0).ids] == ["_large"] * 8


def test_the_written_examples_run(project, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    chosen = ["test_gaussian.py::test_photo[sigma=1]", "test_multiscale_loss.py", "-k", "photo or false"]
    project.tune(*chosen, "--halide-autoschedulers=Li2018").expect(0, "2 passed")
