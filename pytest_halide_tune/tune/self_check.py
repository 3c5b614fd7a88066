"""Decides how CUDA samples are timed, by trying events against the synchronised wall clock."""

from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.devices.device import Backend, TimerOptions
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.signature import Span, with_estimates
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.workload.workload import Workload

TREE = SourceTree(Path(__file__).parent)
VARIANT = Variant("self_check_generator.py", "self_check")

# A chain of this many dependent steps takes milliseconds on any GPU, which dwarfs the cost of a launch and a wait.
_STEPS = 400_000
# One block.
_THREADS = 64
_SECONDS = 0.1
# Event time over wall time. Events on another stream than Halide's would see almost nothing.
_AGREEMENT = (0.85, 1.05)


def with_best_timer(context: RunContext, *, cold: bool) -> RunContext:
    if context.device.backend is not Backend.CUDA:
        return context
    if trouble := event_timing_problem(context):
        if cold:
            raise TuneError(f"--halide-cold needs CUDA events, but {trouble}.")
        caution = f"timing by the synchronised wall clock, since {trouble}"
        return context.on(replace(context.device, cautions=(*context.device.cautions, caution)))
    note = f"timing by CUDA events, which agree with the wall clock; L2 {'flushed' if cold else 'warm'}"
    return context.on(
        replace(context.device, timer_options=TimerOptions(events=True, cold=cold), notes=(*context.device.notes, note))
    )


def event_timing_problem(context: RunContext) -> str:
    """Empty if events can be trusted on every device."""
    build = context.builder_of(VARIANT, TREE).build(MANUAL)
    if isinstance(build, Failure):
        return f"the self-check does not build: {build}"
    code = build.candidate.code
    shape = with_estimates(context.inspector.signature(code), {"steps": _STEPS, "mixed": (Span(0, _THREADS),)})
    workload = Workload(shape, context.executor.scratch, "")
    for hardware in context.device.pool:
        timed = context.on(replace(context.device, pool=(hardware,), timer_options=TimerOptions(events=True)))
        try:
            process_samples = timed.measurer.race([Group({"self_check": code}, _SECONDS)], workload, False)
        except TuneError:
            continue  # The device itself is at fault. It is retired, or reported, when it is first given work.
        if isinstance(process_samples, Failure):
            return f"the self-check failed: {process_samples.message.splitlines()[0].rstrip('.')}"
        timing = process_samples.timings["self_check"]
        # The least wall time, since a busy host only ever adds to it.
        ratio = min(timing.samples) / min(timing.wall) if timing.device is None else timing.device / min(timing.wall)
        if not _AGREEMENT[0] < ratio < _AGREEMENT[1]:
            return f"the self-check failed: on device {hardware.index}, events measured {ratio:.0%} of the wall time"
    return ""
