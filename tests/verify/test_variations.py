"""What one workload hides: a candidate that differs from manual only at other scalars, on other data, or at ties."""

from dataclasses import replace

import numpy as np
import pytest

from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly

SOURCE = """
import halide as hl

@hl.generator(name="g")
class G:
    a, b = hl.InputBuffer(hl.Float(32), 1), hl.InputBuffer(hl.Float(32), 1)
    k, n, flag = hl.InputScalar(hl.Float(32)), hl.InputScalar(hl.Int(32)), hl.InputScalar(hl.Bool())
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        x, r, a, b, k, n, flag = hl.Var("x"), hl.RDom([(0, 200)]), self.a, self.b, self.k, self.n, self.flag
        self.out[x] = ({tuned}) if self.using_autoscheduler() else ({manual})
        for buffer in (a, b, self.out):
            buffer.set_estimates([(0, 200)])
        k.set_estimate(0.0), n.set_estimate(0), flag.set_estimate(False)
"""
NOISE = np.random.default_rng(0).random(200, np.float32)


@pytest.fixture
def fault(context, tmp_path):
    def find(manual, tuned=None, features="", **given):
        (tmp_path / "g_generator.py").write_text(SOURCE.format(manual=manual, tuned=tuned or manual))
        context.builder.forget()
        own = context.on(replace(context.device, target=context.device.target + features))
        prepared = CaseFactory.of(own, SourceTree(tmp_path), Variant("g_generator.py", "g"), tmp_path, 0).prepared(
            WorkloadSpec(**given)
        )
        first = prepared.attempt(MANUAL)
        candidate = (
            prepared.attempt(own.builder_of(prepared.variant, prepared.tree).breadth_first()) if tuned else first
        )
        return str(
            verify_thoroughly(prepared, candidate.candidate.code, candidate.verification, first.candidate.code) or ""
        )

    return find


@pytest.mark.parametrize(
    ("manual", "tuned", "given", "phrase"),
    [
        ("a[x] + k", "a[x] - k", {}, "with k="),
        ("a[x] + k", "a[x] - k", {"inputs": {"k": 0.0, "a": NOISE}}, "with k="),
        ("a[x] + hl.select(flag, 1, 0)", "a[x]", {}, "flag=True"),
        ("a[x + n] + k", "a[x + n] - k", {}, "with k="),
        ("a[x] * b[x]", "a[x] * a[x]", {"inputs": {"a": NOISE, "b": NOISE}}, "other values in a, b"),
        (
            "b[hl.argmin(a[r.x])[0] % 200]",
            "b[(199 - hl.argmin(a[199 - r.x])[0]) % 200]",
            {"inputs": {"a": NOISE, "b": NOISE}},
            "ties in a",
        ),
        (
            "hl.min(a[x], b[x])",
            "hl.min(b[x], a[x])",
            {"features": "-strict_float"},
            "NaNs",
        ),
        ("hl.sqrt(a[x + n] * k)", "hl.sqrt(k * a[x + n])", {}, ""),
    ],
)
def test_tuned_is_held_to_manual(fault, manual, tuned, given, phrase):
    found = fault(manual, tuned, **given)
    assert phrase in found and bool(found) == bool(phrase), found


def test_a_reference_is_asked_about_the_scalars_that_it_takes_and_the_user_did_not_set(fault):
    assert "with k=" in fault("a[x] - k", reference=lambda a, k: a + k)
    assert fault("a[x] - k", reference=lambda a, k: a + k, inputs={"k": 0.0}) == ""
    assert fault("a[x] - k", reference=lambda a: a) == ""
