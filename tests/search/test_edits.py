import random
from dataclasses import replace

from pytest_halide_tune.pipeline.anatomy import Anatomy, Func, Loop
from pytest_halide_tune.pipeline.directives import Directive
from pytest_halide_tune.search import edits, outline
from pytest_halide_tune.search.outline import Layout, Place


def func(name, *callers, args="xy", updates=()):
    return Func(name, tuple(map(Loop, args)), updates, 32, not callers, callers, 3, False)


def anatomy_of(*funcs):
    return Anatomy(funcs, "")


def test_a_func_goes_no_deeper_than_its_callers_and_one_with_two_hosts_goes_to_the_root():
    anatomy = anatomy_of(func("shared", "deep", "b"), func("deep", "mid"), func("mid", "a"), func("a"), func("b"))
    places = (Place.TILE, Place.TILE, Place.TASK, Place.ROOT, Place.ROOT)
    schedule = outline.render(tuple(map(Layout, places)), anatomy, gpu=False)
    where = {one.func: one.args for one in schedule if one.method.startswith("compute")}
    assert where == {"shared": (), "deep": ("a", "t_strip"), "mid": ("a", "t_strip"), "a": (), "b": ()}


def test_an_edited_tile_keeps_anderson2021s_thread_count_in_step():
    calls = (
        Directive("out", 0, "split", ("x", "x", "xi", "32", "ShiftInwards")),
        Directive("out", 0, "split", ("xi", "xi", "xii", "2", "ShiftInwards")),
        Directive("out", 0, "split", ("xi", "xi_serial_outer", "xi", "16", "GuardWithIf")),
    )
    editor, rng = edits.Editor(anatomy_of(func("out")), True, 128), random.Random(0)
    shapes = {
        tuple(int(one.args[3]) for one in editor.edit_schedule(calls, rng) if one.method == "split") for _ in range(100)
    }
    assert len(shapes) > 5
    assert all(threads == -(-tile // each) for tile, each, threads in shapes)


def test_improvements_are_combined():
    parent = (Layout(Place.ROOT),)
    children = [(replace(parent[0], lanes=8),), (replace(parent[0], lanes=4, height=2),)]
    assert edits.combined(parent, children) == (replace(parent[0], lanes=8, height=2),)
