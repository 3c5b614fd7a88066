"""Candidates a minute: ours against the recipe of Halide's autotuning script, on the same cores and schedules.

The script's recipe is a static library with its own runtime, built in parallel, linked to RunGenMain, and run one at a
time. It gets a compiled generator and a compiled RunGenMain for nothing, as we get a compiled generator.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from against_rungen import compile_rungen
from workbench import CUDA, example, manual, temporary_context

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.compilers import cxx_compiler
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import Recipe, with_cost_model
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend import wheel
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.engine.screening import THOROUGH, screen
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Verified

# The script takes only C++ generators.
VARIANT = example("sharpen")
EMITTED = "stmt,assembly,static_library,c_header,registration,schedule,featurization"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=Backend, default=Backend.CPU, help="cuda only builds, and needs no card")
    parser.add_argument("--candidates", type=int, default=16)
    options = parser.parse_args()
    runs = options.device is not Backend.CUDA
    with temporary_context(options.device if runs else Backend.CPU) as context:
        target = context.device.target + CUDA * (not runs)
        prepared, anchor = manual(context, VARIANT)
        recipes = distinct_probes(context, target, options.device, options.candidates)
        if runs:
            compile_rungen(context.executor.scratch)

        def ours() -> int:
            if not runs:
                builds = context.executor.map(
                    lambda recipe: VariantBuilder(context.builder, context.tree, VARIANT, target).build(recipe), recipes
                )
                return sum(isinstance(result, Build) for result in builds)
            attempts = context.executor.map(prepared.attempt, recipes)
            codes = [result.candidate.code for result in attempts if isinstance(result, Verified)]
            times = screen(prepared, list(map(Entry, (anchor.candidate.code, *codes))), False, THOROUGH)
            return sum(isinstance(times[code], ScreenResult) for code in codes)

        rates = [per_minute(ours), per_minute(lambda: script(context, target, recipes, runs))]
    print(
        f"{options.device.value}: ours {rates[0]:.1f}, the script's {rates[1]:.1f} a minute: {rates[0] / rates[1]:.2f}x"
    )


def distinct_probes(context: RunContext, target: str, backend: Backend, count: int) -> list[Recipe]:
    """We would skip a repeated schedule, and the script would not. Found in another store, to keep this one cold."""
    base = Recipe(
        with_cost_model(gpu=backend is not Backend.CPU).name, {"parallelism": "80" if CUDA in target else "2"}
    )
    found: dict[str, Recipe] = {}
    with temporary_context(Backend.CPU) as other:

        def build(recipe: Recipe) -> None:
            if len(found) < count and isinstance(
                made := VariantBuilder(other.builder, context.tree, VARIANT, target).build(recipe, known=set(found)),
                Build,
            ):
                found[digest.short(made.features)] = recipe

        other.executor.map(build, plan.probes(base, 0, range(10 * count)))
    return list(found.values())[:count]


def per_minute(work: Callable[[], int]) -> float:
    with tempfile.TemporaryDirectory() as cold:
        os.environ["POCL_CACHE_DIR"] = cold
        start = time.monotonic()
        done = work()
        print(f"{done} in {time.monotonic() - start:.1f} s", flush=True)
        return 60 * done / (time.monotonic() - start)


def script(context: RunContext, target: str, recipes: Sequence[Recipe], runs: bool) -> int:
    program = context.builder.pipelines.program(context.tree, VARIANT)
    assert program
    environment = os.environ | {"LD_LIBRARY_PATH": str(wheel.library("libHalide.so").parent)}
    rungen = context.executor.scratch / "RunGenMain.o"

    def build(recipe: Recipe) -> Path | None:
        folder = Path(tempfile.mkdtemp(dir=context.executor.scratch))
        plugin = ["-p", str(wheel.autoscheduler_library(recipe.scheduler)), f"autoscheduler={recipe.scheduler}"]
        params = [f"autoscheduler.{name}={value}" for name, value in recipe.params.items()]
        generate = [
            str(program.path),
            "-g",
            VARIANT.generator,
            "-f",
            "one",
            "-o",
            ".",
            "-e",
            EMITTED,
            f"target={target}",
        ]
        link = [
            *cxx_compiler(),
            "-O3",
            str(rungen),
            "one.registration.cpp",
            "one.a",
            "-o",
            "bench",
            "-ldl",
            "-lpthread",
        ]
        for command in [[*generate, *plugin, *params], link][: 1 + runs]:
            if subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode:
                return None
        return folder / "bench"

    built = [path for path in context.executor.map(build, recipes) if path]
    if not runs:
        return len(built)
    environment |= context.device.hardware.environment
    timings = (
        subprocess.run([path, "--estimate_all", "--benchmarks=all"], env=environment, capture_output=True)
        for path in built
    )
    return sum(timing.returncode == 0 for timing in timings)


if __name__ == "__main__":
    main()
