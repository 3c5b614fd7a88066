from dataclasses import replace

import pytest

from pytest_halide_tune.build import ptx
from pytest_halide_tune.build.ptx import Resources
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import absent
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline import directives
from pytest_halide_tune.pipeline.directives import Directive
from pytest_halide_tune.search.allowance import Allowance
from pytest_halide_tune.search.attempts import Attempts
from pytest_halide_tune.verify.cases import CaseFactory, Given
from pytest_halide_tune.verify.resources import objection, resources_of

FINE = Resources(kernels=1, registers=64, spill_bytes=40, shared_bytes=48 << 10, threads=1024, launches=1)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"threads": 1056}, "1056 threads"),
        ({"shared_bytes": 50_000}, "50000 bytes of shared"),
        ({"registers": 96}, "96 registers"),
        ({"blocks_in_y_or_z": 65536}, "65536 blocks along y or z"),
        ({"spill_bytes": 600}, "spills 600"),
    ],
)
def test_what_a_card_would_refuse_is_named(change, phrase):
    assert objection(FINE) is None and phrase in objection(replace(FINE, **change)).message


def test_a_candidate_that_cannot_launch_is_dropped_before_any_card_is_asked(context, need, tmp_path):
    need("ptxas", ptx.assembler())
    variant = Variant("tests/search/shapes_generator.py", "product")
    subject = CaseFactory.of(context, context.tree, variant, tmp_path, 0).subject(Given())
    card = context.on(absent(context.executor, Backend.CUDA, "host-cuda-cuda_capability_86"))
    subject = replace(subject, context=card)
    calls = [f"split {one} {one} {one}t 48 GuardWithIf" for one in "xy"]
    calls += ["reorder xt yt x y", "gpu_threads xt", "gpu_threads yt", "gpu_blocks x", "gpu_blocks y"]
    schedule = tuple(Directive("out", 0, method, tuple(args)) for method, *args in map(str.split, calls))
    recipe = Recipe("Li2018", edited=directives.to_lines(schedule, subject.model("Li2018")))
    used = resources_of(card, subject.build(recipe).candidate.code, subject.raced.workload)
    assert (used.launches, used.threads) == (1, 48 * 48) and used.blocks_in_y_or_z > 1
    (setback,) = Attempts(subject, Allowance(600, 600, is_choosy=True), ()).run([recipe])
    assert setback.failure.kind is FailureKind.COMPILE and "2304 threads" in setback.failure.message
