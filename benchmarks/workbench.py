"""Sets up the product's own machinery for a benchmark, in a store that is thrown away."""

import argparse
import ast
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS, MANUAL
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.measure.log_ratios import median_of, paired_log_ratio
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune.self_check import with_best_timer
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.context import RunContext, plain_context, plain_executor
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

REPOSITORY = Path(__file__).parents[1]
CALIBRATION = "benchmarks/pipelines/calibration_generator.py"
CUDA = "-cuda-cuda_capability_86"
# Those on which both Adams2019's and Anderson2021's default search ends, with a schedule, in well under a minute.
SIX = ("gaussian", "downsample", "gaussian_pyramid", "max_pool", "conv_layer", "sharpen")
EXAMPLES = (
    *SIX,
    "sum_reduction",
    "derivatives",
    "edge_strength",
    "bilateral_grid",
    "multiscale_loss",
    "local_laplacian",
)
_CPP_FILES = {"sharpen": "sharpen", "derivatives": "edges", "edge_strength": "edges"}


@contextmanager
def temporary_context(backend: Backend, kept: Path | None = None) -> Iterator[RunContext]:
    with (
        tempfile.TemporaryDirectory() as folder,
        plain_executor(store := Store((kept or Path(folder)).resolve())) as executor,
    ):
        context = plain_context(store, executor, SourceTree(REPOSITORY), select(executor, backend, None))
        context = with_best_timer(context, cold=False)
        for remark in (*context.device.notes, *context.device.cautions):
            print(remark, flush=True)
        yield context


def manual(
    context: RunContext, variant: Variant, given: WorkloadSpec | None = None
) -> tuple[PreparedVariant, Verified]:
    prepared = CaseFactory.of(context, context.tree, variant, context.executor.scratch, seed=0).prepared(
        given or WorkloadSpec()
    )
    verified = prepared.attempt(MANUAL)
    if not isinstance(verified, Verified):
        raise SystemExit(f"{variant}: {verified.failure}")
    return prepared, verified


def add_generator_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("generators", nargs="+", help="FILE, for its generators but not their presets, or FILE::NAME")
    parser.add_argument("--cxx", action="append", default=[], help="a compiler argument for C++ files")
    parser.add_argument("--estimates", type=ast.literal_eval, default={}, help="as a value of halide_estimates")


def with_flags(context: RunContext, cxx: list[str]) -> RunContext:
    return replace(context, tree=replace(context.tree, cxx=(("*", tuple(cxx)),)))


def variants(context: RunContext, arguments: list[str]) -> Iterator[Variant]:
    for argument in arguments:
        file, _, name = argument.partition("::")
        path = os.path.relpath(file, REPOSITORY)
        own = context.builder.pipelines.describe(context.tree, path).own
        yield from (
            Variant(path, generator.name)
            for generator in own
            if (generator.name == name if name else generator.base is None)
        )


def autoschedulers_for(context: RunContext) -> tuple[str, ...]:
    return tuple(
        autoscheduler.name for autoscheduler in AUTOSCHEDULERS if autoscheduler.suits(gpu=context.device.is_gpu)
    )


def settings_for(context: RunContext, budget: float | None, *, from_scratch: bool, seed: int = 0) -> SearchSettings:
    """As the plugin's, with `--halide-budget` or without."""
    settings = SearchSettings(autoschedulers_for(context), seed=seed, from_scratch=from_scratch)
    return settings if budget is None else replace(settings, budget=budget)


def example(name: str) -> Variant:
    file = f"{_CPP_FILES[name]}_generator.cpp" if name in _CPP_FILES else f"{name}_generator.py"
    return Variant(f"example_pipelines/{file}", name)


def race(
    prepared: PreparedVariant, before: Verified, after: Verified, processes: int = 5
) -> tuple[float, float, Ratio]:
    """Both medians, and the speedup, from fresh processes."""
    return race_each(prepared, [before], after, processes)[0]


def race_each(
    prepared: PreparedVariant, rivals: Sequence[Verified], ours: Verified, processes: int = 5
) -> list[tuple[float, float, Ratio]]:
    """As `race`, for each rival, with all of them in the same rounds."""
    entrants = {str(index): verified.candidate.code for index, verified in enumerate([*rivals, ours])}
    group, timings = Group(entrants, 0.2 * len(entrants)), []
    for _ in range(processes):
        if isinstance(
            process_samples := prepared.context.measurer.race([group], prepared.raced.workload, False), Failure
        ):
            raise SystemExit(f"{prepared.variant}: {process_samples}")
        timings.append([process_samples.timings[label].samples for label in entrants])
    *theirs, own = zip(*timings, strict=True)
    return [(median_of(their), median_of(own), combine(list(map(paired_log_ratio, their, own)))) for their in theirs]
