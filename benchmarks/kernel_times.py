"""The time of each kernel of the manual schedules, by CUDA events. It prints a line of JSON for each kernel.

Under scripts/emulated-cuda these are the modelled times.
"""

import argparse
import json
from pathlib import Path

from workbench import add_generator_options, manual, temporary_context, variants, with_flags

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.measure.profiler import ProfileJob, typical
from pytest_halide_tune.measure.stage_timer import ELSEWHERE
from pytest_halide_tune.verify.cases import WorkloadSpec
from pytest_halide_tune.verify.context import RunContext

_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--store", type=Path, help="keep the builds here")
    options = parser.parse_args()
    with temporary_context(Backend.CUDA, options.store) as context:
        context = with_flags(context, options.cxx)
        for variant in variants(context, options.generators):
            measure(context, variant, WorkloadSpec(estimates=options.estimates))


def measure(context: RunContext, variant: Variant, given: WorkloadSpec) -> None:
    prepared, verified = manual(context, variant, given)
    runner, code = context.runner, verified.candidate.code
    job = ProfileJob(runner.linker, Backend.CUDA, code, prepared.raced.workload, {"manual": code}, True, _SECONDS)
    if isinstance(found := runner.run(job, runner.limits), Failure):
        raise SystemExit(f"{variant}: {found}")
    for kernel, stage in typical([turn["manual"] for turn in found], by_kernel=True).items():
        if kernel != ELSEWHERE:
            row = {"pipeline": str(variant), "kernel": kernel, "seconds": stage.seconds}
            print(json.dumps(row | {"device": context.device.name, "emulated": context.device.emulated}), flush=True)


if __name__ == "__main__":
    main()
