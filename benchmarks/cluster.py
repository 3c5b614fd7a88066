"""Builds a minute on Ray against the local executor, on the same cores; and the costs that size a cluster."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from workbench import CUDA, REPOSITORY, SIX, example, manual, temporary_context

from pytest_halide_tune.compile.builder import Build, Builder
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.executor import usable_cores, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.executor.ray import connection
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.measure.screen import Entry
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.engine.screening import THOROUGH, screen
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import plain_executor

TARGET = f"x86-64-linux-avx2{CUDA}"
ANDERSON = Recipe("Anderson2021", {"parallelism": "80"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("throughput", "sizing"))
    parser.add_argument("--candidates", type=int, default=80)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    if options.what == "sizing":
        sizing(options.candidates)
        return
    for name in ("gaussian", "sharpen"):
        ratios = []
        for pair in range(options.pairs):
            runs = {}
            for on_ray in (False, True)[:: 1 if pair % 2 else -1]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    runs[on_ray] = fresh.submit(build_all, name, options.candidates, on_ray).result()
            (ours, _, local), (theirs, starting, ray) = runs[False], runs[True]
            if ours != theirs:
                raise SystemExit(f"{name}: Ray gave other objects.")
            ratios.append(local / ray)
            rates = f"local {60 * len(ours) / local:.0f} a minute, Ray {60 * len(ours) / ray:.0f}"
            print(f"{name}: {rates}: {ratios[-1]:.1%}, after {starting:.1f} s to start Ray", flush=True)
        print(f"{name}: the median is {statistics.median(ratios):.1%}")


def build_all(name: str, count: int, on_ray: bool) -> tuple[list[str], float, float]:
    """The objects, and the seconds to start and to build. The runtime and the generator's program come beforehand."""
    tree, variant, limits = SourceTree(REPOSITORY), example(name), Limits(300, usable_memory())
    with ExitStack() as cleanup:
        store = Store(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        executor = cleanup.enter_context(plain_executor(store))
        VariantBuilder(Builder(store, executor, limits), tree, variant, TARGET).build(MANUAL)
        start = time.monotonic()
        if on_ray:
            cleanup.enter_context(connection.private(usable_cores(), 0))
            from pytest_halide_tune.executor.ray.executor import RayExecutor

            executor = cleanup.enter_context(closing(RayExecutor(executor.scratch, None, executor.progress)))
        builder, started = Builder(store, executor, limits), time.monotonic()
        builds = executor.map(
            lambda recipe: VariantBuilder(builder, tree, variant, TARGET).build(recipe),
            plan.probes(ANDERSON, 0, range(count)),
        )
        ended = time.monotonic()
        if news := executor.news():
            raise SystemExit("\n".join(news))
    return (
        [result.candidate.code.pipeline for result in builds if isinstance(result, Build)],
        started - start,
        ended - started,
    )


def sizing(count: int) -> None:
    """One at a time: a core's seconds for a CUDA probe; and a device's for verifying and screening one, on the CPU."""
    print("example: seconds for a build, seconds on a device, their ratio")
    with temporary_context(Backend.CPU) as context:
        for name in SIX:
            prepared, anchor = manual(context, variant := example(name))
            VariantBuilder(context.builder, context.tree, variant, TARGET).build(MANUAL)
            start = time.monotonic()
            builds = [
                VariantBuilder(context.builder, context.tree, variant, TARGET).build(recipe)
                for recipe in plan.probes(ANDERSON, 0, range(count))
            ]
            building = (time.monotonic() - start) / sum(isinstance(result, Build) for result in builds)

            probes = plan.probes(Recipe("Adams2019", ANDERSON.params), 0, range(count))
            builds = [context.builder_of(variant).build(recipe) for recipe in probes]
            codes = list({result.candidate.code for result in builds if isinstance(result, Build)})
            start = time.monotonic()
            for code in codes:
                prepared.check(code, prepared.raced)
            screen(prepared, list(map(Entry, (anchor.candidate.code, *codes))), False, THOROUGH)
            on_a_device = (time.monotonic() - start) / len(codes)
            print(f"{name}: {building:.2f}, {on_a_device:.2f}, {building / on_a_device:.1f}", flush=True)


if __name__ == "__main__":
    main()
