"""A written test: a grid of parameters, an input of one's own, and a numpy reference."""

from collections.abc import Callable

import numpy as np
import pytest
import references

from pytest_halide_tune import HalideVariant, TuneResult


@pytest.mark.halide("gaussian_generator.py::gaussian", params={"sigma": [1, 2]})
def test_photo(halide_tune: Callable[..., TuneResult], halide_variant: HalideVariant) -> None:
    rows, columns = np.indices((1080, 1920))
    chequerboard = ((rows // 24 + columns // 24) % 2).astype(np.float32)
    sigma = halide_variant.params["sigma"]
    halide_tune(inputs={"image": chequerboard}, reference=lambda image: references.gaussian(image, sigma=sigma))
