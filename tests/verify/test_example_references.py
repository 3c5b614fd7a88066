"""The examples' manual schedules against their numpy references."""

import functools
import inspect
import runpy

import pytest
from direct import Direct

from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.verify.prepared_variant import Verified

PLAIN = "downsample sum_reduction gaussian_pyramid local_laplacian bilateral_grid max_pool conv_layer"
LOSS = {"scales": 3, "start_stage": 1, "smoothing": 1.0, "loss_only": False}


@pytest.mark.parametrize(
    ("file", "name", "params"),
    [
        *((f"{name}_generator.py", name, {}) for name in PLAIN.split()),
        ("gaussian_generator.py", "gaussian_sigma_2", {}),
        ("multiscale_loss_generator.py", "multiscale_loss", LOSS),
        ("sharpen_generator.cpp", "sharpen_strong", {}),
        ("edges_generator.cpp", "derivatives", {}),
        ("edges_generator.cpp", "edge_strength", {}),
    ],
)
def test_it_matches_its_reference_on_both_devices(direct, opencl, repository, file, name, params):
    examples, pipelines = repository / "example_pipelines", direct.context.builder.pipelines
    preset = pipelines.describe(direct.context.tree, path := f"example_pipelines/{file}").find(name).preset
    function = runpy.run_path(examples / "references.py")[name.removesuffix("_sigma_2").removesuffix("_strong")]
    reference = functools.partial(function, **preset | params)
    estimates = {"image": (304, 528)} if "image" in inspect.signature(reference).parameters else {}
    for backend, placement in (("cpu", "cpu"), (opencl, "device")):
        on_it = Direct(direct.on(backend).context, direct.folder, repository)
        result = on_it.file(path, name, params, reference=reference, estimates=estimates).attempt(MANUAL)
        assert isinstance(result, Verified), result
        assert result.verification.placement.value == placement
