"""The examples' manual schedules against their numpy references."""

import shutil

import pytest

CHECK = """
    import functools, inspect, pytest, references

    CASES = [(f"{name}_generator.py::{name}", {}) for name in (
        "downsample", "sum_reduction", "gaussian_pyramid", "local_laplacian", "bilateral_grid", "max_pool", "conv_layer"
    )] + [
        ("gaussian_generator.py::gaussian_sigma_2", {}),
        ("multiscale_loss_generator.py", {"scales": 3, "start_stage": 1, "smoothing": 1.0, "loss_only": False}),
        ("sharpen_generator.cpp::sharpen_strong", {}),
        ("edges_generator.cpp::derivatives", {}),
        ("edges_generator.cpp::edge_strength", {}),
    ]

    @pytest.mark.parametrize("_", [pytest.param(g, marks=pytest.mark.halide(g, params=p)) for g, p in CASES])
    def test_reference(halide_tune, halide_variant, _):
        name = halide_variant.generator.removesuffix("_sigma_2").removesuffix("_strong")
        reference = functools.partial(getattr(references, name), **halide_variant.params)
        takes_an_image = "image" in inspect.signature(reference).parameters
        halide_tune(reference=reference, estimates={"image": (304, 528)} if takes_an_image else {})
"""


@pytest.mark.usefixtures("cpp_programs")
def test_every_example_matches_its_reference(project, device, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    project.write("test_references.py", CHECK)
    run = project.tune("test_references.py", device).expect(0, "12 passed")
    assert {row["ran_on"] for row in run.rows} == {"device" if "opencl" in device else "cpu"}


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
