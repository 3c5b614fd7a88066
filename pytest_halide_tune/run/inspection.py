"""Questions for a compiled pipeline that don't need it to run on data."""

import bisect
import ctypes
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.failure import JobError
from pytest_halide_tune.devices import cuda
from pytest_halide_tune.pipeline.signature import (
    Argument,
    ArgumentKind,
    Estimates,
    Range,
    Signature,
    Span,
    with_estimates,
)
from pytest_halide_tune.run.call import Loader, PipelineJob, lay_out
from pytest_halide_tune.run.pipeline import Pipeline
from pytest_halide_tune.run.workload import Workload


@dataclass(frozen=True)
class Declared:
    arguments: tuple[Argument, ...]
    ranges: dict[str, Range]
    target: str


@dataclass(frozen=True)
class SignatureJob(PipelineJob):
    """Gives the arguments as the C function takes them, handles included."""

    def run(self) -> Declared:
        pipeline = self._pipeline()
        return Declared(pipeline.arguments, pipeline.ranges, pipeline.target)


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
class LaunchesJob(PipelineJob):
    """What one call of a CUDA candidate launches. It needs no GPU, and runs no kernel."""

    workload: Workload

    def run(self) -> Launches:
        # Under the driver's name, so that the real one is not loaded even where there is one.
        library = self.linker.compile_c(Path(__file__).with_name("dry_driver.c"), f"-Wl,-soname,{cuda.LIBRARY}")
        driver = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        self._call(self.workload).time()
        noted = ("launches", "most_threads", "most_shared_bytes", "most_blocks_in_y_or_z")
        return Launches(*(ctypes.c_uint.in_dll(driver, name).value for name in noted))


@dataclass(frozen=True)
class CoverJob(PipelineJob):
    """Widens inputs whose estimates are smaller than the outputs' estimates need. Autoschedulers never notice."""

    shape: Signature

    def run(self) -> Signature:
        demands = self._pipeline().query(self.shape)
        regions: Estimates = {
            argument.name: tuple(map(Span.union, argument.region or (), demands[argument.name].region))
            for argument in self.shape.of_kind(ArgumentKind.INPUT)
        }
        return with_estimates(self.shape, regions)


@dataclass(frozen=True)
class DemandJob(PipelineJob):
    """Gives some buffers the regions that a bounds query asks for."""

    shape: Signature
    names: tuple[str, ...]

    def run(self) -> Signature:
        demands = self._pipeline().query(self.shape)
        regions = {name: demands[name].region for name in self.names}
        return with_estimates(
            self.shape, {name: one for name, one in regions.items() if all(s.extent > 0 for s in one)}
        )


@dataclass(frozen=True)
class Settled:
    shapes: tuple[Signature, ...]


@dataclass(frozen=True)
class SettleJob(PipelineJob):
    """Makes each shape the nearest that the pipeline takes, with no input larger than it must be. Some have none."""

    shapes: tuple[Signature, ...]

    def run(self) -> Settled:
        pipeline, found = self._pipeline(), []
        for shape in self.shapes:
            with suppress(JobError):
                # Twice, since an output that grows needs more of the inputs.
                settled = _as_demanded(pipeline, _as_demanded(pipeline, shape))
                if all(span.extent > 0 for one in settled.arguments for span in one.region or ()):
                    found.append(settled)
        return Settled(tuple(found))


def _as_demanded(pipeline: Pipeline, shape: Signature) -> Signature:
    return with_estimates(shape, {name: one.region for name, one in pipeline.query(shape).items()})


@dataclass(frozen=True)
class LayoutJob(PipelineJob):
    """Fills in the strides that the pipeline would be raced on."""

    shape: Signature

    def run(self) -> Signature:
        strides = {one.name: chosen for one, chosen in lay_out(self._pipeline(), self.shape)}
        return Signature(tuple(replace(one, strides=strides.get(one.name)) for one in self.shape.arguments))


@dataclass(frozen=True)
class FitJob(PipelineJob):
    """Trims guessed outputs until the inputs cover what they need, as a stencil with no boundary requires."""

    shape: Signature
    guessed: tuple[str, ...]

    def run(self) -> Signature:
        pipeline = self._pipeline()
        shape = self.shape
        outputs = [one for one in shape.arguments if one.name in self.guessed]
        for dimension in range(max(one.dimensions for one in outputs)):
            for low in (True, False):
                shape = self._trim_enough(pipeline, shape, dimension, low)
        return shape

    def _trim_enough(self, pipeline: Pipeline, shape: Signature, dimension: int, low: bool) -> Signature:
        def overreach(cut: int) -> int:
            return _overreach(pipeline, self._trim(shape, dimension, low, cut), low)

        regions = [one.region or () for one in shape.arguments if one.name in self.guessed]
        cuts = range(min(region[dimension].extent for region in regions if dimension < len(region)))
        least = overreach(cuts[-1])
        return self._trim(shape, dimension, low, bisect.bisect_left(cuts, True, key=lambda c: overreach(c) <= least))

    def _trim(self, shape: Signature, dimension: int, low: bool, cut: int) -> Signature:
        arguments = []
        for argument in shape.arguments:
            region = list(argument.region or ())
            if argument.name in self.guessed and dimension < len(region):
                start, extent = region[dimension]
                region[dimension] = Span(start + cut if low else start, extent - cut)
                argument = replace(argument, region=tuple(region))
            arguments.append(argument)
        return Signature(tuple(arguments))


def _overreach(pipeline: Pipeline, shape: Signature, low: bool) -> int:
    """How far the pipeline would read past the inputs' low or high edges, all added up."""
    demands = pipeline.query(shape)
    return sum(
        max(0, have.min - need.min if low else need.end - have.end)
        for argument in shape.of_kind(ArgumentKind.INPUT)
        for need, have in zip(demands[argument.name].region, argument.region or (), strict=True)
    )
