"""Small pipelines through the real checks, each against a reference that is right or subtly wrong."""

import numpy as np
import pytest
from direct import fault as fault_of

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.determinism import RepeatWatch
from pytest_halide_tune.verify.other_data import _is_defined
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly

SOURCE = """
import halide as hl

@hl.generator(name="small")
class Small:
    src = hl.InputBuffer(hl.{src}, 2)
    out = hl.OutputBuffer(hl.{out}, 2)

    def generate(self):
        x, y, xi = hl.vars("x y xi")
        src, out, edged = self.src, self.out, hl.BoundaryConditions.repeat_edge(self.src)
        box = sum(hl.f32(edged[x + i, y + j]) for i in (-1, 0, 1) for j in (-1, 0, 1)) / 9
        {body}
        src.set_estimates([(0, {size}), (0, {size})])
        out.set_estimates([(0, {out_size}), (0, {out_size})])
"""
F32, U8, I32 = "Float(32)", "UInt(8)", "Int(32)"
TABLE = np.arange(256, dtype=np.float32) ** 2


def box(src):
    padded = np.pad(src.astype(np.float64), 1, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).sum(axis=(2, 3)) / 9


@pytest.fixture
def subject_of(context, tmp_path):
    def make(body, reference=None, src=F32, out=F32, size=100, out_size=None):
        text = SOURCE.format(
            src=src, out=out, body=body.replace("; ", "\n        "), size=size, out_size=out_size or size
        )
        (tmp_path / "small_generator.py").write_text(text)
        context.builder.pipelines.forget()
        cases = CaseFactory.of(context, SourceTree(tmp_path), Variant("small_generator.py", "small"), tmp_path, 0)
        return cases.prepared(WorkloadSpec(reference=reference))

    return make


@pytest.fixture
def fault(subject_of):
    def find(*arguments, **keywords):
        prepared = subject_of(*arguments, **keywords)
        if isinstance(manual := prepared.attempt(MANUAL), FailedCandidate):
            return manual.failure.message
        return str(verify_thoroughly(prepared, manual.candidate.code, manual.verification) or "")

    return find


@pytest.mark.parametrize(
    ("body", "reference", "types", "phrase"),
    [
        ("hl.abs(src[x, y])", lambda src: np.maximum(src, 0), (F32, F32), "with negative and large values in src"),
        ("hl.sqrt(src[x, y] * src[x, y])", lambda src: src, (F32, F32), "with negative and large values"),
        (
            "hl.u8(hl.clamp(hl.abs(src[x, y]) * 8, 0, 255))",
            lambda src: np.floor(src.clip(0) * 8),
            (F32, U8),
            "with negative",
        ),
        ("src[x, y] // 4", lambda src: np.trunc(src / 4), (I32, I32), "with negative"),
        ("src[x, y] / hl.abs(box)", lambda src: src / (np.abs(box(src)) + 1e-20), (F32, F32), "nan"),
        (
            "hl.u8((hl.i32(box * 9 + 0.5) % 2295) // 9)",
            lambda src: np.round(box(src) * 9) // 9,
            (U8, U8),
            "with flat regions",
        ),
        ("hl.u8(box)", lambda src: np.round(box(src)), (U8, U8), "0 are too high"),
    ],
    ids=["abs", "square", "clamped cast", "division", "no epsilon", "overflow", "truncation"],
)
def test_a_subtly_wrong_pipeline_fails(fault, body, reference, types, phrase):
    assert phrase in fault(f"out[x, y] = {body}", reference, *types)


@pytest.mark.parametrize(
    ("body", "reference", "types"),
    [
        ("out[x, y] = hl.max(hl.sqrt(src[x, y]), 0.5)", lambda src: np.maximum(np.sqrt(np.abs(src)), 0.5), (F32, F32)),
        ("out[x, y] = hl.u8(src[x, y] * 256)", lambda src: np.floor(src * 256), (F32, U8)),
        (
            "t = hl.Func(); t[x] = hl.f32(x * x); out[x, y] = t[hl.clamp(src[x, y], 0, 255)]",
            lambda src: TABLE[src],
            (I32, F32),
        ),
        ("out[x, y] = hl.require(src[x, y] >= 0, src[x, y])", lambda src: np.abs(src), (F32, F32)),
        ("out[x, y] = src[x, y] / box", lambda src: src / box(src), (F32, F32)),
        ("out[x, y] = hl.select(src[x, y] > box, 1.0, 0.0)", lambda src: src > box(src), (F32, F32)),
        ("out[x, y] = (src[x, y] - box) * 1000", lambda src: (src - box(src)) * 1000, (F32, F32)),
        ("out[x, y] = hl.u8(box + 0.5)", lambda src: np.round(box(src)), (U8, U8)),
        ("out[x, y] = hl.u8(box)", lambda src: np.floor(box(src)), (U8, U8)),
        ("out[x, y] = src[x, y]", lambda src: src if src.min() > 0 else 1 / 0, (F32, F32)),
    ],
    ids=["root", "cast", "table", "require", "0/0", "ties", "cancelling", "rounded", "truncated", "reference refuses"],
)
def test_a_pipeline_does_not_fail_where_it_is_undefined_or_only_rounds(fault, body, reference, types):
    assert fault(body, reference, *types) == ""


@pytest.mark.parametrize(("term", "rows"), [("v", 2048), ("v * v * v", 2048), ("v", 2032), ("v * v * v", 2016)])
def test_a_long_sum_gets_the_rounding_that_it_has(fault, term, rows):
    body = f"r = hl.RDom([(0, 2048), (0, {rows})]); v = src[r.x, r.y]; out[x, y] += {term}"
    found = fault(body, lambda src: [[eval(term, {"v": src.astype(np.float64)}).sum()]], size=2048, out_size=1)
    assert "1 of 1 values of out are wrong" in found if rows < 2048 else found == ""


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (
            "out[x, y] = src[hl.unsafe_promise_clamped(x + 1, 0, 99), y]",
            "reads past the end of src",
        ),
        ("out[x, y] = src[hl.unsafe_promise_clamped(x - 1, 0, 99), y]", "reads before the start of src"),
        (
            "out[x, y] = 1.0; r = hl.RDom([(0, 3)]); out[hl.unsafe_promise_clamped(r.x - 2, 0, 99), 0] = 2.0",
            "writes 2 values before the start of out",
        ),
        (
            "out[x, y] = 1.0; out.output_buffer().dim(1).set_stride(128); "
            "r = hl.RDom([(0, 3)]); out[hl.unsafe_promise_clamped(r.x + 99, 0, 99), 0] = 2.0",
            "writes 2 values in the padding between the rows of out",
        ),
    ],
)
def test_memory_beside_a_buffer_is_guarded(fault, body, phrase):
    assert phrase in fault(body)


def test_a_buffer_keeps_the_alignment_that_it_asks_for(fault):
    assert fault("out[x, y] = src[x, y]; src.set_host_alignment(256); out.vectorize(x, 8)", size=101) == ""


def test_tasks_that_depend_on_their_order_fail_even_on_one_core(fault):
    body = "r = hl.RDom([(0, 2)]); out[x, y] = src[x, y]; out[x, 0] = hl.f32(r.x); "
    body += "out.update().reorder(x, r.x).allow_race_conditions().parallel(r.x)"
    assert "data race" in fault(body)


def test_outputs_are_watched_during_a_race(subject_of):
    prepared = subject_of("out[x, y] = src[x, y] + 1")
    manual = prepared.attempt(MANUAL)
    # It is not told that this one reads its output, so to it the outputs change by themselves.
    drifting = subject_of("out[x, y] = hl.undef(hl.Float(32)); out[x, y] += src[x, y]").attempt(MANUAL)

    def race(code):
        watch = RepeatWatch(prepared.raced.workload, {"it": manual.verification})
        return prepared.context.measurer.race([Group({"it": code}, 0.01)], prepared.raced.workload, False, watch=watch)

    assert not isinstance(race(manual.candidate.code), Failure)
    failure = race(drifting.candidate.code)
    assert failure.stage == "it" and "change from call to call, as they did in the race" in failure.message


def test_a_tie_between_values_that_are_only_compared_must_fall_the_same_way(fault):
    def which(src):
        return np.pad(src, ((0, 0), (0, 1)), mode="edge")[:, 1:] > src

    body = "out[x, y] = hl.i32((x < src.width() - 1) & (edged[x + 1, y] {} edged[x, y]))"
    assert fault(body.format(">"), which, F32, I32) == ""
    assert "wrong" in fault(body.format(">="), which, F32, I32)


def test_a_value_on_the_verge_of_overflow_is_not_compared():
    assert _is_defined(np.float32([1e30, 3e38, np.inf, np.nan])).tolist() == [True, False, False, False]


@pytest.mark.parametrize(("comparison", "wrong"), [("box", False), ("box + 0.15", True), ("box - 0.2", True)])
def test_a_threshold_may_flip_only_where_rounding_decides_it(fault, comparison, wrong):
    body = f"out[x, y] = hl.select(hl.f32(src[x, y]) / 255 < ({comparison}) / 255, hl.u8(0), hl.u8(255))"

    def exact(src):
        return np.where(9 * src.astype(int) < np.round(9 * box(src)), 0, 255)

    found = fault(body, exact, U8, U8, size=300)
    assert bool(found) == wrong, found


def test_exact_arithmetic_gets_no_allowance_at_a_threshold(fault):
    body = "out[x, y] = hl.select(hl.f32(src[x, y]) * 0.5 + 3 <= 50, hl.u8(0), hl.u8(255))"
    assert "wrong" in fault(body, lambda src: np.where(src < 94, 0, 255), U8, U8)


# Steps meet unless `group` is small, so vectors are right only then.
FOLD = """
    import halide as hl

    @hl.generator(name="fold")
    class Fold:
        src = hl.InputBuffer(hl.UInt(32), 1)
        group = hl.InputScalar(hl.Int(32))
        out = hl.OutputBuffer(hl.UInt(32), 1)

        def generate(self):
            x, r, total = hl.Var("x"), hl.RDom([(0, 256)]), hl.Func("total")
            at = hl.clamp(hl.select(self.group < 6, r.x, r.x / 4), 0, 255)
            total[x] = hl.u32(0)
            total[at] = total[at] * 3 + self.src[r.x]
            self.out[x] = total[x]
            self.group.set_estimate(1)
            for buffer in (self.src, self.out):
                buffer.set_estimates([(0, 256)])
            if not self.using_autoscheduler():
                update = total.compute_root().update()
                update.specialize(self.group < 6).allow_race_conditions().vectorize(r.x, 4)
                {otherwise}
"""


@pytest.mark.parametrize(
    ("otherwise", "found"),
    [
        ("update.allow_race_conditions().vectorize(r.x, 4)", "with group=7"),
        ("update.unroll(r.x, 4)", ""),
        ("update.specialize_fail('too large')", ""),
    ],
)
def test_a_scalar_takes_the_other_branch_of_a_specialization(direct, otherwise, found):
    text = fault_of(direct.source(FOLD.format(otherwise=otherwise)))
    assert found in text and bool(text) == bool(found), text
