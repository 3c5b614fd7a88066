"""One call on fenced buffers, whose outputs hold known data beforehand. Only for use in a child."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from pytest_halide_tune.pipeline.signature import Argument, ArgumentKind, shape_of
from pytest_halide_tune.run import abi, elements
from pytest_halide_tune.run.call import Call, lay_out
from pytest_halide_tune.run.elements import Array
from pytest_halide_tune.run.fences import Fenced, fence_library
from pytest_halide_tune.run.linking import Linker
from pytest_halide_tune.run.pipeline import Pipeline
from pytest_halide_tune.run.workload import Workload


@dataclass(frozen=True)
class Called:
    # By name, as they are in memory.
    outputs: dict[str, Array]
    seconds: float
    wrote_on_host: bool
    # What it did to memory that is not its own. Empty if nothing.
    trespass: str


class CheckedCaller:
    def __init__(self, linker: Linker, pipeline: Pipeline, workload: Workload) -> None:
        self._linker = linker
        self._pipeline = pipeline
        self._workload = workload
        self._layout = lay_out(pipeline, workload.shape)

    def call(self, starts: Mapping[str, Array], end_alignment: int | None = None) -> Called:
        """`starts` is what each output holds beforehand. See `Fenced` for the alignment."""
        workload = self._workload
        given = {
            one.name: np.load(workload.data(one.name), mmap_mode="r")
            for one, _ in self._layout
            if one.kind is ArgumentKind.INPUT
        }
        with fence_library(self._linker) as library, ExitStack() as cleanup:
            fenced = [Fenced(library, cleanup, self._pipeline, *pair, end_alignment) for pair in self._layout]
            call = Call(self._pipeline, workload, [one.bound for one in fenced], False)
            for one in fenced:
                call.fill(one.bound, {**starts, **given}[one.bound.argument.name])
            seconds = call.time().seconds
            on_host = any(not bound.buffer.flags & abi.DEVICE_DIRTY for bound in call.outputs)
            outputs = {bound.argument.name: got.copy() for bound, got in zip(call.outputs, call.results(), strict=True)}
            trespasses = [one.trespass(given.get(one.bound.argument.name)) for one in fenced]
        return Called(outputs, seconds, on_host, " ".join(filter(None, trespasses)))


def poison(output: Argument, byte: int) -> Array:
    dtype = elements.storage_type(output.type)
    return np.frombuffer(bytes([byte]) * dtype.itemsize, dtype).reshape(())


def starting_data(workload: Workload, output: Argument) -> Array:
    """What an output holds beforehand, for a pipeline that reads it or leaves some of it alone."""
    if workload.has_data(output):
        given: Array = np.load(workload.data(output.name), mmap_mode="r")
        return given
    rng, shape = np.random.default_rng([*output.name.encode()]), shape_of(output.region or ())
    # A float64 build must start as the float32 one does.
    seeded = elements.seeded("float32" if output.type == "float64" else output.type, shape, rng)
    return elements.to_storage(seeded, output.type)
