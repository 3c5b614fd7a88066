"""The reader, on one pipeline that is written in both languages with much of what a schedule can say."""

import textwrap
from dataclasses import replace

import pytest

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.model import Access, Constraint, Coordinate, Loop
from pytest_halide_tune.ir.schedule import Level, Split
from pytest_halide_tune.ir.signature import Span
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import Verified

PYTHON = """
    import halide as hl

    @hl.generator(name="both")
    class Both:
        scheduled = hl.GeneratorParam(True)
        src = hl.InputBuffer(hl.Int(32), 2)
        taps = hl.InputScalar(hl.Int(32))
        out = hl.OutputBuffer(hl.Int(32), 2)

        def generate(self):
            x, y, xi, yo, yi = hl.vars("x y xi yo yi")
            edge, wide, total = hl.Func("edge"), hl.Func("wide"), hl.Func("total")
            r = hl.RDom([(0, 3), (0, self.taps)], "r")
            edge[x, y] = self.src[hl.clamp(x, 0, self.src.width() - 1), y / 2]
            wide[x, y] = edge[x, y] * 3
            total[x, y] = 0
            total[x, y] += wide[2 * x + r.x, y + r.y - 1]
            self.out[x, y] = total[x, y] + total[x + 1, y]
            self.src.dim(1).set_stride(128)
            self.src.set_estimates([(0, 100), (-1, 40)])
            self.taps.set_estimate(4)
            self.out.set_estimates([(0, 64), (0, 32)])
            if self.scheduled:
                self.out.split(y, yo, yi, 8, hl.TailStrategy.GuardWithIf).parallel(yo).vectorize(x, 8)
                self.out.specialize(self.taps == 1).unroll(yi)
                total.compute_at(self.out, yi).store_at(self.out, yo).store_in(hl.MemoryType.Stack)
                total.update().reorder(x, r.x).unroll(r.x)
                wide.in_(total).compute_root().reorder_storage(y, x)
"""
CPP = """
    #include "Halide.h"
    using namespace Halide;

    struct Both : Generator<Both> {
        GeneratorParam<bool> scheduled{"scheduled", true};
        Input<Buffer<int, 2>> src{"src"};
        Input<int> taps{"taps"};
        Output<Buffer<int, 2>> out{"out"};

        void generate() {
            Var x("x"), y("y"), yo("yo"), yi("yi");
            Func edge("edge"), wide("wide"), total("total");
            RDom r(0, 3, 0, taps, "r");
            edge(x, y) = src(clamp(x, 0, src.width() - 1), y / 2);
            wide(x, y) = edge(x, y) * 3;
            total(x, y) = 0;
            total(x, y) += wide(2 * x + r.x, y + r.y - 1);
            out(x, y) = total(x, y) + total(x + 1, y);
            src.dim(1).set_stride(128);
            src.set_estimates({{0, 100}, {-1, 40}});
            taps.set_estimate(4);
            out.set_estimates({{0, 64}, {0, 32}});
            if (scheduled) {
                out.split(y, yo, yi, 8, TailStrategy::GuardWithIf).parallel(yo).vectorize(x, 8);
                out.specialize(taps == 1).unroll(yi);
                total.compute_at(out, yi).store_at(out, yo).store_in(MemoryType::Stack);
                total.update().reorder(x, r.x).unroll(r.x);
                wide.in(total).compute_root().reorder_storage(y, x);
            }
        }
    };
    HALIDE_REGISTER_GENERATOR(Both, both)
"""


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    (folder / "both.py").write_text(textwrap.dedent(PYTHON))
    (folder / "both.cpp").write_text(CPP)
    return SourceTree(folder)


@pytest.fixture(params=["both.py", "both.cpp"])
def variant(request):
    return Variant(request.param, "both")


@pytest.fixture
def model(context, tree, variant):
    return context.builder.pipelines.model(tree, BuildRequest(variant, context.device.target))


def test_funcs_accesses_and_extents(model):
    assert [(func.name, func.is_input, func.is_output) for func in model.funcs[::4]] == [
        ("src_im", True, False),
        ("out", False, True),
    ]
    extents = {func.name: [loop.extent for loop in func.args] for func in model.funcs}
    assert extents == {"src_im": [100, 18], "edge": [131, 35], "wide": [131, 35], "total": [65, 32], "out": [64, 32]}
    (update,) = model.named("total").updates
    assert (update.pure, update.reduction) == ((0, 1), (Loop("r$x", 3, True), Loop("r$y", 4, False)))
    assert model.named("total").calls == (
        Access("wide", True, (Coordinate((("r$x", 1), ("x", 2))), Coordinate((("r$y", 1), ("y", 1)), -1))),
    )
    assert model.named("edge").calls[0].coordinates == (
        Coordinate((("x", 1),), clamped=True),
        Coordinate((("y", 1),), divisor=2),
    )
    assert (model.pointwise, model.callers(model.named("total")), model.inlined_copies) == (("edge",), ("out",), 2)
    assert {buffer.name: buffer.dimensions[1] for buffer in model.buffers}["src"] == Constraint("", "", "128", -1, 40)


def test_coordinates_with_quotients_and_remainders_and_the_cost_of_a_stage(context, tmp_path):
    source = textwrap.dedent(PYTHON).replace(
        "wide[x, y] = edge[x, y] * 3", "wide[x, y] = edge[x / 2 - 1 + 2 * (x % 2), (x * y) % 7] * 3 / self.taps"
    )
    (tmp_path / "both.py").write_text(source)
    request = BuildRequest(Variant("both.py", "both"), context.device.target)
    wide = context.builder.pipelines.model(SourceTree(tmp_path), request).named("wide")
    assert wide.calls[0].coordinates == (Coordinate((("x", 1),), -2, 2, spread=4), None)
    assert wide.stages[0].operations == 5


def test_extents_follow_the_estimates_that_are_given(context, tree, variant):
    estimates = {"out": (Span(0, 10), Span(0, 20)), "taps": 2}
    model = context.builder.pipelines.model(tree, BuildRequest(variant, context.device.target, "Li2018", {}, estimates))
    assert [loop.extent for loop in model.named("wide").args] == [23, 21]


def test_the_manual_schedule_is_data(model):
    out, total = model.named("out").stages[0].schedule, model.named("total")
    assert out.splits[0] == Split("split", "y", "y.yo", "y.yi", "8", "GuardWithIf")
    assert [loop.kind for loop in out.loops] == ["vectorized", "for", "for", "parallel"]
    (special,) = out.specializations
    assert (special.condition, special.schedule.loops[2].kind) == ("(taps == 1)", "unrolled")
    assert (total.schedule.compute, total.schedule.store, total.schedule.memory) == (
        Level("out", "yi"),
        Level("out", "yo"),
        "Stack",
    )
    assert total.updates[0].schedule.rearranged and not total.stages[0].schedule.rearranged
    (wrapper,) = model.wrappers
    assert model.named("wide").schedule.wrappers == (("total", wrapper.name),)
    assert (wrapper.schedule.compute.func, [dimension.name for dimension in wrapper.schedule.storage]) == (
        "",
        ["y", "x"],
    )
    assert model.is_scheduled


@pytest.mark.parametrize("recipe", [Recipe("Mullapudi2016"), Recipe("Adams2019", {"beam_size": "1"})], ids=str)
def test_a_removed_schedule_leaves_no_trace(context, tree, variant, recipe, tmp_path):
    plain = replace(variant, params={"scheduled": False})
    assert context.builder_of(plain, tree).is_unscheduled
    all_prepared = [
        CaseFactory.of(context, tree, chosen, tmp_path, 0).prepared(WorkloadSpec()) for chosen in (variant, plain)
    ]
    stripped, never_scheduled = (prepared.attempt(recipe) for prepared in all_prepared)
    assert isinstance(stripped, Verified)
    assert stripped.candidate.schedule == never_scheduled.candidate.schedule
    assert all_prepared[0].attempt(MANUAL).candidate.code != all_prepared[1].attempt(MANUAL).candidate.code
