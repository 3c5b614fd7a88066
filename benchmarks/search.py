"""The tuned schedule against manual, raced afresh, for any generator files. Also says where the search's time went."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from workbench import (
    REPOSITORY,
    add_generator_options,
    manual,
    race_each,
    settings_for,
    temporary_context,
    variants,
    with_flags,
)

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.engine.screening import THOROUGH, screen
from pytest_halide_tune.search.search import search
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import WorkloadSpec
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_generator_options(parser)
    parser.add_argument("--device", type=Backend, default=Backend.CPU)
    parser.add_argument("--budget", type=float, help="seconds for each. Without it, the plugin's default search")
    parser.add_argument("--from-scratch", action="store_true")
    parser.add_argument("--one-shot", action="store_true", help="also race the fastest autoscheduler's own answer")
    parser.add_argument(
        "--rival",
        choices=[autoscheduler.name for autoscheduler in AUTOSCHEDULERS],
        help="also race this one's own answer",
    )
    parser.add_argument("--patience", type=float, default=math.inf, help="seconds that each one-shot may take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", type=Path, help="keep it, so that a larger budget goes on from here")
    parser.add_argument("--against", type=Path, help="a checkout of another version, whose search follows each of ours")
    parser.add_argument("--its-budget", type=float, help="seconds for that version, if not ours")
    options = parser.parse_args()
    with temporary_context(options.device, options.store) as context:
        context = with_flags(context, options.cxx)
        settings = settings_for(context, options.budget, from_scratch=options.from_scratch, seed=options.seed)
        print(f"{context.device.name}; each ratio is a time over tuned's", flush=True)
        given = WorkloadSpec(estimates=options.estimates)
        one_shots = {"one-shot": settings.autoschedulers} if options.one_shot else {}
        one_shots |= {options.rival: (options.rival,)} if options.rival else {}
        figures = [
            measure(context, variant, given, settings, one_shots, options.patience) | other_version(variant, options)
            for variant in variants(context, options.generators)
        ]
    for name in ("manual", *one_shots, "timed", "the other's manual", "the other's timed"):
        if values := [figure[name] for figure in figures if figure.get(name)]:
            print(f"{name}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")
    print(
        f"{sum(figure['failed'] for figure in figures):g} of "
        f"{sum(figure['tried'] for figure in figures):g} edits failed"
    )


def other_version(variant: Variant, options: argparse.Namespace) -> dict[str, float]:
    """Runs that checkout's own copy of this script."""
    if not (checkout := options.against and options.against.resolve()):
        return {}
    command = [
        sys.executable,
        checkout / "benchmarks" / "search.py",
        f"{REPOSITORY / variant.path}::{variant.generator}",
    ]
    command += [f"--device={options.device.value}", f"--seed={options.seed}", f"--estimates={options.estimates}"]
    command += [*(f"--cxx={flag}" for flag in options.cxx), *["--from-scratch"] * options.from_scratch]
    if budget := options.its_budget or options.budget:
        command.append(f"--budget={budget}")
    if options.store:
        command.append(f"--store={options.store}-other")
    text = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(checkout)})
    print("".join(f"  the other: {line}\n" for line in re.findall(r"^  (\S.*)", text, re.M)), end="", flush=True)
    return {
        f"the other's {name}": float(value) for name, value in re.findall(r"^(\w+): geometric mean (\S+),", text, re.M)
    }


def measure(
    context: RunContext,
    variant: Variant,
    given: WorkloadSpec,
    settings: SearchSettings,
    one_shots: dict[str, tuple[str, ...]],
    patience: float,
) -> dict[str, float]:
    context.builder.pipelines.reader(context.tree, variant)
    start, by_the_clock = time.monotonic(), context.executor.clock()
    prepared, by_hand = manual(context, variant, given)
    result = search(prepared, settings, by_hand, None, False, by_the_clock)
    seconds, tuned, stats = time.monotonic() - start, result.finalists[0], result.stats
    figures: dict[str, float] = {"tried": stats.tried, "timed": stats.timed, "failed": stats.failed}
    rivals = {"manual": by_hand}
    print(f"{variant}: {tuned.candidate.recipe}")
    for label, autoschedulers in one_shots.items():
        if best := best_one_shot(prepared, replace(settings, autoschedulers=autoschedulers), patience):
            rivals[label] = best
    others = {label: verified for label, verified in rivals.items() if verified.candidate.code != tuned.candidate.code}
    raced = dict(zip(others, race_each(prepared, list(others.values()), tuned), strict=True)) if others else {}
    for label, rival in rivals.items():
        if label in raced:
            theirs, ours, speedup = raced[label]
            figures[label] = speedup.value
            print(f"  {rival.candidate.recipe}: {duration(theirs)} to {duration(ours)}, {interval(speedup)}")
        else:
            figures[label] = 1
            print(f"  {label}: the same code")
    spent = ", ".join(f"{name} {some:.0f}" for name, some in stats.seconds.items() if some >= 0.5)
    print(f"  {stats.timed} edits timed, {stats.failed} failed, {stats.stopped} stopped; {seconds:.0f} s: {spent}")
    if stats.first_answer is not None and settings.from_scratch:
        print(f"  the first correct schedule after {stats.first_answer:.1f} s")
    print("".join(f"    {change}\n" for change in tuned.candidate.changes), end="", flush=True)
    return figures


def best_one_shot(prepared: PreparedVariant, settings: SearchSettings, patience: float) -> Verified | None:
    inline = plan.needs_inlining(settings.autoschedulers, prepared.builder)
    recipes = plan.recipes(replace(settings, probes=0), prepared.context.device, inline=inline)
    answers, deadline = [], time.monotonic() + patience
    attempt = partial(prepared.attempt, give_up=lambda: time.monotonic() > deadline)
    for result in prepared.context.executor.map(attempt, recipes):
        if isinstance(result, Verified):
            answers.append(result)
        else:
            print(f"  {result.recipe} gives no answer: {explain(result.failure).splitlines()[0]}")
    entries = [Entry(answer.candidate.code, is_trusted=True) for answer in answers]
    times = screen(prepared, entries, False, THOROUGH) if answers else {}
    ran = {index: found for index, entry in enumerate(entries) if isinstance(found := times[entry.code], ScreenResult)}
    return answers[min(ran, key=lambda index: ran[index].log_ratio)] if ran else None


if __name__ == "__main__":
    main()
