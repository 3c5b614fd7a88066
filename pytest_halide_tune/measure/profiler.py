"""Times the stages of candidates side by side, to explain a difference between them."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.measure.rounds import rounds
from pytest_halide_tune.measure.stage_timer import FuncTimer, KernelTimer, StageMeasurement, Stages
from pytest_halide_tune.measure.throttle import ThrottleGuard
from pytest_halide_tune.runtime.call import Loader, WorkloadJob
from pytest_halide_tune.store.objects import Code

# Of one candidate's turn, when it is sampled.
_TURN_SECONDS = 0.01


@dataclass(frozen=True)
class ProfileJob(WorkloadJob):
    """Gives each entrant's stages in each of its turns. Kernels are timed in ordinary builds, Funcs in profiled."""

    IS_TIMED = True
    entrants: Mapping[str, Code]
    by_kernel: bool
    seconds: float

    def reads(self) -> list[Path]:
        return [*super().reads(), *(path for code in self.entrants.values() for path in self.linker.needs(code))]

    def run(self) -> list[dict[str, Stages]]:
        timer = KernelTimer(self.linker) if self.by_kernel else FuncTimer(self.linker, sampling=True)
        loader = Loader(self.linker, self.backend)
        loader.share_heap()
        calls = {label: loader.call(code, self.workload) for label, code in self.entrants.items()}
        # A first call can take many times as long, and would make the turns too short to sample.
        warm = {label: min(call.time().wall for _ in range(2)) for label, call in calls.items()}
        end, turns = time.perf_counter() + self.seconds, list[dict[str, Stages]]()

        def turn(label: str) -> Stages:
            return timer.time(calls[label], 1 if self.by_kernel else math.ceil(_TURN_SECONDS / warm[label]))[1]

        for taken in rounds(lambda: [] if turns and time.perf_counter() > end else [*calls], turn, ThrottleGuard(None)):
            turns.append(taken)
        return turns


def typical(turns: Sequence[Stages], *, by_kernel: bool) -> Stages:
    """One kernel that was kept waiting can outweigh all its other launches. A sampled Func may miss most turns."""
    middle, stages = statistics.median if by_kernel else statistics.fmean, {}
    for name in dict.fromkeys(name for turn in turns for name in turn):
        taken = [turn.get(name, StageMeasurement()) for turn in turns]
        stages[name] = StageMeasurement(
            middle([stage.seconds for stage in taken]),
            middle([stage.thread_seconds for stage in taken]),
            statistics.fmean(stage.allocations for stage in taken),
            max(stage.peak_bytes for stage in taken),
        )
    return stages
