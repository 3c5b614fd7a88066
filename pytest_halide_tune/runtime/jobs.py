"""Questions for a compiled pipeline that don't need it to run on data."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_halide_tune.devices import cuda
from pytest_halide_tune.ir.signature import Argument, Range
from pytest_halide_tune.runtime.call import Loader, PipelineJob, WorkloadJob


@dataclass(frozen=True)
class Metadata:
    arguments: tuple[Argument, ...]
    ranges: dict[str, Range]
    target: str


@dataclass(frozen=True)
class MetadataJob(PipelineJob):
    """Gives the arguments as the C function takes them, handles included."""

    def run(self) -> Metadata:
        pipeline = self._pipeline()
        return Metadata(pipeline.arguments, pipeline.ranges, pipeline.target)


@dataclass(frozen=True)
class PingJob(PipelineJob):
    """Starts the device, copies a byte to it and waits. No candidate can be to blame if that fails."""

    def run(self) -> None:
        Loader(self.linker, self.backend).runtime(self.code.runtime)


@dataclass(frozen=True)
class Launches:
    count: int
    # The most that any one asks for.
    threads: int
    shared_bytes: int
    blocks_in_y_or_z: int


@dataclass(frozen=True)
class LaunchesJob(WorkloadJob):
    """What one call of a CUDA candidate launches. It needs no GPU, and runs no kernel."""

    def run(self) -> Launches:
        # Under the driver's name, so that the real one is not loaded even where there is one.
        library = self.linker.compile_c(Path(__file__).with_name("dry_driver.c"), f"-Wl,-soname,{cuda.LIBRARY}")
        driver = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self._call(self.workload).time()
        noted = ("launches", "most_threads", "most_shared_bytes", "most_blocks_in_y_or_z")
        return Launches(*(ctypes.c_uint.in_dll(driver, name).value for name in noted))


@dataclass(frozen=True)
class BoundsQueryJob(PipelineJob):
    """Calls a function of `bounds_queries` on the loaded pipeline."""

    query: Callable[..., Any]
    arguments: tuple[object, ...]

    def run(self) -> Any:
        return self.query(self._pipeline(), *self.arguments)
