"""Workloads that nobody typed."""

import pytest
from direct import fault

from pytest_halide_tune.common.failure import TuneError

GENERATOR = """
import halide as hl

@hl.generator(name="subject")
class Subject:
    a = hl.InputBuffer(hl.Float(32), 2)
    {scalar}
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(g):
        x, y = hl.vars("x y")
        {body}
"""
SIZED = "g.a.set_estimates([(0, 66), (0, 34)]); g.out.set_estimates([(0, 64), (0, 32)])"
STENCIL = "g.out[x, y] = g.a[x, y] + g.a[x + 2, y + 2]"
COPY = "g.out[x, y] = g.a[x, y]"


def prepare(direct, *body, scalar="", **given):
    return direct.source(GENERATOR.format(body="\n        ".join(body), scalar=scalar), **given)


@pytest.mark.parametrize(
    ("body", "workload"),
    [
        (
            [
                STENCIL,
                "g.a.dim(0).set_bounds(0, 66).dim(1).set_bounds(0, 34)",
                "g.out.output_buffer().dim(0).set_bounds(0, 64).dim(1).set_bounds(0, 32)",
            ],
            "a float32[34, 66], flag=True, out float32[32, 64]",
        ),
        (
            [STENCIL, SIZED, "g.out.set_estimates([(0, g.a.width() - 2), (0, hl.Expr(64) / 2)])"],
            "a float32[34, 66], flag=True, out float32[32, 64]",
        ),
        (
            [
                "g.out[x, y] = hl.select(g.flag, g.a[x, y], g.a[x + 2, y])",
                SIZED,
                "g.a.dim(1).set_stride(g.a.dim(1).stride() / 32 * 32)",
            ],
            "a float32[34, 66] with strides (96, 1), flag=True, out float32[32, 64]",
        ),
        (
            ["assert g.using_autoscheduler()", STENCIL, SIZED, "g.a.dim(1).set_stride(2)"],
            "a float32[34, 66] with strides (2, 1), flag=True, out float32[32, 64]",
        ),
        ([STENCIL], "a float32[1026, 1026], flag=True, out float32[1024, 1024]"),
    ],
    ids=["fixed bounds", "expressions", "a flag and aligned rows", "overlapping rows", "no estimates"],
)
def test_every_autoscheduler_takes_it(direct, body, workload):
    prepared = prepare(direct, *body, "g.flag.set_estimate(True)", scalar="flag = hl.InputScalar(hl.Bool())")
    assert str(prepared.raced.workload) == workload
    assert [fault(prepared, name) for name in ("Mullapudi2016", "Li2018", "Adams2019")] == [""] * 3


def test_the_bounds_of_an_inner_func_decide_the_size(direct):
    inner = 'inner = hl.Func("inner"); inner[x, y] = g.a[x, y]; inner.compute_root().bound(x, 0, 16).bound(y, 0, 9)'
    prepared = prepare(direct, inner, "g.out[x, y] = inner[x, y]")
    assert (str(prepared.raced.workload), fault(prepared)) == ("a float32[9, 16], out float32[9, 16]", "")


def test_a_scalar_is_tried_until_the_pipeline_runs(direct):
    def above(least, **given):
        body = (COPY, f"g.add_requirement(g.n > {least})", SIZED)
        return prepare(direct, *body, scalar="n = hl.InputScalar(hl.Int(32))", **given)

    assert 'run on n=8. To choose, pass --halide-estimates="subject.n=8"' in " ".join(above(4).raced.notes)
    with pytest.raises(TuneError, match="There is no estimate for n, and nothing that was tried will do"):
        above(40)
    assert fault(above(40, estimates={"n": 41})) == ""


def test_a_pipeline_that_cannot_be_run_is_told_of_its_null_pointers(direct):
    needs_it = "g.add_requirement(hl.reinterpret(hl.UInt(64), g.table) != 0)"
    with pytest.raises(TuneError, match="These pointers are null in every call: table"):
        prepare(direct, COPY, needs_it, SIZED, scalar="table = hl.InputScalar(hl.Handle())")
