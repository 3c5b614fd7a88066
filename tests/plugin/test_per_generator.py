import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind
from pytest_halide_tune.plugin.options import per_generator
from pytest_halide_tune.plugin.options.per_generator import Line

PARAMETERS = {"sigma": Parameter(ParameterKind.FLOAT, 1.0), "shift": Parameter(ParameterKind.INT, 0)}
BLUR = Generator("blur", PARAMETERS, arguments=("image", "out"))
WIDE = Generator("wide", PARAMETERS, base="blur", preset={"sigma": 2.0})


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("blur.image = (2, (1, 3))", Line("blur", {}, "image", (2, (1, 3)))),
        ("blur.out.0=4", Line("blur", {}, "out.0", 4)),
        ("out.0=4", Line("", {}, "out.0", 4)),
        ("3d.blur-v1.2.out.0=4", Line("3d.blur-v1.2", {}, "out.0", 4)),
        ("flag = true", Line("", {}, "flag", True)),
        ("blur[sigma=2.5-shift=-1].image=3", Line("blur", {"sigma": "2.5", "shift": "-1"}, "image", 3)),
        ("blur[sigma=2; shift=1].image=3", Line("blur", {"sigma": "2", "shift": "1"}, "image", 3)),
    ],
)
def test_a_line_names_a_generator_a_variant_or_only_an_argument(text, line):
    assert per_generator.estimates([text], needs_a_generator=False) == [line]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (per_generator.estimates, "image = 3", "needs a generator and an argument"),
        (per_generator.estimates, "blur.image = 3 x 4", "Write it like"),
        (per_generator.sizes, "blur = 3", "needs a dict"),
        (per_generator.features, "blur = cuda", "--halide-device=cuda"),
        (per_generator.externs, "blur = 'open", "Write it like"),
        (per_generator.params, "blur =", "Write it like"),
    ],
)
def test_a_bad_line_says_how_to_write_it(read, text, message):
    with pytest.raises(TuneError, match=message):
        read([text])


def test_the_most_particular_line_comes_last():
    lines = per_generator.estimates(["blur[sigma=2].a=3", "wide.a=2", "blur.a=1", "other.a=9", "blur[sigma=1].a=4"])

    def chosen(generator, **params):
        return [line.value for line in per_generator.select(lines, generator, params)]

    assert (chosen(BLUR), chosen(BLUR, sigma=2.0), chosen(WIDE)) == ([1, 4], [1, 3], [1, 2, 3])
