"""Every name that the release offers a test. It must pass as it is: never edit it to suit a later release."""

from pathlib import Path

import numpy as np
import pytest
from smooth_generator import Smooth

from pytest_halide_tune import HalideDevice, HalideTuneWarning, HalideVariant, TuneResult

pytestmark = pytest.mark.halide(threshold=1e6, min_speedup=1e-6, rtol=1e-4, atol=1e-3)


def boxes(image):
    return image[:-1, :-1] + image[1:, :-1] + image[:-1, 1:] + image[1:, 1:]


@pytest.mark.halide(
    "smooth_generator.py::smooth",
    params={"gain": [0.5], "shift": [2], "flip": [True], "mode": ["odd"]},
    estimates={"offset": 4},
    sizes=[{"image": (65, 129)}],
    autoscheduler_params={"Li2018": {"parallelism": 3}},
)
def test_a_grid(halide_tune, halide_variant, halide_device):
    result = halide_tune(reference=lambda image, offset: -0.5 * boxes(image) + offset + 2)

    assert isinstance(result, TuneResult) and issubclass(HalideTuneWarning, Warning)
    assert result.verdicts.keys() == {"manual", "tuned"}
    assert result.autoscheduler == "Li2018"
    assert min(result.speedup(), result.speedup(over="manual"), result.seconds(), result.seconds(of="manual")) > 0
    assert result.seconds(of="Li2018") == result.seconds(of="tuned")
    with pytest.raises(LookupError):
        result.seconds(of="Adams2019")
    assert isinstance(halide_variant, HalideVariant) and isinstance(halide_device, HalideDevice)
    assert (halide_variant.path, halide_variant.generator) == (
        Path(__file__).with_name("smooth_generator.py"),
        "smooth",
    )
    assert halide_variant.params == {"gain": 0.5, "shift": 2, "flip": True, "mode": "odd"}
    assert halide_variant.params["taps"] == "1,1"
    assert halide_device.backend == "cpu" and halide_device.name and "linux" in halide_device.target


@pytest.mark.halide(generator=Smooth, params=[{"taps": "2,2"}])
def test_a_class(halide_tune):
    halide_tune(
        inputs={"image": np.arange(65 * 129, dtype=np.float32).reshape(65, 129), "offset": 1},
        reference=lambda image: {"out": 2 * boxes(image) + 1},
        estimates={"out": (64, (0, 128))},
        sizes=[],
        rtol=1e-5,
        atol=0,
    )


@pytest.mark.halide("smooth_generator.py")
def test_a_file(halide_tune):
    halide_tune()
