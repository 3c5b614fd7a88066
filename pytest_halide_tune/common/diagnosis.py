"""Halide's errors, with the likely cause beside them. docs/troubleshooting.md has the longer story."""

import re

from pytest_halide_tune.common.failure import Failure, FailureKind

_MOST_LINES = 25

_GUARD = (
    "The generator schedules itself even under an autoscheduler. Guard that with `if not self.using_autoscheduler():`. "
    "Most schedules are taken off for you, but not that of an extern stage."
)
_CAUSES = {
    r"cannot auto-schedule function|has scheduling directive": _GUARD,
    r"In schedule for .*could not find split dimension": f"If only autoschedulers say this: {_GUARD}",
    r"you may need to specify|ArraySize is unspecified": "Set generator parameters with --halide-args or params=.",
    r"requires <\w+> but no compatible target": "The schedule is for a GPU. Choose one with --halide-device.",
    r"Did not understand Halide target": "Check their spelling in halide_features, or in the library's FEATURES.",
    r"can't be loaded: undefined symbol": "Name the source or archive that defines it in halide_externs.",
    r"CL_BUILD_PROGRAM_FAILURE|clBuildProgram failed": "The OpenCL driver rejects the kernel that Halide wrote.",
    r"^halide_error_requirement_failed": (
        "The pipeline calls require(), which can't be checked inside a kernel on this device. Check a scalar with "
        "add_requirement() instead, which runs on the host; clamp data, or use select()."
    ),
    r"folded storage dimension|fold factor .* is too small": (
        "fold_storage() leaves less room than the consumer reads at once, or the loop does not go through that "
        "dimension in order. With async(), such a schedule fails on some calls and hangs on others. Fold by more."
    ),
    r"CL_INVALID_WORK_(GROUP|ITEM)_SIZE": "The schedule has more GPU threads in a block than the device allows.",
    r"CL_OUT_OF_RESOURCES": "The schedule probably uses more shared memory or registers than the device has.",
    r"[Nn]eed an estimate|provide a valid estimate|provide an estimate": (
        "Set it in the generator, or with --halide-estimates, or with estimates= on the marker."
    ),
}
_ADVICE = {
    FailureKind.TIMEOUT: "The limits are --halide-build-timeout and --halide-run-timeout.",
    FailureKind.HANG: (
        "An async() producer and its consumer deadlock when fold_storage() leaves less room than the consumer reads at "
        "once. Fold by more, or drop one of the two."
    ),
    FailureKind.MEMORY: "The limit is --halide-memory-limit.",
    FailureKind.BUDGET: "Raise --halide-budget to let it finish.",
}


def explain(failure: Failure) -> str:
    message = failure.message or "Halide raised an error with no text, which is usually a fault in Halide itself."
    lines = message.splitlines()
    if len(lines) > _MOST_LINES and failure.kind is not FailureKind.GENERATOR:
        lines[_MOST_LINES - 5 : -5] = ["..."]
    lines += [cause for pattern, cause in _CAUSES.items() if re.search(pattern, message)]
    lines += filter(None, [_ADVICE.get(failure.kind)])
    stage = f" while {failure.stage}" if failure.stage and failure.kind in (FailureKind.CRASH, *_ADVICE) else ""
    return f"{failure.kind.value}{stage}: " + "\n".join(lines)
