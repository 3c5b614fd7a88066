"""Which updates may be reordered, as the reader finds them, and which schedules are then refused."""

import pytest

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.schedule import directives

SOURCE = """
import halide as hl, numpy as np

@hl.generator(name="g")
class G:
    a = hl.InputBuffer(hl.Float(32), 2)
    k = hl.InputScalar(hl.Float(32))
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        x, r, f, a, k = hl.Var("{x}"), hl.RDom([(0, 64), (0, 32)], "r"), hl.Func("{f}"), self.a, self.k
        v = a[r.x, r.y]
        {body}
        self.out[x] = f[x][0] if f.outputs() > 1 else f[x]
"""
ONE, TWO = "f[x] = 0.0; ", "f[x] = (0.0, 0); "
ARGMIN = TWO + "f[x] = (hl.min(f[x][0], v), hl.select(f[x][0] < v, f[x][1], r.x))"
VARIANT = Variant("g_generator.py", "g")


@pytest.fixture
def model_of(context, tmp_path):
    def read(body, features="", x="x", f="f"):
        (tmp_path / VARIANT.path).write_text(SOURCE.format(body=body, x=x, f=f))
        context.builder.forget()
        request = BuildRequest(VARIANT, context.device.target + features)
        return context.builder.pipelines.model(SourceTree(tmp_path), request)

    return read


@pytest.mark.parametrize(
    ("body", "usually", "when_strict"),
    [
        (ONE + "f[x] = f[x] + v - v * v", "any", "any"),
        (ONE + "f[x] = hl.select(v > 0, f[x] * v, f[x])", "any", "any"),
        (ONE + "f[hl.clamp(hl.i32(v), 0, 9)] += 1.0", "any", "any"),
        (TWO + "f[x] = (f[x][0] + v, hl.max(f[x][1], r.x))", "any", "any"),
        (ONE + "f[x] = hl.min(f[x], v)", "any", "fixed"),
        (ARGMIN, "grouping", "fixed"),
        (ONE + "f[x] = f[x] * 0.5 + v", "grouping", "fixed"),
        (ONE + "f[x] = v - f[x]", "grouping", "fixed"),
        ("r.where(r.x > r.y); " + ARGMIN, "fixed", "fixed"),
        (ONE + "f[x] = v", "fixed", "fixed"),
        (ONE + "f[r.x] = f[r.x - 1] + v", "fixed", "fixed"),
    ],
)
def test_the_order_that_an_update_needs(model_of, body, usually, when_strict):
    orders = [model_of(body, features).named("f").updates[0].order.value for features in ("", "-strict_float")]
    assert orders == [usually, when_strict]


@pytest.mark.parametrize(
    ("calls", "fault"),
    [
        (["split f.1 r$x o i 8 GuardWithIf", "unroll f.1 i", "reorder f.1 x i o r$y"], ""),
        (["fuse f.1 r$x r$y both"], ""),
        (["split f.1 r$y o i 8 GuardWithIf", "rfactor f.1 part o u", "compute_root part.0", "parallel part.1 u"], ""),
        (["reorder f.1 r$y r$x"], "reorders"),
        (["split f.1 r$x o i 8 GuardWithIf", "reorder f.1 o i"], "reorders"),
        (["atomic f.1", "parallel f.1 r$y"], "runs in parallel"),
        (["split f.1 r$y o i 8 GuardWithIf", "rfactor f.1 part i u"], "factors"),
        (["rfactor f.1 part r$x u"], "factors"),
    ],
)
def test_a_schedule_must_keep_the_order_of_an_argmin(context, tmp_path, model_of, calls, fault):
    lines = (*directives.to_lines((), model_of(ARGMIN)), "compute_root f.0", *calls)
    build = VariantBuilder(context.builder, SourceTree(tmp_path), VARIANT, context.device.target).build(
        Recipe(MANUAL.scheduler, edited=lines)
    )
    assert build.reordering.partition(" update 0 of f")[0].removeprefix("it ") == fault


def test_an_algorithm_is_known_by_all_of_its_definitions_and_nothing_else(model_of):
    table = "f[x] = hl.Buffer(np.float32([1, {}]))[x % 2]"
    bodies = [ARGMIN, ARGMIN.replace("<", "<="), ARGMIN.replace("r.x))", "r.y))"), "r.where(r.x > 0); " + ARGMIN]
    bodies += ["f[x] = k + 1.0", "f[x] = k + 1.0000001", "f[x] = k - 1.0", table.format(2), table.format(3)]
    digests = [model_of(body).definitions for body in bodies]
    assert len(set(digests)) == len(bodies)
    assert model_of(f"{ARGMIN}; f.compute_root().in_()", x="column", f="best").definitions == digests[0]
