"""Lifting, replaying and mutating, on real pipelines."""

import random
import subprocess
import tempfile

import pytest

from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.interface import BuildRequest
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.schedule import directives
from pytest_halide_tune.schedule.differences import Aspect, Difference, differences
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.rendering import render
from pytest_halide_tune.schedule.tree import ROOT, Tree
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.mutators import mutations_of
from pytest_halide_tune.search.rules.composing import starts
from pytest_halide_tune.search.space import layouts
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.repair import repaired
from pytest_halide_tune.search.strategy.neighbourhood import Neighbourhood
from pytest_halide_tune.search.strategy.priors import MutatorPriors
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import Verified

TECHNIQUES = Variant("tests/awkward_generators/techniques_generator.py", "techniques")
CUDA = "-cuda-cuda_capability_86"


def machine_code(context, build):
    """Without symbols, whose names come from counters."""
    with tempfile.NamedTemporaryFile() as text:
        command = [
            "objcopy",
            "-Obinary",
            "-j.text*",
            context.store.objects.path(build.candidate.code.pipeline),
            text.name,
        ]
        subprocess.run(command, check=True)
        return text.read()


def loops_of(tree):
    return [(node.compute, node.store, node.hoist, node.memory, node.storage, node.nests) for node in tree.nodes]


def replayed(context, variant, target):
    model = context.builder.pipelines.model(context.tree, BuildRequest(variant, target))
    recipe = Recipe("manual", edited=directives.to_lines(render(lift(model)), model))
    build = VariantBuilder(context.builder, context.tree, variant, target).build(recipe)
    assert isinstance(build, Build), f"{variant}: {build}"
    return lift(model), build


@pytest.mark.parametrize("features", ["", CUDA])
def test_every_example_replays_as_the_same_loop_nest(context, repository, features):
    files = sorted(str(path.relative_to(repository)) for path in repository.glob("example_pipelines/*_generator.*"))
    catalogs = [context.builder.pipelines.describe(context.tree, file) for file in files]
    variants = [
        Variant(catalog.path, generator.name)
        for catalog in catalogs
        for generator in catalog.own
        if generator.base is None
    ]
    assert len(variants) == 12
    for variant in variants:
        # The plainest target compiles soonest.
        tree, build = replayed(context, variant, f"x86-64-linux-no_asserts-no_bounds_query{features}")
        assert not any(node.is_kept for node in tree.nodes)
        # The second is read from Halide's own IR after the replay.
        assert loops_of(tree) == loops_of(build.tree), variant


def test_each_technique_replays_and_a_specialization_is_kept(context):
    tree, build = replayed(context, TECHNIQUES, context.device.target)
    assert [node.name for node in tree.nodes if node.is_kept] == ["tint"]
    assert {call.method for call in render(tree)} >= {
        *("fold_storage", "hoist_storage", "store_in", "store_at", "reorder_storage", "align_storage", "bound", "in"),
        *("clone_in", "atomic", "compute_with", "never_partition", "prefetch", "keep"),
    }
    assert loops_of(tree) == loops_of(build.tree) and build.tree["tint"].is_kept
    manual = context.builder_of(TECHNIQUES).build(MANUAL)
    assert len(machine_code(context, build)) == pytest.approx(len(machine_code(context, manual)), rel=0.02)


@pytest.mark.parametrize(("more", "unrolled"), [("> 100", 1), ("< 100", 0)])
def test_the_branch_that_the_workload_takes_can_be_edited(direct, repository, more, unrolled):
    prepared = direct.source((repository / TECHNIQUES.path).read_text().replace("> 100", more))
    editor = Editor(prepared)
    tree = editor.unspecialized()
    assert len(tree["tint"].nests[0].of_kind("unrolled")) == unrolled
    assert differences(editor.as_generated(MANUAL), tree) == [Difference("tint", Aspect.WHOLE)]
    assert any(mutations_of(Estimate(tree, editor.machine), tree["tint"]))
    assert isinstance(prepared.attempt(editor.recipe(MANUAL, tree)), Verified)


def test_a_race_that_a_specialization_allows_stays_under_its_condition(direct, repository):
    text = (repository / TECHNIQUES.path).read_text().replace("> 100)", "> 100).allow_race_conditions()")
    assert Editor(direct.source(text)).unspecialized() is None


@pytest.mark.parametrize(
    ("name", "features"), [("Mullapudi2016", ""), ("Li2018", ""), ("Adams2019", ""), ("Anderson2021", CUDA)]
)
def test_an_autoschedulers_answer_replays_as_the_same_loop_nest(context, name, features):
    variant, target = Variant("example_pipelines/max_pool_generator.py", "max_pool"), context.device.target + features
    answer = VariantBuilder(context.builder, context.tree, variant, target).build(
        Recipe(name, {"beam_size": "1"} if "A" in name else {})
    )
    model = context.builder.pipelines.model(context.tree, BuildRequest(variant, target, name))
    again = VariantBuilder(context.builder, context.tree, variant, target).build(
        Recipe(name, edited=directives.to_lines(render(answer.tree), model))
    )
    assert loops_of(again.tree) == loops_of(answer.tree)


@pytest.mark.parametrize("seed", range(2))
def test_random_mutations_compile_and_verify(context, device, tmp_path, seed):
    context = context.on(select(context.executor, Backend(device.partition("=")[2]), None))
    variant = (
        Variant("example_pipelines/downsample_generator.py", "downsample") if context.device.is_gpu else TECHNIQUES
    )
    given = WorkloadSpec(estimates={"image": (128, 256), "downsampled": (64, 128)} if context.device.is_gpu else {})
    prepared = CaseFactory.of(context, context.tree, variant, tmp_path, 0).prepared(given)
    editor, rng, failures = Editor(prepared), random.Random(seed), []
    start = MANUAL if seed else Recipe("Mullapudi2016")
    tree = editor.tree_of(MANUAL) if seed else next(starts(editor.as_generated(start), editor.machine))
    for _ in range(5):
        proposal = next(Neighbourhood(Estimate(tree, editor.machine)).propose({}, MutatorPriors([], ""), rng))
        result = prepared.attempt(editor.recipe(start, proposal.estimate.tree))
        if isinstance(result, Verified):
            tree = proposal.estimate.tree
        else:
            failures.append(([move.kind for move in proposal.moves], result.failure))
    assert len(failures) <= 1 and not any(failure.kind.name == "WRONG" for _, failure in failures), failures


def test_a_long_sum_is_factored_twice_and_stays_right(context, tmp_path):
    variant = Variant("tests/awkward_generators/techniques_generator.py", "techniques")
    prepared = CaseFactory.of(context, context.tree, variant, tmp_path, 0).prepared(WorkloadSpec())
    editor, start = Editor(prepared), Recipe("Li2018")
    tree = Tree(tuple(node.inlined() for node in editor.as_generated(start).nodes if not node.wrapper))
    for node in (node for node in tree.consumers_first if not node.is_input):
        tree = tree.with_nodes([layouts.placed(Estimate(tree, editor.machine), node, ROOT)])
    for name, kind in (
        ("total", "rfactor into tasks"),
        ("total_intm", "rfactor into lanes"),
        ("counts", "rfactor into tasks"),
    ):
        estimate = Estimate(tree, editor.machine)
        (option,) = (mutation for mutation in mutations_of(estimate, tree[name]) if mutation.kind == kind)
        tree = repaired(tree.with_nodes(option.edit()), estimate).tree
    result = prepared.attempt(editor.recipe(start, tree))
    assert isinstance(result, Verified), result
    assert "".join(result.candidate.schedule).count(".rfactor(") == 3
