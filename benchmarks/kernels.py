"""What the rules' CUDA schedules ask of a card, beside manual's and one-shot Anderson2021's. It needs no card.

With --verify, each of the rules' schedules is also checked on OpenCL.
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

from workbench import CUDA, add_generator_options, temporary_context, variants, with_flags

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.ptx import Resources
from pytest_halide_tune.compile.recipe import MANUAL, Recipe, with_cost_model
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import build_only_device, select
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.gpu_limits import exceeded_limit, resources_of
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

_SECONDS_FOR_ANDERSON = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--verify", action="store_true")
    parser.add_argument("--store", type=Path, help="keep it, so that nothing is built twice")
    options = parser.parse_args()
    print("launches in a call / shared bytes / registers / spilled bytes")
    with temporary_context(Backend.CPU, options.store) as host:
        host = with_flags(host, options.cxx)
        card = host.on(build_only_device(host.executor, Backend.CUDA, host.device.target + CUDA))
        given = WorkloadSpec(estimates=options.estimates)
        for variant in variants(host, options.generators):
            prepared = CaseFactory.of(host, host.tree, variant, host.executor.scratch, seed=0).prepared(given)
            print(f"{variant}: {'; '.join(compared(replace(prepared, context=card)))}", flush=True)
            if options.verify:
                prepared = replace(prepared, context=host.on(select(host.executor, Backend.OPENCL, None)))
                results = host.executor.map(prepared.attempt, by_rules(prepared))
                faults = "".join(f"\n    {result.failure}" for result in results if not isinstance(result, Verified))
                right = sum(isinstance(result, Verified) for result in results)
                print(f"  right on OpenCL: {right} of {len(results)}{faults}", flush=True)


def by_rules(prepared: PreparedVariant) -> list[Recipe]:
    editor, origin = Editor(prepared), Recipe(with_cost_model(gpu=True).name, by_rules=True)
    blank = editor.as_generated(origin)
    return [editor.recipe(origin, tree) for tree in composing.starts(blank, editor.machine)] if blank else []


def compared(prepared: PreparedVariant) -> list[str]:
    """The rules' is the likeliest that the search would let a card run."""
    context, anderson = prepared.context, with_cost_model(gpu=True)
    inline = plan.needs_inlining([anderson.name], prepared.builder)
    one_shot = plan.one_shot(anderson, SearchSettings(), context.device, inline)

    def measure(recipe: Recipe) -> Resources | Failure | None:
        deadline = time.monotonic() + (_SECONDS_FOR_ANDERSON if recipe == one_shot else math.inf)
        build = prepared.builder.build(recipe, lambda: time.monotonic() > deadline)
        return (
            build
            if isinstance(build, Failure)
            else resources_of(context, build.candidate.code, prepared.raced.workload)
        )

    theirs, by_hand, *ours = context.executor.map(measure, [one_shot, MANUAL, *by_rules(prepared)])
    admitted = [used for used in ours if not exceeded_limit(used)]
    assembled = sum(isinstance(used, Resources) for used in ours)
    return [
        f"rules {cell(next(iter(admitted or ours), None))}",
        f"manual {cell(by_hand)}",
        f"{anderson.name} {cell(theirs)}",
        f"of the rules' {len(ours)}, {assembled} assemble and {len(admitted)} are admitted",
    ]


def cell(used: Resources | Failure | None) -> str:
    if isinstance(used, Resources):
        return f"{used.launches} / {used.shared_bytes} / {used.registers} / {used.spill_bytes}"
    return used.kind.value if used else "none"


if __name__ == "__main__":
    main()
