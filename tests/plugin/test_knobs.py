import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind
from pytest_halide_tune.plugin.options import knobs

BLUR = Generator(
    "wide", {"tile": Parameter(ParameterKind.INT, 8), "fuse": Parameter(ParameterKind.BOOL, False)}, base="blur"
)


@pytest.mark.parametrize(
    "lines",
    [
        ["tile=16,32;fuse=true"],
        ["tile = 16, 32, 16,", "fuse = True"],
        ["tile = [16, 32]", "blur.fuse = on", "other.tile = 1", "vec = 4"],
        ["tile=1", "wide.tile = (16, 32.0) ; fuse='1';"],
    ],
)
def test_the_ways_in_which_they_are_typed(lines):
    assert knobs.fitted(knobs.read(lines), {}, BLUR) == {"tile": (16, 32), "fuse": (True,)}


@pytest.mark.parametrize(
    ("lines", "marked", "cause"),
    [
        (["tile="], {}, "tile has no values"),
        (["tile"], {}, "Expected name=value"),
        (["tile=16,big"], {}, "takes a whole number, not 'big'"),
        ([], {"tiel": [1]}, "has no parameter 'tiel'"),
        ([], ["tile"], "expected a dict"),
        ([], {"tile": range(10**12)}, "the limit is 10,000"),
    ],
)
def test_mistakes_are_named(lines, marked, cause):
    with pytest.raises(TuneError, match=cause):
        knobs.fitted(knobs.read(lines), marked, BLUR)
