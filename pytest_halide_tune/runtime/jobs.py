"""Questions for a compiled pipeline that don't need it to run on data."""

import ctypes
import math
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
class Launch:
    kernel: str
    blocks: tuple[int, ...]
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class LaunchesJob(WorkloadJob):
    """The distinct launches of one call of a CUDA candidate. It needs no GPU, and runs no kernel."""

    def run(self) -> list[Launch]:
        # Under the driver's name, so that the real one is not loaded even where there is one.
        library = self.linker.compile_c(Path(__file__).with_name("dry_driver.c"), f"-Wl,-soname,{cuda.LIBRARY}")
        driver = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        launches: dict[Launch, None] = {}

        def note(kernel: bytes, sizes: Any) -> None:
            launches[Launch(kernel.decode(), tuple(sizes[:3]), math.prod(sizes[3:6]), sizes[6])] = None

        on_launch = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint))(note)
        ctypes.c_void_p.in_dll(driver, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
        self._call(self.workload).time()
        return list(launches)


@dataclass(frozen=True)
class BoundsQueryJob(PipelineJob):
    """Calls a function of `bounds_queries` on the loaded pipeline."""

    query: Callable[..., Any]
    arguments: tuple[object, ...]

    def run(self) -> Any:
        return self.query(self._pipeline(), *self.arguments)
