import pytest

from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Signature

KINDS = {"s": ArgumentKind.SCALAR, "i": ArgumentKind.INPUT, "o": ArgumentKind.OUTPUT}


def signature(text):
    """Each word is a kind's letter, a name, and perhaps a type; a scalar has an estimate unless it ends in ?."""
    words = [(word[0], *word[1:].rstrip("?").partition(":")[::2], word.endswith("?")) for word in text.split()]
    return Signature(
        tuple(Argument(name, KINDS[kind], type_, value=None if bare else 1) for kind, name, type_, bare in words)
    )


@pytest.mark.parametrize(
    ("earlier", "today", "names"),
    [
        ("ia ib oc", "ib ia oc", "a=a b=b c=c"),
        ("ia ib oc", "ix iy oz", "a=x b=y c=z"),
        ("ia ib oc", "ix ia oc", "a=a b=x c=c"),
        ("ia oc", "sk ia ib oc", "a=a c=c"),
        ("sk ia oc", "ia oc", "a=a c=c"),
        ("sk? ia oc", "ia oc", None),
        ("ia ib oc", "ia oc", None),
        ("ia oc", "ia oc od", None),
        ("ia oc", "ia:uint8 ib oc", None),
    ],
)
def test_earlier_code_finds_its_arguments(earlier, today, names):
    expected = names and dict(pair.split("=") for pair in names.split())
    assert signature(earlier).counterparts(signature(today)) == expected
