import pytest
from direct import Direct
from trees import CPU, GPU

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.ir.signature import Span
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.tree import BLOCK, PARALLEL, ROOT, THREAD, UNROLLED, VECTORIZED
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.mutators import vector_axis
from pytest_halide_tune.search.rules.composing import compose, starts
from pytest_halide_tune.search.rules.cpu.hoisting import hoisted
from pytest_halide_tune.search.rules.sketch_params import SketchParams
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.repair import repaired, with_safe_tails
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import Verified

FILE = "tests/search/shapes_generator.py"
SHAPES = [
    "chain",
    "pyramid",
    "product",
    "total",
    "histogram",
    "scan",
    "colours",
    "rows",
    "turned_product",
    "tally",
    "slopes",
]


@pytest.fixture
def first(context):
    def start(name, machine=CPU, file=FILE, **params):
        request = BuildRequest(Variant(file, name, params), context.device.target, "Li2018")
        return Estimate(next(starts(lift(context.builder.pipelines.model(context.tree, request)), machine)), machine)

    return start


def variables_of(estimate, name, stage, kind):
    spans = estimate.spans(name, stage)
    return {variable for loop in estimate.tree[name].nests[stage].of_kind(kind) for variable in spans[loop].variables}


def test_a_chain_of_stencils_slides_and_a_long_one_is_broken(first):
    steps = [node for node in first("chain").tree.nodes if node.name.startswith("step") and node.compute]
    assert 1 <= sum(node.compute == ROOT for node in steps) <= 2
    assert all(node.store for node in steps if node.compute != ROOT)


def test_what_upsamples_has_even_bounds(first):
    estimate = first("pyramid")
    assert [(bound.name, bound.modulus) for bound in estimate.tree["step2"].bounds] == [("x", "2")]
    # A remainder in a coordinate does not hide that a task needs only part of the smaller level.
    assert estimate.region("step1", estimate.tree["step2"].compute)["y"] < 768 / 8


def test_a_product_has_a_tile_of_accumulators_that_fits_the_registers(first):
    estimate = first("product")
    assert variables_of(estimate, "step0", 1, UNROLLED) == {"x", "y"}
    assert 8 <= estimate.volume("step0") / 8 <= 12
    nest = estimate.tree["step0"].nests[1]
    assert nest.names[len(nest.of_kind(VECTORIZED, UNROLLED))] == nest.work.reduction[0].name


def test_a_maximum_is_shared_among_tasks_and_then_lanes(first):
    estimate = first("total")
    tasks, lanes = (node for node in estimate.tree.nodes if node.factored)
    assert tasks.nests[1].of_kind(PARALLEL) and lanes.nests[1].of_kind(VECTORIZED)
    assert estimate.placement.roots[lanes.name] == {tasks.name}


def test_a_histogram_is_scalar_and_its_bins_are_not(first):
    tree = first("histogram").tree
    assert not tree["step1"].nests[1].of_kind(VECTORIZED) and tree["step1"].nests[1].of_kind(UNROLLED)
    assert tree["step0_in_step1"].nests[0].of_kind(VECTORIZED)


def test_a_scan_goes_in_strips_of_whole_lines_and_a_transpose_by_blocks(first):
    estimate = first("scan")
    assert estimate.region("step0") == {"x": 32, "y": 768}
    assert variables_of(estimate, "step0", 1, VECTORIZED) == {"x"}
    assert [estimate.region(node.name) for node in estimate.tree.nodes if node.wrapper] == [{"x": 8, "y": 8}] * 2


def test_channels_that_share_work_are_unrolled_and_a_table_is_filled_once(first):
    estimate = first("colours")
    assert variables_of(estimate, "out", 0, UNROLLED) == {"c"}
    assert estimate.tree["step0"].compute == ROOT
    assert estimate.points("step1", 0) == 1024 * 768


def test_channels_stay_together_if_each_reads_a_fixed_one(first):
    assert variables_of(first("weighted"), "out", 0, UNROLLED) == {"c"}


@pytest.mark.parametrize(("name", "func", "variable"), [("repeated", "step0", "y"), ("looked_up", "step1", "c")])
def test_vectors_can_turn_to_where_loads_are_dense(context, tmp_path, name, func, variable):
    prepared = CaseFactory.of(context, context.tree, Variant(FILE, name), tmp_path, 0).prepared(WorkloadSpec())
    editor, origin = Editor(prepared), Recipe("Li2018")
    start = Estimate(compose(editor.as_generated(origin), CPU, SketchParams()), CPU)
    option = next(vector_axis.options(start, start.tree[func]))
    made, stage = repaired(start.tree.with_nodes(option.edit()), start), len(start.tree[func].nests) - 1
    assert start.gathers(func, stage) and not made.gathers(func, stage)
    assert variables_of(made, func, stage, VECTORIZED) == {variable}
    assert vector_axis.with_fewer_gathers(made) is None
    assert name != "repeated" or vector_axis.with_fewer_gathers(start) == made.tree
    assert isinstance(built := prepared.attempt(editor.recipe(origin, made.tree)), Verified), built


def test_tiles_share_their_heap_memory(context, tmp_path):
    prepared = CaseFactory.of(context, context.tree, Variant(FILE, "patches"), tmp_path, 0).prepared(WorkloadSpec())
    editor, origin = Editor(prepared), Recipe("Li2018")
    tiled = compose(editor.as_generated(origin), CPU, SketchParams(slides=False, tile=(256, 32)))
    made = Estimate(hoisted(tiled, CPU), CPU)
    (task,) = {node.hoist for node in made.tree.nodes if node.compute not in (None, ROOT) and node.memory != "Stack"}
    assert made.placement.kind(task) == PARALLEL
    assert 16 <= made.trips(task) < 32 < Estimate(tiled, CPU).trips(Level("out", "x"))
    assert isinstance(built := prepared.attempt(editor.recipe(origin, made.tree)), Verified), built


def example(first, name, machine=CPU, **params):
    return first(name, machine, f"example_pipelines/{name}_generator.py", **params)


def kernels(estimate):
    return sum(bool(nest.of_kind(BLOCK)) for node in estimate.tree.nodes for nest in node.nests)


def test_a_pyramids_levels_are_stored_and_its_smallest_get_plain_code(first):
    estimate = example(first, "local_laplacian", levels=8)
    tree = estimate.tree
    assert all(tree[f"{name}_{level}"].compute for name in ("guide", "detail") for level in range(1, 6))
    assert tree["guide_1"].nests[0].of_kind(VECTORIZED) and not tree["change_6"].nests[0].of_kind(VECTORIZED)
    assert {loop.partition for loop in tree["guide_5"].nests[0].loops} == {"Never"}
    # The layers that are made from one image share a task.
    assert variables_of(estimate, "detail_1", 0, PARALLEL) == {"y"}


def test_accumulators_are_kept_in_a_task_or_a_thread(first):
    for machine, kind in ((CPU, PARALLEL), (GPU, THREAD)):
        estimate = example(first, "sum_reduction", machine)
        level = estimate.tree["partial_sums"].compute
        assert estimate.tree[level.func].wrapper.of == "partial_sums" and estimate.placement.kind(level) == kind
    # The kernel that makes the one total must not leave all the partial sums to a single thread.
    assert estimate.threads("lane_sums", 1) == [256]
    assert kernels(estimate) <= 3 and estimate.extent_of(level.func, 0, BLOCK, THREAD) == 256 * 256


def test_siblings_share_loops_and_a_channel_that_chooses_is_bounded(first):
    tree = first("slopes").tree
    assert sorted(bool(tree[name].nests[0].compute_with) for name in ("step1", "step2")) == [False, True]
    assert [(bound.name, bound.min, bound.extent) for bound in tree["out"].bounds] == [("c", "0", "3")]
    assert not first("colours").tree["out"].bounds and not with_safe_tails(tree)[-1]["out"].bounds
    assert example(first, "max_pool").tree["indices"].nests[0].compute_with.func == "values"


@pytest.mark.parametrize("machine", [CPU, GPU])
def test_an_operand_that_would_be_gathered_is_packed(first, machine):
    (packed,) = (node for node in first("turned_product", machine).tree.nodes if node.wrapper and node.compute)
    assert packed.wrapper.of == "step1" and packed.storage[0].name == "y"
    assert not any(node.wrapper for node in first("product", machine).tree.nodes)


def test_on_a_gpu_a_maximum_narrows_in_three_kernels_and_a_row_takes_a_warp(first):
    estimate = first("total", GPU)
    widest = max(
        estimate.extent_of(node.name, 0, BLOCK, THREAD) for node in estimate.tree.nodes if node.compute == ROOT
    )
    assert kernels(estimate) == 3 and widest >= 1 << 15
    estimate = first("rows", GPU)
    assert kernels(estimate) == 1 and estimate.region("step0_intm") == {
        "y": 8,
        estimate.tree["step0_intm"].args[-1].name: 32,
    }


def test_on_a_gpu_a_histogram_is_atomic_in_shared_memory(first):
    estimate = first("tally", GPU)
    counts = estimate.tree["step0_intm"]
    assert counts.nests[1].atomic and estimate.placement.gpu_depth(counts.name, counts.compute) == BLOCK
    assert not any(nest.atomic for node in example(first, "bilateral_grid", GPU).tree.nodes for nest in node.nests)


def test_on_a_gpu_a_transpose_goes_through_padded_shared_memory(first):
    estimate = first("transpose", GPU, "benchmarks/pipelines/layers_generator.py")
    tile = estimate.tree["src_im_in_out"]
    assert list(estimate.region(tile.name).values()) == [32, 32] and tile.storage[0].alignment == "33"


def test_outputs_that_share_loops_may_differ_in_their_bounds(context, tmp_path):
    prepared = CaseFactory.of(context, context.tree, Variant(FILE, "pair"), tmp_path, 0).prepared(WorkloadSpec())
    editor, recipe = Editor(prepared), Recipe("Li2018")
    tree = next(starts(editor.as_generated(recipe), editor.machine))
    assert any(node.nests[0].compute_with for node in tree.nodes)
    uneven = {"low": ((1, 9), (5, 601), (3, 700)), "high": ((0, 6), (200, 555), (40, 900))}
    (tmp_path / "uneven").mkdir()
    cases = CaseFactory.of(context, context.tree, Variant(FILE, "pair"), tmp_path / "uneven", 0)
    code = prepared.builder.build(editor.recipe(recipe, tree)).candidate.code
    other = cases.prepared(
        WorkloadSpec(estimates={name: tuple(Span(*span) for span in spans) for name, spans in uneven.items()})
    )
    assert not isinstance(result := other.check(code, other.raced), Failure), result


def test_on_a_gpu_nothing_is_stored_for_one_value_of_a_func_in_shared_memory(context):
    request = BuildRequest(Variant(FILE, "there_and_back"), context.device.target, "Li2018")
    for tree in starts(lift(context.builder.pipelines.model(context.tree, request)), GPU):
        depth = Estimate(tree, GPU).placement.gpu_depth
        shared = {node.name for node in tree.nodes if node.compute and depth(node.name, node.compute) == BLOCK}
        assert [node.name for node in tree.nodes if node.compute and node.compute.func in shared] == []


def test_on_a_gpu_stencils_are_fused_through_shared_memory(first):
    estimate = first("chain", GPU)
    stored = [node for node in estimate.tree.nodes if node.compute]
    assert sum(node.compute == ROOT for node in stored) <= 8 < len(stored)
    assert any(estimate.placement.gpu_depth(node.name, node.compute) == BLOCK for node in stored)


@pytest.mark.parametrize("name", SHAPES)
def test_the_first_starts_build_and_are_right(context, device, tmp_path, name):
    context = context.on(select(context.executor, Backend(device.partition("=")[2]), None))
    prepared = CaseFactory.of(context, context.tree, Variant(FILE, name), tmp_path, 0).prepared(WorkloadSpec())
    editor, recipe = Editor(prepared), Recipe("Li2018")
    trees = list(starts(editor.as_generated(recipe), editor.machine))
    assert trees
    for tree in trees[:1]:
        result = prepared.attempt(editor.recipe(recipe, tree))
        assert isinstance(result, Verified), result


def test_a_tall_image_keeps_within_the_limit_on_blocks_along_y(context):
    for rows, has_more_than_x in ((768, True), (1_200_000, False)):
        estimates = dict.fromkeys(("src", "out"), (Span(0, 64), Span(0, rows), Span(0, 3)))
        request = BuildRequest(Variant(FILE, "slopes"), context.device.target, "Li2018", {}, estimates)
        estimate = Estimate(
            compose(lift(context.builder.pipelines.model(context.tree, request)), GPU, SketchParams()), GPU
        )
        assert (len(estimate.tree["out"].nests[0].of_kind(BLOCK)) > 1) == has_more_than_x


def test_a_schedule_with_aligned_bounds_is_read_back_whole(direct, repository):
    """Otherwise each edit of it would lose the schedules of those Funcs."""
    editor, origin = Editor(Direct(direct.context, direct.folder, repository).file(FILE, "pyramid")), Recipe("Li2018")
    tree = next(starts(editor.as_generated(origin), editor.machine))
    assert any(bound.modulus for node in tree.nodes for bound in node.bounds)
    recipe = editor.recipe(origin, tree)
    assert set(editor.recipe(origin, editor.tree_of(recipe)).edited) == set(recipe.edited)


@pytest.mark.parametrize("machine", [CPU, GPU])
def test_a_tangle_of_pointwise_funcs_is_inlined_into_its_outputs(first, machine):
    tree = first("pooling_chain", machine, "tests/awkward_generators/pooling_chain_generator.py").tree
    assert {node.name for node in tree.nodes if node.compute} == {"peak", "where"}
