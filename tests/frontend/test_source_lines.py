import pytest

from pytest_halide_tune.frontend.source_lines import line_of

PYTHON = """class First:
    soft[x] = 1
class Second:
    # soft[x] = an old idea
    soft, edge = hl.Func("soft"), hl.Func("edge")
    wide = hl.Func("blurred")
    soft[x, y] = image[x, y]
    wide[x, y] = soft[x, y] == 1
    self.out[x, y] = wide[x, y]
    soft.compute_root()
    levels = [hl.Func("level") for _ in range(3)]
"""
CPP = """class First : public Generator<First> {
    soft(x) = 1;
};
class Second : public Generator<Second> {
    Func soft{"soft"}, wide{"blurred"};
    soft(x, y) = image(x, y);
    wide(x, y) += soft(x, y);
};
HALIDE_REGISTER_GENERATOR(First, first)
HALIDE_REGISTER_GENERATOR(Second, second)
"""


@pytest.mark.parametrize(
    ("func", "line"), [("soft", 7), ("soft.update(0)", 7), ("blurred", 8), ("out", 9), ("level$2", 11), ("f12", None)]
)
def test_python(func, line):
    assert line_of(func, PYTHON, 3) == line


def test_a_schedule():
    assert line_of("soft", PYTHON, 3, in_its_schedule=True) == 10


def test_cpp_goes_by_the_class_that_is_registered():
    assert [line_of("soft", CPP, 9), line_of("soft", CPP, 10), line_of("blurred", CPP, 10)] == [2, 6, 7]
