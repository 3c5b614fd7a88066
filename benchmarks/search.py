"""The tuned schedule against manual, raced afresh, for any generator files. Also says where the search's time went."""

import argparse
import ast
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from workbench import REPOSITORY, manual, race, temporary_context

from pytest_halide_tune.build.recipe import AUTOSCHEDULERS, with_cost_model
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.search import search
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import Given
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Verified


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="+", help="FILE, for its generators but not their presets, or FILE::NAME")
    parser.add_argument("--device", type=Backend, default=Backend.CPU)
    parser.add_argument("--budget", type=float, help="seconds for each. Without it, the plugin's default search")
    parser.add_argument("--from-scratch", action="store_true")
    parser.add_argument("--one-shot", action="store_true", help="also race the cost model's own answer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cxx", action="append", default=[], help="a compiler argument for C++ files")
    parser.add_argument("--estimates", type=ast.literal_eval, default={}, help="as a value of halide_estimates")
    parser.add_argument("--store", type=Path, help="keep it, so that a larger budget goes on from here")
    options = parser.parse_args()
    with temporary_context(options.device, options.store) as context:
        context = replace(context, tree=replace(context.tree, cxx=(("*", tuple(options.cxx)),)))
        suited = tuple(one.name for one in AUTOSCHEDULERS if one.suits(gpu=context.device.is_gpu))
        settings = SearchSettings(suited, seed=options.seed, from_scratch=options.from_scratch)
        if options.budget is not None:  # As `--halide-budget` has it.
            settings = replace(settings, edits=10**9, budget=options.budget)
        print(f"{context.device.name}; each ratio is a time over tuned's", flush=True)
        given = Given(estimates=options.estimates)
        figures = [
            measure(context, one, given, settings, options.one_shot) for one in variants(context, options.generators)
        ]
    for name in ("manual", "one-shot", "timed"):
        if values := [one[name] for one in figures if one.get(name)]:
            print(f"{name}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")
    print(f"{sum(one['failed'] for one in figures):g} of {sum(one['tried'] for one in figures):g} edits failed")


def variants(context: RunContext, arguments: list[str]) -> Iterator[Variant]:
    for argument in arguments:
        file, _, name = argument.partition("::")
        path = os.path.relpath(file, REPOSITORY)
        own = context.builder.pipelines.describe(context.tree, path).own
        yield from (Variant(path, one.name) for one in own if (one.name == name if name else one.base is None))


def measure(
    context: RunContext, variant: Variant, given: Given, settings: SearchSettings, with_one_shot: bool
) -> dict[str, float]:
    subject, by_hand = manual(context, variant, given)
    start = time.monotonic()
    result = search(subject, settings, by_hand, None, False)
    seconds, tuned, tally = time.monotonic() - start, result.finalists[0], result.tally
    figures: dict[str, float] = {"tried": tally.tried, "timed": tally.timed, "failed": tally.failed}
    rivals = {"manual": by_hand}
    if with_one_shot:
        recipe = plan.one_shot(with_cost_model(gpu=context.device.is_gpu), settings, context.device, inline=False)
        rivals |= {"one-shot": found} if isinstance(found := subject.attempt(recipe), Verified) else {}
    print(f"{variant}: {tuned.candidate.recipe}")
    for label, rival in rivals.items():
        if rival.candidate.code == tuned.candidate.code:
            figures[label] = 1
            print(f"  {label}: the same code")
        else:
            theirs, ours, speedup = race(subject, rival, tuned)
            figures[label] = speedup.value
            print(f"  {label}: {duration(theirs)} to {duration(ours)}, {interval(speedup)}")
    spent = ", ".join(f"{name} {some:.0f}" for name, some in tally.seconds.items() if some >= 0.5)
    print(f"  {tally.timed} edits timed, {tally.failed} failed, {tally.stopped} stopped; {seconds:.0f} s: {spent}")
    if tally.first_answer is not None and settings.from_scratch:
        print(f"  the first correct schedule after {tally.first_answer:.1f} s")
    print("".join(f"    {change}\n" for change in tuned.candidate.changes), end="", flush=True)
    return figures


if __name__ == "__main__":
    main()
