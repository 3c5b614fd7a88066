"""A written test whose parameters depend on each other, so they are a list of sets and not a grid."""

from collections.abc import Callable
from functools import partial

import pytest
import references

from pytest_halide_tune import HalideVariant, TuneResult

# The loss starts at one of the scales, and only one that covers several needs its gradient here.
SETS = [
    {"scales": scales, "start_stage": start, "smoothing": 0.5 * start, "loss_only": start == scales - 1}
    for scales in (1, 2)
    for start in range(scales)
]


@pytest.mark.halide("multiscale_loss_generator.py::multiscale_loss", params=SETS)
def test_loss(halide_tune: Callable[..., TuneResult], halide_variant: HalideVariant) -> None:
    halide_tune(reference=partial(references.multiscale_loss, **halide_variant.params))
