"""A buffer's memory on the host, and Halide's description of it. Only for use in a child."""

import mmap
from dataclasses import dataclass

import numpy as np

from pytest_halide_tune.ir.signature import Argument, Strides
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.runtime.pipeline import Pipeline
from pytest_halide_tune.workload import dtypes


@dataclass(frozen=True)
class BoundBuffer:
    """One buffer: Halide's description of it, and its host memory in numpy's axis order."""

    argument: Argument
    buffer: abi.Buffer
    host: dtypes.Array

    @classmethod
    def over(cls, pipeline: Pipeline, argument: Argument, strides: Strides, host: dtypes.Array) -> "BoundBuffer":
        buffer = pipeline.describe_buffer(argument.name, argument.region or (), strides)
        # A stage that stays on the CPU reads host memory, so both copies are kept.
        buffer.host = host.ctypes.data
        return cls(argument, buffer, host)


def size_in_bytes(argument: Argument, strides: Strides) -> int:
    count = 1 + sum((span.extent - 1) * stride for span, stride in zip(argument.region or (), strides, strict=True))
    return count * dtypes.storage_type(argument.type).itemsize


def anonymous_memory(argument: Argument, size: int) -> mmap.mmap:
    """Page-aligned, and without the huge pages that numpy asks for and a C program would not get."""
    try:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"no room for {argument.name}") from None


def view(argument: Argument, strides: Strides, memory: mmap.mmap | dtypes.Array, offset: int = 0) -> dtypes.Array:
    dtype = dtypes.storage_type(argument.type)
    steps = [stride * dtype.itemsize for stride in reversed(strides)]
    return np.ndarray(argument.array_shape, dtype, memory, offset, steps)
