"""Measures the memory that a candidate allocates for itself."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.runtime.call import WorkloadJob
from pytest_halide_tune.runtime.linking import Linker


def load_meter(linker: Linker) -> ctypes.CDLL:
    return ctypes.CDLL(str(linker.compile_c(Path(__file__).with_suffix(".c"), "-pthread")))


@dataclass(frozen=True)
class PeakMemory:
    bytes: int


@dataclass(frozen=True)
class PeakMemoryJob(WorkloadJob):
    threads: int

    def run(self) -> PeakMemory:
        call, meter = self._call(self.workload), load_meter(self.linker)
        runtime = call.runtime.library
        defaults = (runtime.halide_default_malloc, runtime.halide_default_free, runtime.halide_default_do_par_for)
        meter.watch_host(*defaults, self.threads)
        runtime.halide_set_custom_malloc(meter.on_malloc)
        runtime.halide_set_custom_free(meter.on_free)
        runtime.halide_set_custom_do_par_for(meter.on_par_for)
        if call.runtime.interface:
            meter.watch_device(call.runtime.interface)
        call.time()
        return PeakMemory((ctypes.c_int64 * 2).in_dll(meter, "whole")[1])
