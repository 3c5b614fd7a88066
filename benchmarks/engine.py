"""What a candidate costs a GPU search besides its compiling and its kernels, and how busy the builders are kept.

Give it small workloads. On the emulated card, run it under scripts/emulated-cuda: these are the host's times.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from workbench import add_generator_options, manual, settings_for, temporary_context, variants, with_flags

from pytest_halide_tune.common.progress import Progress
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.executor import Executor
from pytest_halide_tune.measure.screen import Screening
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.search.search import search
from pytest_halide_tune.verify.cases import WorkloadSpec


class WatchedExecutor(Executor):
    # In screenings, but neither in the driver's compiler nor in a call of a candidate.
    idle_seconds = 0.0

    def run(self, *job: Any, **options: Any) -> Any:
        start = self.own_clock()
        if isinstance(result := super().run(*job, **options), Screening):
            self.idle_seconds += self.own_clock() - start - result.busy_seconds
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--budget", type=float, default=30)
    options = parser.parse_args()
    with temporary_context(Backend.CUDA) as context:
        executor = WatchedExecutor(context.executor.scratch, context.executor.workers, Progress())
        runner = Runner(context.store, executor, context.device, context.runner.limits)
        context = replace(with_flags(context, options.cxx), runner=runner)
        for variant in variants(context, options.generators):
            prepared, by_hand = manual(context, variant, WorkloadSpec(estimates=options.estimates))
            start, executor.idle_seconds = time.monotonic(), 0.0
            stats = search(
                prepared, settings_for(context, options.budget, from_scratch=False), by_hand, None, False
            ).stats
            spent = defaultdict(float, stats.seconds)
            own = context.executor.workers * (spent["proposing"] + spent["verifying"] + spent["saving"])
            busy = spent["compiling"] + spent["autoschedulers"]
            print(
                f"{variant}: {stats.timed} edits timed. For each, {1000 * executor.idle_seconds / stats.timed:.0f} ms "
                f"in the worker, and {1000 * own / stats.timed:.0f} ms to propose, save and verify. The builders "
                f"were busy for {busy / (time.monotonic() - start - spent['choosing']):.0%} of the search.",
                flush=True,
            )
        executor.close()


if __name__ == "__main__":
    main()
