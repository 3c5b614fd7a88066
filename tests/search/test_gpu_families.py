"""The families of whole kernels, on the emulated card."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from direct import Direct
from trees import GPU, two_blurs

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile import ptx
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule import descriptions
from pytest_halide_tune.schedule.differences import differences
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.tree import ROOT, SHIFT, THREAD
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.mutators import mutations_of
from pytest_halide_tune.search.rules import families, row_reductions
from pytest_halide_tune.search.rules.composing import compose, starts
from pytest_halide_tune.search.rules.gpu.threads import block_of
from pytest_halide_tune.search.rules.sketch_params import SketchParams
from pytest_halide_tune.search.space import kernels, layouts, loops, repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import GpuSpec
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.context import plain_context, plain_executor
from pytest_halide_tune.verify.prepared_variant import Verified
from pytest_halide_tune.workload import sizing

LAYERS = "benchmarks/pipelines/layers_generator.py"
SHAPES = "tests/search/shapes_generator.py"
H100 = replace(GPU, card=GpuSpec(True, 132, 64, 228 << 10))


@pytest.fixture
def first(context):
    def start(name, file=LAYERS, machine=H100, **params):
        request = BuildRequest(Variant(file, name, params), context.device.target, "Li2018")
        return Estimate(next(starts(lift(context.builder.pipelines.model(context.tree, request)), machine)), machine)

    return start


def edited(estimate, name, kind):
    (option,) = (mutation for mutation in mutations_of(estimate, estimate.tree[name]) if mutation.kind == kind)
    return repair.repaired(estimate.tree.with_nodes(option.edit()), estimate)


@pytest.mark.parametrize(
    ("name", "file", "family"),
    [
        ("bias_gelu", LAYERS, "pointwise"),
        ("layer_norm", LAYERS, "rows"),
        ("cumulative_sum", LAYERS, "scan"),
        ("product", LAYERS, "product"),
        ("conv_layer", "example_pipelines/conv_layer_generator.py", "product"),
        ("gaussian", "example_pipelines/gaussian_generator.py", "stencil"),
    ],
)
def test_the_search_can_move_among_a_familys_parameters(first, name, file, family):
    start = first(name, file)
    (root,) = map(start.tree.__getitem__, start.tree.roots[-1:])
    sketches = list(families.sketches(start, root))
    kinds = [sketch.kind.split()[0] for sketch in sketches]
    # A scan's sketches come before those of the family that its consumer would have anyway.
    assert kinds[0] == family if family == "scan" else set(kinds) == {family}
    sketches = [sketch for sketch in sketches if sketch.kind.split()[0] == family]
    made = [edited(start, root.name, sketch.kind) for sketch in sketches]
    assert len({estimate.tree for estimate in made if not validity.faults(estimate)}) == len(sketches) > 1


def test_a_product_is_shaped_for_the_card_and_only_for_cuda(first):
    def blocks(card):
        return first("product", machine=replace(GPU, card=card)).extent_of("out", 0, "gpu_block")

    assert blocks(H100.card) <= 132 < blocks(replace(H100.card, sms=400))
    assert first("product", machine=GPU).tree["total"].memory == "Auto"


def test_accumulators_in_registers_must_stay_with_their_thread(first):
    start = first("product")
    total = start.tree["total"]
    nest, fault = total.nests[0], ("total", "registers that another thread reads")
    for changed in (loops.resized(nest, 0, 8), loops.with_split(nest, 0, replace(nest.splits[0], tail=SHIFT))):
        assert fault in validity.faults(Estimate(start.tree.with_nodes([total.with_nest(0, changed)]), H100))
    assert not validity.faults(start)


def test_what_cannot_be_fast_is_not_built():
    start = two_blurs(H100)
    out = start.tree["out"]

    def findings(nest):
        changed = Estimate(start.tree.with_nodes([out.with_nest(0, nest), start.tree["wide"].inlined()]), H100)
        assert not validity.is_valid(changed, start)
        return {text for _, text in kernels.inefficiencies(changed)}

    assert not list(kernels.inefficiencies(start))
    assert findings(loops.move(out.nests[0], "yt", 0)) == {"stores that are not coalesced"}
    assert findings(loops.mark(loops.move(out.nests[0], "y", 0), "y", "for")) == {"too few blocks"}
    hog = start.tree.with_nodes([replace(out, registers=255, nests=(loops.resized(out.nests[0], 1, 16),))])
    assert ("out", "too many registers") in validity.faults(Estimate(hog, H100))


def test_a_limit_on_registers_and_a_fast_path_are_changes_like_any_other(first):
    start = first("bias_gelu")
    plain = edited(edited(start, "out", "no fast path"), "out", "registers 128")
    assert set(descriptions.grouped(plain.tree, start.tree, differences(plain.tree, start.tree))) == {
        "out: Halide's own limit on registers",
        "out: specialize() for aligned rows of 4-element vectors (bias, src, out)",
    }


def test_a_limit_goes_into_the_named_kernel_and_moves_nothing():
    def kernel(name):
        return f"\t// .globl\t{name} // -- Begin\n// @{name}\n.visible .entry {name}(\n.param .u32 a\n)\n{{}}\n"

    code = f"{kernel('_kernel_blur__1_s0_y')}{kernel('_kernel_blur_x_s0_y')}\0tail".encode()
    limited = ptx.with_register_limits(code, {"blur": 168})
    assert len(limited) == len(code) and limited.endswith(code[code.rindex(b"\t// .globl") :])
    assert limited.count(b".maxnreg") == 1 and b"a\n)\n.maxnreg 168\n" in limited


def test_the_layers_verify_and_reach_their_counts(environment, emulated_cuda, repository, tmp_path):
    names = [f"{repository / LAYERS}::{name}" for name in ("residual_relu", "softmax", "layer_norm", "product")]
    command = [sys.executable, repository / "benchmarks" / "kernels.py", *names, "--patience=0"]
    command += ["--params={'rows': 1024}", f"--json={tmp_path / 'counts.json'}"]
    subprocess.run(command, env=environment | emulated_cuda, check=True)
    counts = {name: found["ours"] for name, found in json.loads((tmp_path / "counts.json").read_text()).items()}
    assert len(counts) == 4 and {(found["kernels"], found["spill_bytes"]) for found in counts.values()} == {(1, 0)}
    product = counts.pop("product")
    assert product["multiply_adds"] >= 0.6 and product["registers"] > 64
    assert all(found["sectors"] <= 1.15 and not found["bank_conflicts"] for found in counts.values())
    # Each thread's requests are of 128 bits.
    assert counts["residual_relu"]["instructions_by_value"] < 0.5


@pytest.fixture(scope="module")
def card(context, environment, emulated_cuda):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in emulated_cuda.items():
            patch.setenv(name, value)
        with plain_executor(context.store) as executor:
            yield plain_context(context.store, executor, context.tree, select(executor, Backend.CUDA, None))


@pytest.mark.parametrize(
    ("name", "kind", "instruction", "kernels"),
    [
        ("shares", "rows by 8 warps", b"shfl.sync", 1),
        ("narrow_and_wide", "rows by 1 in shared memory", b"ld.shared", 1),
        ("centred_planes", "rows by 2 in shared memory", b"ld.shared", 1),
        ("rows", "rows by 4 warps", b"shfl.sync", 1),
        ("running", "scan of 5 lines", b"ld.shared", 1),
        ("scan", "scan of 8 lines", b"ld.shared", 1),
        ("scan", "scan by 32 threads", b"ld.global", 3),
        ("cells", "registers 128", b"st.shared", 2),
        ("pair", "sibling of", b"ld.global", 1),
        ("there_and_back", "small levels by 16x16", b"ld.shared", None),
    ],
)
def test_a_family_is_right_at_odd_sizes_too(card, tmp_path, name, kind, instruction, kernels):
    cases = CaseFactory.of(card, card.tree, Variant(SHAPES, name), tmp_path, 0)
    editor, origin = Editor(prepared := cases.prepared(WorkloadSpec())), Recipe("Li2018")
    start = Estimate(compose(editor.as_generated(origin), editor.machine, SketchParams()), editor.machine)
    options = (mutation for node in start.tree.consumers_first for mutation in mutations_of(start, node))
    option = next(option for option in options if option.kind.startswith(kind))
    made = repair.repaired(start.tree.with_nodes(option.edit()), start)
    built = prepared.attempt(editor.recipe(origin, made.tree))
    assert not validity.faults(made) and isinstance(built, Verified), built
    text = card.store.objects.read(built.candidate.code.pipeline)
    assert instruction in text and kernels in (None, text.count(b".entry "))
    shape = prepared.raced.workload.shape
    for size in sizing.other_sizes(shape):
        result = prepared.check(built.candidate.code, cases.at(size, shape, manual_only=True))
        assert not isinstance(result, Failure) or result.kind is FailureKind.MISFIT, result


def test_a_row_that_reads_its_own_maximum_is_one_kernel(first):
    assert first("shares", SHAPES).tree.roots == ("out",)


@pytest.mark.parametrize("rows", [16, 129])
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "row_mean"])
def test_a_small_batch_is_one_kernel_too(first, name, rows):
    assert len(first(name, rows=rows).tree.roots) == 1


def test_a_sliding_window_is_not_a_row(first):
    start = first("long_window", SHAPES)
    assert row_reductions.match(start, start.tree["out"]) is None


def test_without_shared_memory_a_products_thread_reuses_both_operands(first):
    estimate = first("product", SHAPES, GPU)
    assert estimate.region("step0") == {"x": 4, "y": 4}


def test_a_small_pyramids_way_up_is_not_all_inline(context):
    request = BuildRequest(Variant(SHAPES, "there_and_back"), context.device.target, "Li2018")
    blank = lift(context.builder.pipelines.model(context.tree, request))
    small = blank.with_nodes(
        replace(node, args=tuple(replace(arg, extent=arg.extent // 8 + 2) for arg in node.args)) for node in blank.nodes
    )
    tree = compose(small, H100, SketchParams())
    is_inline = [
        node.compute is None for node in tree.consumers_first if node.name in {f"step{n}" for n in range(18, 36)}
    ]
    assert max(len(list(run)) for inline, run in itertools.groupby(is_inline) if inline) <= 3


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("tally", ("atomic",)), ("slopes", ("swap", "a loop in place", "threads along", "in Heap"))],
)
def test_edits_reach_atomics_threads_and_memory(context, repository, tmp_path, opencl, name, kinds):
    prepared = Direct(Direct(context, tmp_path).on(opencl).context, tmp_path, repository).file(SHAPES, name)
    editor, origin = Editor(prepared), Recipe("Li2018")
    params = SketchParams(rows=2, is_unfused=name == "tally", reassociates=False)
    start = Estimate(compose(editor.as_generated(origin), editor.machine, params), editor.machine)
    for kind in kinds:
        options = (mutation for node in start.tree.consumers_first for mutation in mutations_of(start, node))
        made = (
            repair.repaired(start.tree.with_nodes(option.edit()), start)
            for option in options
            if option.kind.startswith(kind)
        )
        tree = next(estimate.tree for estimate in made if estimate and not validity.faults(estimate))
        assert tree != start.tree and isinstance(result := prepared.attempt(editor.recipe(origin, tree)), Verified), (
            kind,
            result,
        )


def test_a_products_warps_may_go_down_any_free_dimension(first):
    start = first("conv_layer", "example_pipelines/conv_layer_generator.py")
    kinds = [sketch.kind for sketch in families.sketches(start, start.tree[start.tree.roots[-1]])]
    assert {kind.rpartition("dimension ")[2] for kind in kinds} == {"1", "2"}


def test_channels_share_a_window_whose_size_is_not_a_constant(card, tmp_path):
    prepared = CaseFactory.of(card, card.tree, Variant(SHAPES, "window"), tmp_path, 0).prepared(WorkloadSpec())
    editor, origin = Editor(prepared), Recipe("Li2018")
    start = Estimate(compose(editor.as_generated(origin), editor.machine, SketchParams()), editor.machine)
    total = layouts.placed(start, start.tree["step1"], Level("out", start.tree["out"].nests[0].of_kind(THREAD)[0]))
    start = repair.repaired(start.tree.with_nodes([total]), start)
    innermost = start.spans("step1", 1)[total.nests[1].names[0]]
    assert (innermost.variables, innermost.extent) == (("c",), 4)
    assert not start.is_fixed("step0", "tap", total.compute)
    assert isinstance(built := prepared.attempt(editor.recipe(origin, start.tree)), Verified), built


def test_bytes_that_reuse_wider_shared_memory_are_not_cut_short(card, tmp_path):
    variant = Variant(SHAPES, "wide_then_narrow")
    prepared = CaseFactory.of(card, card.tree, variant, tmp_path, 0).prepared(WorkloadSpec())
    editor, origin = Editor(prepared), Recipe("Li2018")
    tree = compose(editor.as_generated(origin), editor.machine, SketchParams(is_unfused=True))
    out = tree["out"].inlined()
    kernel = layouts.as_a_kernel(out.nests[0], ["x", "y"], {"x": 1024, "y": 768}, (64, 1))
    tree = tree.with_nodes([replace(out, nests=(kernel,), compute=ROOT)])
    for name in ("step2", "step1", "step0"):
        tree = tree.with_nodes([layouts.placed(Estimate(tree, editor.machine), tree[name], block_of(tree["out"]))])
    assert isinstance(built := prepared.attempt(editor.recipe(origin, tree)), Verified), built
