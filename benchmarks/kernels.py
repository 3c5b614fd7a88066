"""What CUDA schedules do on the emulated card: ours, the expert's and one-shot Anderson2021's.

Run it under scripts/emulated-cuda. The counts hold on any card; the times are modelled, and are not a GPU's.
"""

import argparse
import ast
import json
import math
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from workbench import add_generator_options, settings_for, temporary_context, variants, with_flags

from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe, with_cost_model
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.search import search
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified
from pytest_halide_tune.verify.verification import ReferenceJob
from pytest_halide_tune.workload import dtypes

Counts = dict[str, float]

_LINE = (
    "{microseconds:8.1f} us; {kernels} kernels, {sectors:.2f}x the least sectors, {bank_conflicts} bank conflicts, "
    "{multiply_adds:.1%} multiply-adds, {registers} registers, {spill_bytes} bytes spilled"
)
_SECTOR_BYTES = 32
_ANDERSON = with_cost_model(gpu=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--params", type=ast.literal_eval, default={}, help="a dict of generator parameters")
    parser.add_argument(
        "--budget", type=float, help="search from scratch, in place of taking the rules' first schedule"
    )
    parser.add_argument("--from-manual", action="store_true", help="let the search start from the expert's too")
    parser.add_argument(
        "--patience", type=float, default=60, help="seconds to build and verify Anderson2021's; 0 leaves it out"
    )
    parser.add_argument("--store", type=Path, help="keep it, so that nothing is built twice")
    parser.add_argument("--json", type=Path, help="write the figures there too")
    options, figures = parser.parse_args(), {}
    with temporary_context(Backend.CUDA, options.store) as context:
        context, given = with_flags(context, options.cxx), WorkloadSpec(estimates=options.estimates)
        settings = options.budget and settings_for(context, options.budget, from_scratch=not options.from_manual)
        for variant in variants(context, options.generators):
            print(variant, flush=True)
            cases = CaseFactory.of(
                context, context.tree, replace(variant, params=options.params), context.executor.scratch, 0
            )
            figures[variant.generator] = compared(cases.prepared(given), settings, options.patience)
    pairs = [(found["ours"], found["expert"]) for found in figures.values() if found.keys() >= {"ours", "expert"}]
    if ratios := [own["microseconds"] / experts["microseconds"] for own, experts in pairs if experts["kernels"]]:
        print(f"ours over the expert's: geometric mean {statistics.geometric_mean(ratios):.2f}, most {max(ratios):.2f}")
    if options.json:
        options.json.write_text(json.dumps(figures))


def compared(prepared: PreparedVariant, settings: SearchSettings | None, patience: float) -> dict[str, Counts]:
    """Prints a line for each schedule, and gives the counts of those that verify."""
    context, recipes = prepared.context, {"ours": ours(prepared, settings), "expert": MANUAL}
    if patience:
        inline = plan.needs_inlining([_ANDERSON.name], prepared.builder)
        recipes[_ANDERSON.name] = plan.one_shot(_ANDERSON, SearchSettings(), context.device, inline)

    def attempt(label: str) -> Verified | FailedCandidate:
        deadline = time.monotonic() + (patience if label == _ANDERSON.name else math.inf)
        return prepared.attempt(recipes[label], lambda: time.monotonic() > deadline)

    figures = {}
    for label, result in zip(recipes, context.executor.map(attempt, recipes), strict=True):
        if isinstance(result, Verified):
            figures[label] = counts_of(prepared.raced.workload.shape, launches_of(prepared, result.candidate.code))
            print(f"  {label:13}", _LINE.format(**figures[label]), flush=True)
        elif not result.failure.lacks_manual:
            print(f"  {label:13}", str(result.failure).splitlines()[0], flush=True)
    return figures


def ours(prepared: PreparedVariant, settings: SearchSettings | None) -> Recipe:
    if settings:
        manual = None if settings.from_scratch else prepared.attempt(MANUAL)
        result = search(prepared, settings, manual if isinstance(manual, Verified) else None, None, False)
        print(f"  {result.stats.failed} of {result.stats.tried} edits failed to build or launch")
        return result.finalists[0].candidate.recipe
    editor, origin = Editor(prepared), Recipe(_ANDERSON.name, by_rules=True)
    blank = editor.as_generated(origin)
    assert blank
    return editor.recipe(origin, next(composing.starts(blank, editor.machine)))


def launches_of(prepared: PreparedVariant, code: Code) -> list[Counts]:
    """The card's counters for one call."""
    context, workload = prepared.context, prepared.raced.workload
    with tempfile.TemporaryDirectory(dir=workload.folder) as folder:
        job, file = (
            ReferenceJob(context.runner.linker, Backend.CUDA, code, workload, Path(folder), False),
            Path(folder, "counters"),
        )
        file.touch()
        context.executor.run(job, context.runner.limits, environment={"EMULATED_CUDA_COUNTERS": str(file)})
        return list(map(json.loads, file.read_text().splitlines()))


def counts_of(shape: Signature, launches: list[Counts]) -> Counts:
    def total(key: str) -> float:
        return sum(launch[key] for launch in launches)

    buffers = [*shape.inputs, *shape.outputs]
    values = {buffer: math.prod(buffer.array_shape) for buffer in buffers}
    least_bytes = sum(count * dtypes.numpy_type(buffer.type).itemsize for buffer, count in values.items())
    return {key: total(key) for key in ("bank_conflicts", "spill_bytes")} | {
        "microseconds": 1e6 * total("seconds"),
        "kernels": len(launches),
        "sectors": total("global_sectors") * _SECTOR_BYTES / least_bytes,
        "multiply_adds": total("multiply_adds") / max(total("instructions"), 1),
        "instructions_by_value": total("instructions") / values[buffers[-1]],
        "registers": max((launch["registers"] for launch in launches), default=0),
    }


if __name__ == "__main__":
    main()
