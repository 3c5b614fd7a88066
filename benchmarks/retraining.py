"""Runs --halide-retrain on six examples. Then races the one-shot search before and after, on those and on others."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workbench import REPOSITORY, SIX, example, manual, race, temporary_context

from pytest_halide_tune.common.units import duration
from pytest_halide_tune.compile.recipe import with_cost_model
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.retrain.ledger import Ledgers
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.prepared_variant import Verified

LEFT_OUT = ("derivatives", "edge_strength", "sum_reduction")


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other arguments go to pytest.")
    parser.add_argument("--device", type=Backend, default=Backend.CPU)
    parser.add_argument("--store", type=Path, help="keep it, so that another run goes on from here")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        store = (options.store or Path(folder)).resolve()
        items = [f"{variant.path}::{variant.generator}" for variant in map(example, SIX)]
        settings = [
            f"--halide-device={options.device.value}",
            f"--halide-store={store}",
            "--halide-autoschedulers=none",
        ]
        command = [sys.executable, "-m", "pytest", "--halide-retrain", "-q", *settings, *items, *for_pytest]
        subprocess.run(command, cwd=REPOSITORY, check=True)
        with temporary_context(options.device, store) as context:
            if not (promoted := Ledgers(context.store).current(context.device_kind)):
                raise SystemExit("No weights were promoted.")
            autoscheduler = with_cost_model(gpu=context.device.is_gpu)
            recipes = [
                plan.one_shot(autoscheduler, SearchSettings(weights=weights), context.device, False)
                for weights in ("", promoted)
            ]
            for title, names in (("trained on", SIX), ("left out", LEFT_OUT)):
                gains = []
                for name in names:
                    prepared, _ = manual(context, example(name))
                    before, after = context.executor.map(prepared.attempt, recipes)
                    if isinstance(before, Verified) and isinstance(after, Verified):
                        earlier, later, speedup = race(prepared, before, after)
                        gains.append(speedup.value)
                        print(f"{name}: {duration(earlier)} to {duration(later)}, {interval(speedup)}", flush=True)
                    else:
                        print(f"{name}: fails {'after' if isinstance(before, Verified) else 'before'}", flush=True)
                print(f"{title}, geometric mean of {len(gains)}: {statistics.geometric_mean(gains):.2f}x", flush=True)


if __name__ == "__main__":
    main()
