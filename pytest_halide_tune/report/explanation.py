"""A profile in words: the stages that account for a slowdown, and the table of them all."""

import textwrap
from collections.abc import Iterator, Sequence

from pytest_halide_tune.common.units import duration, size
from pytest_halide_tune.explain.changes import Comparison, FuncChange, Kind
from pytest_halide_tune.explain.stages import Profile, Stage
from pytest_halide_tune.tune.kernel_use import KernelUse

_MOST_CHANGES = 4
_MOST_NAMES = 6
_LONGEST_STAGES = 3


def headline(profile: Profile) -> str:
    """To follow "manual regressed"."""
    return f" in {_listed([stage.name for stage in profile.blamed])}" if profile.blamed else ""


def explain(profile: Profile) -> str:
    lines, comparison = list[str](), profile.comparison
    for stage in profile.blamed:
        earlier = f"{duration(stage.earlier_seconds)} earlier" if stage.earlier_seconds is not None else ""
        times = f"{duration(stage.seconds)} now, {earlier or 'and no stage of its own earlier'}"
        lines.append(f"{stage.name}: {times}; {stage.blame:.0%} of the slowdown.")
        lines += _indented(_changes(stage.changes, stage))
        if comparison and comparison.changes and stage.is_a_func and not stage.changes:
            lines.append("  Its own definition and schedule are the same.")
    if profile.stages and not profile.blamed:
        longest = sorted(profile.stages, key=lambda stage: -stage.seconds)[:_LONGEST_STAGES]
        lines.append(
            f"The longest stages now: {', '.join(f'{stage.name} {duration(stage.seconds)}' for stage in longest)}."
        )
    if comparison:
        lines += _the_rest(comparison, {change for stage in profile.blamed for change in stage.changes})
    return "\n".join([*lines, *profile.gaps])


def _the_rest(comparison: Comparison, said: set[FuncChange]) -> Iterator[str]:
    if others := [change for change in comparison.changes if change not in said]:
        yield "Changed elsewhere:"
        yield from _indented(_changes(others, None))
    if comparison.renames:
        yield f"Renamed: {_listed([f'{was} to {now}' for was, now in comparison.renames])}."
    if not comparison.changes and comparison.surroundings:
        yield "The code changed and the source did not, so Halide or the target did."
    elif not comparison.changes:
        yield (
            "No definition or schedule changed, nor did Halide or the target. Look at what the pipeline embeds or "
            "calls, at its requirements, and at HL_LLVM_ARGS."
        )
    yield from comparison.surroundings


def _changes(changes: Sequence[FuncChange], stage: Stage | None) -> Iterator[str]:
    for change in sorted(changes, key=lambda change: list(Kind).index(change.kind))[:_MOST_CHANGES]:
        func = change.title
        if stage and change.title in stage.holds:
            func += f", which is computed within {stage.name},"
        yield {
            Kind.DEFINITION: f"{func} has another definition:",
            Kind.SCHEDULE: f"{func} has another schedule:",
            Kind.ADDED: f"{func} is new:",
            Kind.REMOVED: f"{func} is gone.",
            Kind.CONSTRAINTS: "The buffers have other constraints:",
        }[change.kind]
        is_a_list = change.kind in (Kind.SCHEDULE, Kind.CONSTRAINTS)
        labels = ("drops", "adds ") if is_a_list else ("was", "now")
        yield from (f"  {label} {text}" for label, text in zip(labels, (change.was, change.now), strict=True) if text)
    if len(changes) > _MOST_CHANGES:
        yield f"... and {len(changes) - _MOST_CHANGES} more changes"


def _indented(lines: Iterator[str]) -> list[str]:
    return [textwrap.indent(line, "  ") for line in lines]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return ", ".join(names[:_MOST_NAMES]) + more


def cells(profile: Profile) -> list[list[str]]:
    """The header, and then a line for each stage."""
    header = ["kernel" if profile.by_kernel else "stage", "time", "earlier", "share", "threads"]
    lines = [[*header, "allocations", "peak memory", "computed within it"]]
    for other in sorted(profile.stages, key=lambda stage: -stage.seconds):
        lines.append(
            [
                other.name,
                duration(other.seconds) if other.seconds else "",
                duration(other.earlier_seconds or None),
                f"{other.seconds / (profile.seconds or 1):.1%}",
                f"{other.threads:.{0 if profile.by_kernel else 1}f}" if other.threads else "",
                f"{other.allocations:.0f}",
                size(other.peak_bytes),
                _listed(other.holds),
            ]
        )
    used = [index for index, name in enumerate(lines[0]) if any(line[index] for line in lines[1:])]
    return [[line[index] for index in used] for line in lines]


def kernel_cells(kernels: Sequence[KernelUse]) -> list[list[str]]:
    header = ["kernel", "blocks", "threads", "registers", "spilled", "shared memory", "occupancy"]
    lines = (
        [
            kernel.name,
            *map(str, (kernel.blocks, kernel.threads, kernel.registers)),
            size(kernel.spill_bytes),
            size(kernel.shared_bytes),
            f"{kernel.occupancy:.0%}",
        ]
        for kernel in kernels
    )
    return [header, *lines]
