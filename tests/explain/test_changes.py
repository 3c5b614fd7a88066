"""What differs between two outlines. test_measuring.py has them from real pipelines."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.explain.changes import Kind, compare, excerpts
from pytest_halide_tune.explain.outline import FuncOutline, Outline, translated


def func(name, value, *schedule, variables=("x",), loops=(), consumers=(), **flags):
    definition = (f"{name}({', '.join(variables)}) = {value}",)
    return FuncOutline(name, name, variables, loops, definition, schedule, consumers, **flags)


def outline(*funcs, **rest):
    return Outline(funcs, **{"arguments": ("image", "gain"), **rest})


BLUR = outline(
    func("soft", "(image(x) + image(x + 1))*gain", "compute_at(out, xo)", consumers=("root", "out")),
    func("root", "sqrt_f32(soft(x))", "compute_inline()", consumers=("out",)),
    func("out", "root(x) - soft(x)", "split(x, xo, xi, 8)", "vectorize(xi)", loops=("xo", "xi"), is_output=True),
)


def rewritten(before, words=None, old="", new=""):
    def each(lines):
        return tuple(translated(line, words or {}).replace(old, new) for line in lines)

    funcs = [
        FuncOutline(
            *each([func.name, func.title]),
            *map(each, (func.variables, func.loops, func.definition, func.schedule, func.consumers)),
        )
        for func in before.funcs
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
    (change,) = compare(BLUR, rewritten(BLUR, words, "sqrt_f32(", "pow_f32(2.5f, ")).changes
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
    assert ([change.name for change in found.changes], found.renames) == (["level$10"], ())


def test_funcs_come_and_go():
    today = outline(BLUR.funcs[0], func("table", "float32(x) < 3"), *rewritten(BLUR, {"root": "table"}).funcs[2:])
    assert {(change.title, change.kind) for change in compare(BLUR, today).changes} >= {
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


def chain(**values):
    """Each Func reads the one before it, as `_`."""
    names = ["source", *values]
    funcs = [
        func("source", "image(x)"),
        *(func(b, values[b].replace("_", a)) for a, b in zip(names, values, strict=False)),
    ]
    linked = [replace(func, consumers=(after,)) for func, after in zip(funcs, names[1:], strict=False)]
    return outline(*linked, replace(funcs[-1], is_output=True))


def test_a_func_that_is_renamed_and_rewritten_is_known_by_its_neighbours():
    found = compare(chain(mag="sqrt(_(x))", out="_(x) + 1"), chain(magn="pow(abs(_(x)) + 1.5, 0.37)*9", out="_(x) + 1"))
    assert [(change.title, change.kind, change.was) for change in found.changes] == [
        ("magn", Kind.DEFINITION, "magn(x) = sqrt(source(x))")
    ]
    assert found.renames == (("mag", "magn"),)


def test_an_edit_among_namesakes_is_not_taken_for_a_new_func_that_is_more_like_it():
    earlier = chain(**{"blur": "_(x)*2", "blur$1": "_(x)*3", "blur$2": "_(x)*4"})
    today = chain(**{"blur": "_(x)*1", "blur$1": "_(x)*2", "blur$2": "pow(abs(_(x)) + 1.5, 0.37)", "blur$3": "_(x)*4"})
    found = compare(earlier, today)
    assert found.funcs == {"source": "source", "blur": "blur$1", "blur$1": "blur$2", "blur$2": "blur$3"}
    assert found.words == {}


def test_a_func_that_is_gone_is_not_confused_with_one_that_took_its_name():
    found = compare(chain(f1="_(x)*2", f2="sqrt(_(x))", out="_(x) + 1"), chain(f2="_(x)*2", out="_(x) + 1"))
    assert [(change.title, change.kind, change.was) for change in found.changes] == [
        ("out", Kind.DEFINITION, "out(x) = earlier_f2(x) + 1"),
        ("earlier_f2", Kind.REMOVED, ""),
    ]
