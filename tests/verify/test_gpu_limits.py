from dataclasses import replace

import pytest

from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.compile import ptx
from pytest_halide_tune.compile.ptx import Resources
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import build_only_device
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.schedule import directives
from pytest_halide_tune.schedule.directives import Directive
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.search.engine.evaluator import Evaluator
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.strategy.proposal import Kind, Proposal
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.gpu_limits import exceeded_limit, resources_of

FINE = Resources(registers=64, spill_bytes=40, shared_bytes=48 << 10, threads=1024)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"threads": 1056}, "1056 threads"),
        ({"shared_bytes": 50_000}, "50000 bytes of shared"),
        ({"by_kernel": {"first": FINE, "second": replace(FINE, registers=96)}}, "96 registers"),
        ({"blocks_in_y_or_z": 65536}, "65536 blocks along y or z"),
        ({"spill_bytes": 600}, "spills 600"),
    ],
)
def test_what_a_card_would_refuse_is_named(change, phrase):
    assert exceeded_limit(FINE) is None and phrase in exceeded_limit(replace(FINE, **change)).message


def test_a_candidate_that_cannot_launch_is_dropped_before_any_card_is_asked(context, need, tmp_path):
    need("ptxas", ptx.assembler())
    variant = Variant("tests/search/shapes_generator.py", "product")
    prepared = CaseFactory.of(context, context.tree, variant, tmp_path, 0).prepared(WorkloadSpec())
    card = context.on(build_only_device(context.executor, Backend.CUDA, "host-cuda-cuda_capability_86"))
    prepared = replace(prepared, context=card)
    calls = [f"split {var} {var} {var}t 48 GuardWithIf" for var in "xy"]
    calls += ["reorder xt yt x y", "gpu_threads xt", "gpu_threads yt", "gpu_blocks x", "gpu_blocks y"]
    schedule = tuple(Directive("out", 0, method, tuple(args)) for method, *args in map(str.split, calls))
    recipe = Recipe("Li2018", edited=directives.to_lines(schedule, prepared.builder.model(Recipe("Li2018"))))
    used = resources_of(card, prepared.builder.build(recipe).candidate.code, prepared.raced.workload)
    assert [own.threads for own in used.by_kernel.values()] == [used.threads] == [48 * 48] and used.blocks_in_y_or_z > 1
    evaluator = Evaluator(prepared, None, None, SearchSettings(), None, [], SearchStats())
    failure = evaluator.build(Proposal(Kind.AUTOSCHEDULER, recipe, ""), lambda: False)
    assert failure.kind is FailureKind.COMPILE and "2304 threads" in failure.message
