"""Plants a slowdown in one Func at a time, and counts how often the first stage that is named holds that Func."""

import argparse
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from workbench import REPOSITORY, manual, race, temporary_context

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.explain.outline import FuncOutline
from pytest_halide_tune.explain.profiled_build import ProfiledBuild
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.decision import Role, Row
from pytest_halide_tune.measure.log_ratios import paired_log_ratio
from pytest_halide_tune.measure.race import Group, Timing
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.tune.explaining import profile_pair, profiled
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified

LEAST, AIM, MOST_STEPS, BUILD_SECONDS = 1.1, 1.15, 200, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, default=sorted(REPOSITORY.glob("example_pipelines/*_generator.py"))
    )
    parser.add_argument("--device", choices=[backend.value for backend in Backend], default="cpu")
    parser.add_argument("--funcs", type=int, default=8, help="for each generator, at most; evenly spread")
    options, stats = parser.parse_args(), Counter[str]()
    with temporary_context(Backend(options.device)) as context:
        for file in options.files:
            for planted, variant in with_planting(context, file):
                trials(planted, variant, options.funcs, stats)
    print(f"{context.device.name} ({options.device}): {dict(stats)}")


def with_planting(context: RunContext, file: Path) -> Iterator[tuple[RunContext, Variant]]:
    folder = context.executor.scratch / file.stem
    shutil.copytree(file.parent, folder, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(Path(__file__).parent / "pipelines" / "planting.py", folder)
    (folder / file.name).write_text(f"import planting\n{file.read_text()}")
    context = replace(context, tree=SourceTree(folder))
    own = context.builder.pipelines.describe(context.tree, file.name).own
    yield from ((context, Variant(file.name, generator.name)) for generator in own if generator.base is None)


def trials(context: RunContext, variant: Variant, most: int, stats: Counter[str]) -> None:
    plant(context, "")
    prepared, before = manual(context, variant)
    earlier = profiled(prepared, before.candidate)
    parts = [func for func in earlier.outline.funcs if not (func.is_input or func.is_wrapper)]
    for part in parts[:: math.ceil(len(parts) / most)]:
        result, details = trial(prepared, before, earlier, part)
        stats[result] += 1
        print(f"{variant}\t{part.title}\t{result}\t{details}", flush=True)


def plant(context: RunContext, planted: str) -> None:
    os.environ["PLANTED"] = planted
    context.builder.forget()


def after_seconds(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def glance(prepared: PreparedVariant, before: Code, after: Code) -> float:
    """A rough ratio, to tell whether a race is worth its time."""
    process_samples = prepared.context.measurer.race(
        [Group({"before": before, "after": after}, 0.1)], prepared.raced.workload, False
    )
    if isinstance(process_samples, Failure):
        raise SystemExit(f"{prepared.variant}: {process_samples}")
    return math.exp(
        paired_log_ratio(process_samples.timings["after"].samples, process_samples.timings["before"].samples).value
    )


def trial(prepared: PreparedVariant, before: Verified, earlier: ProfiledBuild, part: FuncOutline) -> tuple[str, str]:
    """The work is raised until the whole pipeline is 10% slower. A Func that is too small for that is left out."""
    steps = 2
    while True:
        plant(prepared.context, f"{part.name} {steps}")
        if isinstance(build := prepared.builder.build(MANUAL, after_seconds(BUILD_SECONDS)), Failure):
            return "left out", f"it does not build with {steps} steps"
        if build.candidate.code == before.candidate.code:
            return "left out", "Halide defines it, or it is a Tuple"
        if (ratio := glance(prepared, before.candidate.code, build.candidate.code)) >= LEAST:
            after = replace(before, candidate=build.candidate)
            _, seconds, speedup = race(prepared, before, after, processes=3)
            if (ratio := 1 / speedup.value) >= LEAST and speedup.high < 1:
                break
        if steps == MOST_STEPS:
            return "left out", f"{ratio:.2f}x at {steps} steps"
        steps = min(MOST_STEPS, math.ceil(steps * min(6, max(1.5, (AIM - 1) / max(ratio - 1, 0.01)))))
    profiled(prepared, after.candidate)
    rows = [
        Row(role, verified.candidate, verified.verification.placement, (Timing((seconds,), 1, 0),))
        for role, verified in ((Role.MANUAL, after), (Role.EARLIER_MANUAL, before))
    ]
    start = time.monotonic()
    profile = profile_pair(prepared, rows[0], rows[1], seconds / ratio, lambda: earlier)
    taken = time.monotonic() - start

    def holds_it(name: str, held: tuple[str, ...]) -> bool:
        return part.title in (name.partition(".update(")[0], *held)

    first, by_time = (
        profile.stages[0],
        max(profile.stages, key=lambda stage: stage.seconds - (stage.earlier_seconds or 0)),
    )
    result = "right" if profile.blamed and holds_it(first.name, first.holds) else "wrong"
    hint = "" if holds_it(by_time.name, by_time.holds) else f"; by time alone {by_time.name}"
    return result, f"{ratio:.2f}x; named {first.name}{hint}; {taken:.1f} s"


if __name__ == "__main__":
    main()
