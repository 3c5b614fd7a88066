"""Halide's errors, with the likely cause beside them. docs/troubleshooting.md has the longer story."""

import re
import textwrap
from collections.abc import Iterable

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.failure import Failure, FailureKind

_MOST_LINES = 25

_GUARD = (
    "The generator schedules itself even under an autoscheduler. Guard its schedule with "
    "`if not self.using_autoscheduler():` (in C++, `if (!using_autoscheduler())`)."
)
_CAUSES = {
    r"since it is scheduled|is not compute_root|partially specified schedules|already scheduled|since it has "
    r"partially|Cannot auto-schedule": _GUARD,
    r"CL_INVALID_WORK_(GROUP|ITEM)_SIZE": "The schedule has more GPU threads in a block than the device allows.",
    r"CL_OUT_OF_RESOURCES": "The schedule probably uses more shared memory or registers than the device has.",
    r"[Nn]eed an estimate|provide a valid estimate|provide an estimate": (
        "Set it in the generator, or with estimates= on the marker or halide_estimates in pytest's configuration."
    ),
}
_ADVICE = {
    FailureKind.TIMEOUT: "The limits are --halide-build-timeout and --halide-run-timeout.",
    FailureKind.MEMORY: "The limit is --halide-memory-limit.",
    FailureKind.BUDGET: "Raise --halide-budget to let it finish.",
}


def explain(failure: Failure, target: str = "") -> str:
    message = failure.message or "Halide raised an error with no text, which is usually a fault in Halide itself."
    lines = message.splitlines()
    if len(lines) > _MOST_LINES and failure.kind is not FailureKind.GENERATOR:
        lines[_MOST_LINES - 5 : -5] = ["..."]
    lines += [cause for pattern, cause in _CAUSES.items() if re.search(pattern, message)]
    lines += filter(None, [_ADVICE.get(failure.kind)])
    stage = f" while {failure.stage}" if failure.stage and failure.kind in (FailureKind.CRASH, *_ADVICE) else ""
    return f"{failure.kind.value}{stage}: " + "\n".join(lines)


def describe_setback(setback: Setback, target: str) -> str:
    return f"{setback.recipe}: " + textwrap.indent(explain(setback.failure, target), "    ").lstrip()


def list_setbacks(setbacks: Iterable[Setback], target: str) -> str:
    """Probes are left out: they only repeat their autoscheduler's trouble."""
    return "\n".join(describe_setback(one, target) for one in setbacks if not one.recipe.is_probe)
