"""The least time that any schedule could take: the bytes and the arithmetic of a workload, at the device's peaks."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.signature import Argument, Estimates, Span, with_estimates
from pytest_halide_tune.ir.work import minimum_work
from pytest_halide_tune.measure.race import Group
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.workload import Workload

_TREE = SourceTree(Path(__file__).parent)
# As in peaks_generator.py, which only a child may import.
_LANES = 256
_SUMS = 12
_STEPS = 1024
_WORD_BYTES = 4
# As powers of two. Bandwidth is measured on about as many bytes as the workload has, since they may fit in a cache.
_SIZES = (15, 28)
_ROWS_FOR_EACH_CORE = 8
_SECONDS = 0.15


@dataclass(frozen=True)
class Roofline:
    bytes: int
    operations: float
    memory_seconds: float
    arithmetic_seconds: float

    @property
    def seconds(self) -> float:
        return max(self.memory_seconds, self.arithmetic_seconds)

    @property
    def bound_by(self) -> str:
        return "memory" if self.memory_seconds >= self.arithmetic_seconds else "arithmetic"


@dataclass(frozen=True)
class Peak:
    """Bytes or operations in a second."""

    rate: float


def estimate(prepared: PreparedVariant, recipe: Recipe) -> Roofline:
    context, shape = prepared.context, prepared.raced.workload.shape
    model = prepared.builder.model(Recipe(recipe.scheduler), shape.estimates)
    if isinstance(model, Failure):
        raise TuneError("the pipeline can't be read")
    work = minimum_work(model)
    read = sum(_bytes(buffer, work.loads.get(buffer.name, 0)) for buffer in shape.inputs)
    written = sum(_bytes(output, math.inf) for output in shape.outputs)
    size = 2 ** min(max((read + written).bit_length() - 1, _SIZES[0]), _SIZES[1])
    # What is written beside a read goes at a copy's pace. Nothing goes faster than the better of the two.
    copying, reading = (_peak(context, name, size) for name in ("copy", "read"))
    memory = max(2 * min(read, written) / copying, (read + written) / max(copying, reading))
    return Roofline(read + written, work.operations, memory, work.operations / _peak(context, "arithmetic", 0))


def _bytes(buffer: Argument, most_values: float) -> int:
    values = min(math.prod(buffer.array_shape), most_values)
    return int(values) * dtypes.storage_type(buffer.type).itemsize


def _peak(context: RunContext, name: str, size: int) -> float:
    """Measured once for a store."""
    cores = context.device.hardware.parallelism
    key = [context.device_kind, context.device.timer_options, cores, name, size]
    if known := context.store.cache.get(Peak, key):
        return known.rate
    context.say("measuring the device's peak bandwidth and arithmetic rate")
    rows = 2 ** (_ROWS_FOR_EACH_CORE * cores - 1).bit_length()
    if name == "arithmetic":
        # A row is four blocks, which keep one SM of a card busy. More rows than SMs would leave some idle at the end.
        width, rows = 4 * _LANES, cores if context.device.hardware.card else rows
        seconds = _fastest(context, name, {"factor": 0.5, "total": (Span(0, width), Span(0, rows))})
        rate = 2 * _SUMS * _STEPS * width * rows / seconds
    else:
        words = size // _WORD_BYTES // (2 if name == "copy" else 1)
        # A little is moved sooner by one thread than by all.
        heights = {min(rows, words // _LANES), max(1, words // (16 * _LANES)) if context.device.is_gpu else 1}
        rate = size / min(_fastest(context, name, _laid_out(words, height)) for height in heights)
    context.store.cache.put(key, Peak(rate))
    return rate


def _laid_out(words: int, height: int) -> Estimates:
    region = (Span(0, words // height), Span(0, height))
    return {"source": region, "copied": region, "total": (Span(0, _LANES), Span(0, height))}


def _fastest(context: RunContext, name: str, estimates: Estimates) -> float:
    build = context.builder_of(Variant("peaks_generator.py", name), _TREE).build(MANUAL)
    if isinstance(build, Failure):
        raise TuneError(f"the device's peaks can't be measured: {build}")
    code = build.candidate.code
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
        workload = Workload(with_estimates(context.inspector.signature(code), estimates), Path(folder), "")
        for buffer in workload.shape.inputs:
            np.save(workload.data(buffer.name), np.ones(1, np.uint32))  # It is broadcast as it is loaded.
        timed = context.measurer.race([Group({name: code}, _SECONDS)], workload, False)
    if isinstance(timed, Failure):
        raise TuneError(f"the device's peaks can't be measured: {timed}")
    # The best sample is what the device can do, however busy it was.
    return min(timed.timings[name].samples)
