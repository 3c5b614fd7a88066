"""One call on fenced buffers, whose outputs hold known data beforehand. Only for use in a child."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from pytest_halide_tune.ir.signature import Argument, ArgumentKind
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.runtime.call import Call, lay_out
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.runtime.pipeline import Pipeline
from pytest_halide_tune.verify.guarded_buffers import GuardedBuffer, guard_library
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dtypes import Array
from pytest_halide_tune.workload.workload import Workload


@dataclass(frozen=True)
class CallResult:
    # By name, as they are in memory.
    outputs: dict[str, Array]
    seconds: float
    wrote_on_host: bool
    # What it did to memory that is not its own. Empty if nothing.
    out_of_bounds: str


class CheckedCaller:
    def __init__(self, linker: Linker, pipeline: Pipeline, workload: Workload) -> None:
        self._linker = linker
        self._pipeline = pipeline
        self._workload = workload
        self._layout = lay_out(pipeline, workload.shape)

    def call(self, starts: Mapping[str, Array], end_alignment: int | None = None) -> CallResult:
        """`starts` is what each output holds beforehand. See `GuardedBuffer` for the alignment."""
        workload = self._workload
        given = {
            argument.name: np.load(workload.data(argument.name), mmap_mode="r")
            for argument, _ in self._layout
            if argument.kind is ArgumentKind.INPUT
        }
        with guard_library(self._linker) as library, ExitStack() as cleanup:
            guarded = [GuardedBuffer(library, cleanup, self._pipeline, *pair, end_alignment) for pair in self._layout]
            call = Call(self._pipeline, workload, [buffer.bound for buffer in guarded], False)
            for buffer in guarded:
                call.fill(buffer.bound, {**starts, **given}[buffer.bound.argument.name])
            seconds = call.time().seconds
            on_host = any(not bound.buffer.flags & abi.DEVICE_DIRTY for bound in call.outputs)
            outputs = {bound.argument.name: got.copy() for bound, got in zip(call.outputs, call.results(), strict=True)}
            violations = [buffer.out_of_bounds(given.get(buffer.bound.argument.name)) for buffer in guarded]
        return CallResult(outputs, seconds, on_host, " ".join(filter(None, violations)))


def poison(output: Argument, byte: int) -> Array:
    dtype = dtypes.storage_type(output.type)
    return np.frombuffer(bytes([byte]) * dtype.itemsize, dtype).reshape(())


def starting_data(workload: Workload, output: Argument) -> Array:
    """What an output holds beforehand, for a pipeline that reads it or leaves some of it alone."""
    if workload.has_data(output):
        given: Array = np.load(workload.data(output.name), mmap_mode="r")
        return given
    rng = np.random.default_rng([*output.name.encode()])
    # A float64 build must start as the float32 one does.
    seeded = dtypes.seeded("float32" if output.type == "float64" else output.type, output.array_shape, rng)
    return dtypes.to_storage(seeded, output.type)
