"""The best time for a call, which is what a device can do however busy it was."""

import math
import time
from dataclasses import dataclass

from pytest_halide_tune.devices.device import Hardware, Stopwatch
from pytest_halide_tune.run.call import Loader, TimedJob

_BATCH_SECONDS = 5e-4


@dataclass(frozen=True)
class FastestJob(TimedJob):
    """By the races' own stopwatch. On a card, a launch and a wait take longer than moving many megabytes."""

    seconds: float
    stopwatch: Stopwatch
    hardware: Hardware

    def run(self) -> float:
        loader = Loader(self.linker, self.backend)
        loader.time_by(self.stopwatch, self.hardware)
        call = loader.call(self.code, self.workload)
        best = min(call.time().seconds for _ in range(2))
        batch, end = math.ceil(_BATCH_SECONDS / best), time.perf_counter() + self.seconds
        while time.perf_counter() < end:
            best = min(best, call.time(batch).seconds)
        return best
