"""Equal keys mean equal objects, for random small pipelines and random changes to them."""

import itertools

from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_halide_tune.frontend.interface import BuildRequest, Compiled
from pytest_halide_tune.frontend.jobs import BuildJob
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant

TEMPLATE = """
import halide as hl, numpy as np
{prelude}
@hl.generator(name="small")
class Small:
    {arguments}
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, xi = hl.vars("x y xi")
        src, gain, f, out, r = self.src, self.gain, hl.Func("f"), self.out, hl.RDom([(0, {taps})], "r")
        table = hl.Buffer(np.array({table}, np.float32), name="table")
        f[x, y] = {first}
        {update}
        out[x, y] = {last}
        {constraint}
        {schedule}
        {aside}
"""
SRC, GAIN = "src = hl.InputBuffer(hl.Float(32), 2)", "gain = hl.InputScalar(hl.Float(32))"
CHOICES = {
    "prelude": ["", "# A comment.", "def unused(): return hl.Func()"],
    "arguments": [f"{SRC}; {GAIN}", f"{GAIN}; {SRC}", f"{SRC}; {GAIN}; idle = hl.InputScalar(hl.Int(8))"],
    "taps": ["2", "3"],
    "table": ["[1, 2]", "[1, 3]"],
    "first": [
        "src[x, y] * gain",
        "src[x + 1, y] * 0.5",
        "src[x + 1, y] * hl.f32(0.50000006)",
        "src[x, y] * table[x % 2]",
    ],
    "update": ["", "f[x, y] += src[x + r.x, y]", "r.where(r.x != 1); f[x, y] += src[x + r.x, y]"],
    "last": ["f[x, y]", "f[x, y] + f[x, y + 1]", "hl.strict_float(f[x, y] + f[x, y + 1])"],
    "constraint": [
        "",
        "src.dim(0).set_stride(2)",
        "src.dim(0).set_stride(hl.Expr())",
        "src.dim(1).set_min(0)",
        "src.dim(1).set_extent(src.dim(0).extent())",
        "src.set_host_alignment(32)",
        "src.set_estimates([(0, 8), (0, 8)])",
        "gain.set_range(0.0, 1.0)",
        "gain.set_range(0.0, hl.f32(1.0000001))",
        "gain.set_estimate(2.0)",
        "out.output_buffer().dim(1).set_stride(64)",
        "out.set_estimates([(0, 8), (0, 8)])",
        "self.add_requirement(gain > 0)",
    ],
    "schedule": [
        "",
        "f.compute_root()",
        "f.compute_at(out, y)",
        "f.compute_at(out, y).store_root()",
        "f.compute_at(out, y).hoist_storage_root()",
        "f.compute_root().align_storage(x, 8)",
        "f.in_().compute_root()",
        "out.vectorize(x, 4)",
        "out.vectorize(x, 4, hl.TailStrategy.GuardWithIf)",
        "out.parallel(y)",
        "out.bound(y, 0, 8)",
        "out.specialize(gain == 1)",
        "out.prefetch(src, y, y, 2)",
        "out.trace_stores()",
    ],
    "aside": ["", "unused = hl.Func('unused'); unused[x] = x", "print('hello')"],
}
PLAIN = {part: options[0] for part, options in CHOICES.items()}
PIPELINES = st.fixed_dictionaries({part: st.sampled_from(options) for part, options in CHOICES.items()})
CHANGES = st.sampled_from([(part, option) for part, options in CHOICES.items() for option in options])
HARMLESS = ("prelude", "aside")
_names = itertools.count()


def place(context, parts):
    path = context.executor.scratch / f"small_{next(_names)}.py"
    path.write_text(TEMPLATE.format(**parts))
    return SourceTree(path.parent), BuildRequest(Variant(path.name, "small"), context.device.target)


def key(context, parts):
    placed = place(context, parts)
    assert isinstance(context.builder.pipelines.fingerprint(*placed), str)
    return context.builder.pipelines.key(*placed)


def uncached_object(context, parts):
    tree, request = place(context, parts)
    job = BuildJob(tree, request, None, context.builder.pipelines.reader(tree, request.variant), "")
    compiled = context.executor.run(job, context.builder.limits)
    assert isinstance(compiled, Compiled), compiled
    return compiled.object_code


@settings(max_examples=40)
@given(parts=PIPELINES, change=CHANGES)
@example(parts=PLAIN, change=("aside", CHOICES["aside"][1]))
def test_equal_keys_mean_equal_objects(context, parts, change):
    changed = parts | dict([change])
    is_same = key(context, parts) == key(context, changed)
    assert is_same or change[0] not in HARMLESS
    if is_same and changed != parts:
        assert uncached_object(context, parts) == uncached_object(context, changed)


def test_every_change_that_matters_has_a_key_of_its_own(context):
    base = PLAIN | {"first": CHOICES["first"][3], "update": CHOICES["update"][1]}
    variants = {
        str(base | {part: choice}): base | {part: choice}
        for part in CHOICES
        if part not in HARMLESS
        for choice in CHOICES[part]
    }
    assert len({key(context, parts) for parts in variants.values()}) == len(variants)
