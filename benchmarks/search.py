"""The tuned schedule against the autoscheduler's one-shot default and against manual, raced afresh."""

import argparse
import statistics
from pathlib import Path

from workbench import SIX, example, manual, race, temporary_context

from pytest_halide_tune.build.recipe import AUTOSCHEDULERS, with_cost_model
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.search import search
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.subject import Verified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=Backend, default=Backend.CPU)
    parser.add_argument("--budget", type=float, default=300, help="seconds for each variant")
    parser.add_argument("--store", type=Path, help="keep it, so that a larger budget goes on from here")
    parser.add_argument("examples", nargs="*", default=SIX)
    options = parser.parse_args()
    gains: dict[str, list[float]] = {"one-shot": [], "manual": []}
    with temporary_context(options.device, options.store) as context:
        suited = tuple(one.name for one in AUTOSCHEDULERS if one.suits(gpu=context.device.is_gpu))
        # As `pytest --halide-tune --halide-budget=SECONDS` has them.
        settings = SearchSettings(suited, edits=10**9, budget=options.budget)
        default = plan.one_shot(with_cost_model(gpu=context.device.is_gpu), settings, context.device, inline=False)
        print(f"{context.device.name}; one-shot is {default}; each ratio is its time over tuned's", flush=True)
        for name in options.examples:
            subject, by_hand = manual(context, example(name))
            tuned = search(subject, settings, None, False).finalists[0]
            rivals = {"one-shot": subject.attempt(default), "manual": by_hand}
            line = f"{name}: {tuned.candidate.recipe}"
            for label, rival in rivals.items():
                if isinstance(rival, Verified):
                    theirs, ours, speedup = race(subject, rival, tuned)
                    gains[label].append(speedup.value)
                    line += f" | {label} {duration(theirs)} to {duration(ours)}, {interval(speedup)}"
                else:
                    line += f" | {label} fails"
            print(line, flush=True)
    for label, values in gains.items():
        if values:
            print(f"geometric mean over {label}, of {len(values)}: {statistics.geometric_mean(values):.2f}x")


if __name__ == "__main__":
    main()
