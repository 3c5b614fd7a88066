"""What differs between two outlines. tests/profiling has them from real pipelines."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.pipeline.changes import Kind, compare, excerpts
from pytest_halide_tune.pipeline.outline import Outline, Part, translated


def func(name, value, *schedule, variables=("x",), loops=(), **flags):
    definition = (f"{name}({', '.join(variables)}) = {value}",)
    return Part(name, name, variables, loops, definition, schedule, (), **flags)


def outline(*funcs, **rest):
    return Outline(funcs, **{"arguments": ("image", "gain"), **rest})


BLUR = outline(
    func("soft", "(image(x) + image(x + 1))*gain", "compute_at(out, xo)"),
    func("root", "sqrt_f32(soft(x))", "compute_inline()"),
    func("out", "root(x) - soft(x)", "split(x, xo, xi, 8)", "vectorize(xi)", loops=("xo", "xi"), is_output=True),
)


def rewritten(before, words=None, old="", new=""):
    def each(lines):
        return tuple(translated(line, words or {}).replace(old, new) for line in lines)

    funcs = [
        Part(*each([one.name, one.title]), *map(each, (one.variables, one.loops, one.definition, one.schedule)), ())
        for one in before.funcs
    ]
    return outline(*funcs[:-1], replace(funcs[-1], is_output=True), arguments=each(before.arguments))


@given(st.permutations(["soft", "root", "out", "a", "b"]), st.permutations(["x", "xo", "xi", "u"]))
def test_any_renaming_is_no_change(funcs, loops):
    renamed = dict(zip(["soft", "root", "out"], funcs, strict=False))
    words = renamed | dict(zip(["x", "xo", "xi"], loops, strict=False)) | {"image": "photo", "gain": "strength"}
    found = compare(BLUR, rewritten(BLUR, words))
    assert found.changes == ()
    assert dict(found.renames) == {was: now for was, now in renamed.items() if was != now}


@pytest.mark.parametrize("words", [{}, {"soft": "smooth"}, {"root": "magnitude", "x": "u"}])
def test_an_edit_is_found_among_renames(words):
    (change,) = compare(BLUR, rewritten(BLUR, words, "sqrt_f32(", "pow_f32(2.500000f, ")).changes
    assert (change.title, change.kind) == (words.get("root", "root"), Kind.DEFINITION)
    assert ("= sqrt(" in change.was, "= pow(2.5f, " in change.now) == (True, True)


def test_a_schedule_change_shows_only_its_calls():
    (change,) = compare(BLUR, rewritten(BLUR, {}, "xi, 8", "xi, 2")).changes
    assert (change.kind, change.was, change.now) == (Kind.SCHEDULE, "split(x, xo, xi, 8)", "split(x, xo, xi, 2)")


def test_one_level_of_a_pyramid_is_told_from_its_namesakes_when_their_numbers_shift():
    def pyramid(first, slow):
        return outline(
            *(
                func(f"level${first + n}", f"{f'level${first + n - 1}' if n else 'image'}(2*x){'*gain' * (n == slow)}")
                for n in range(5)
            )
        )

    found = compare(pyramid(7, None), pyramid(8, 2))
    assert ([one.name for one in found.changes], found.renames) == (["level$10"], ())


def test_funcs_come_and_go():
    today = outline(BLUR.funcs[0], func("table", "float32(x) < 3"), *rewritten(BLUR, {"root": "table"}).funcs[2:])
    assert {(one.title, one.kind) for one in compare(BLUR, today).changes} >= {
        ("table", Kind.ADDED),
        ("root", Kind.REMOVED),
    }


def test_halide_and_the_target_are_named():
    before = replace(BLUR, halide=("19.0.0", "a"), target="x86-64-linux-avx2")
    found = compare(before, replace(BLUR, halide=("21.0.0", "b"), target="x86-64-linux-strict_float"))
    assert found.surroundings == (
        "Halide changed from 19.0.0 to 21.0.0.",
        "The target gained strict_float.",
        "The target lost avx2.",
    )


def test_a_long_definition_is_shown_where_it_differs():
    was, now = excerpts("a(x) + " * 100 + "sqrt(b)" + " + c" * 100, "a(x) + " * 100 + "pow(b)" + " + c" * 100)
    assert ("sqrt(b)" in was, "pow(b)" in now, max(len(was), len(now)) < 160) == (True, True, True)
