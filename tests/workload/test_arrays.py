import numpy as np
import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature
from pytest_halide_tune.verify import rounding
from pytest_halide_tune.workload import arrays, dtypes, sizing

IMAGE, GAIN = Argument("image", ArgumentKind.INPUT, "uint8", 1), Argument("gain", ArgumentKind.SCALAR, "int32")
SIGNATURE = Signature((IMAGE, GAIN, Argument("out", ArgumentKind.OUTPUT, "float32", 1)))
INPUTS = {"image": np.arange(3, dtype=np.uint8), "gain": 2}


@pytest.mark.parametrize(
    "reference",
    [
        lambda gain, image: image * gain,
        lambda image, /, unused=0: {"out": image * 2},
        lambda **inputs: inputs["image"] * inputs["gain"],
        lambda image: np.multiply(image, 2, out=image),
    ],
)
def test_a_reference_gets_copies_of_the_inputs_that_it_names(reference):
    (out,) = arrays.call_reference(reference, INPUTS, SIGNATURE).values()
    assert (out.tolist(), out.dtype, INPUTS["image"].tolist()) == ([0, 2, 4], np.float32, [0, 1, 2])


@pytest.mark.parametrize(
    ("reference", "phrase"),
    [
        (lambda photo: photo, "takes photo, but the inputs are image, gain"),
        (lambda image: None, "not an array of numbers"),
        (lambda image: [image], "has 1 dimensions"),
        (lambda image: {"blurred": image}, "returned blurred, but the outputs are out"),
    ],
)
def test_a_mistaken_reference_is_explained(reference, phrase):
    with pytest.raises(TuneError, match=phrase):
        arrays.call_reference(reference, INPUTS, SIGNATURE)


def test_a_reference_may_take_some_inputs_by_position_and_the_rest_by_any_name():
    def reference(image, /, **others):
        assert list(others) == ["gain"]
        return image

    assert arrays.call_reference(reference, INPUTS, SIGNATURE)["out"].tolist() == INPUTS["image"].tolist()


@pytest.mark.parametrize("axis", [2**31, 10**400, (2**31 - 2, 2), (-(10**400), 1)])
def test_an_axis_must_fit_halides_coordinates(axis):
    with pytest.raises(TuneError, match="32-bit"):
        sizing.region(IMAGE, (axis,))


@pytest.mark.parametrize("halide_type", ["float16", "bfloat16", "float32", "float64"])
def test_seeded_floats_stay_below_one(halide_type):
    values = dtypes.seeded(halide_type, (1 << 16,), np.random.default_rng(0))
    assert values.min() >= 0 and 0.99 < values.max() < 1


def test_slack_follows_rounding_but_not_a_tipped_index():
    usual = np.array([0, 500, 1000])
    runs = [[usual, np.array([0, 500 + off, 1000])] for off in (0, 1, 400)]
    assert [rounding.noise_between(pair, "int32", 1, True).slack for pair in runs] == [1, 4, 15]
