import random
from dataclasses import replace

from pytest_halide_tune.pipeline.directives import Directive
from pytest_halide_tune.pipeline.model import Access, Func, Loop, Model, Stage
from pytest_halide_tune.search import edits, outline
from pytest_halide_tune.search.outline import Layout, Place


def func(name, *callees, args="xy"):
    stage = Stage((0, 1), accesses=tuple(Access(callee, True, (None, None)) for callee in callees))
    return Func(name, tuple(map(Loop, args)), (stage,), is_output=name in ("a", "b") or name.endswith("out"))


def model_of(*funcs):
    return Model(funcs)


def test_a_func_goes_no_deeper_than_its_callers_and_one_with_two_hosts_goes_to_the_root():
    model = model_of(func("shared"), func("deep", "shared"), func("mid", "deep"), func("a", "mid"), func("b", "shared"))
    places = (Place.TILE, Place.TILE, Place.TASK, Place.ROOT, Place.ROOT)
    schedule = outline.render(tuple(map(Layout, places)), model, gpu=False)
    where = {one.func: one.args for one in schedule if one.method.startswith("compute")}
    assert where == {"shared": (), "deep": ("a", "t_strip"), "mid": ("a", "t_strip"), "a": (), "b": ()}


def test_an_edited_tile_keeps_anderson2021s_thread_count_in_step():
    calls = (
        Directive("out", 0, "split", ("x", "x", "xi", "32", "ShiftInwards")),
        Directive("out", 0, "split", ("xi", "xi", "xii", "2", "ShiftInwards")),
        Directive("out", 0, "split", ("xi", "xi_serial_outer", "xi", "16", "GuardWithIf")),
    )
    editor, rng = edits.Editor(model_of(func("out")), True, 128), random.Random(0)
    shapes = {
        tuple(int(one.args[3]) for one in editor.edit_schedule(calls, rng) if one.method == "split") for _ in range(100)
    }
    assert len(shapes) > 5
    assert all(threads == -(-tile // each) for tile, each, threads in shapes)


def test_improvements_are_combined():
    parent = (Layout(Place.ROOT),)
    children = [(replace(parent[0], lanes=8),), (replace(parent[0], lanes=4, height=2),)]
    assert edits.combined(parent, children) == (replace(parent[0], lanes=8, height=2),)
