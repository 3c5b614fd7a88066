"""A loaded candidate: its signature, and what it asks of its buffers. Only for use in a child."""

import ctypes
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytest_halide_tune.ir.signature import (
    FUNCTION_NAME,
    Argument,
    ArgumentKind,
    Range,
    Region,
    Signature,
    Span,
    Strides,
)
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.runtime.runtime import Runtime
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dense_layout import dense_strides


@dataclass(frozen=True)
class RequiredBounds:
    """What a bounds query answers for one buffer."""

    region: Region
    strides: Strides


class Pipeline:
    def __init__(self, library: Path, runtime: Runtime) -> None:
        self.runtime = runtime
        loaded = ctypes.CDLL(str(library))
        self.memoizes = memoizes(library.read_bytes())
        self.entry = getattr(loaded, f"{FUNCTION_NAME}_argv")
        get_metadata = getattr(loaded, f"{FUNCTION_NAME}_metadata")
        get_metadata.restype = ctypes.POINTER(abi.FilterMetadata)
        metadata = get_metadata().contents
        self.target: str = metadata.target.decode()
        self._declared = {argument.name.decode(): argument for argument in metadata.arguments[: metadata.num_arguments]}
        self.arguments = tuple(map(_argument, self._declared.values()))
        self.signature = without_handles(self.arguments)
        # Even a bounds query has the driver load the kernels, which is most of what a first call costs.
        self.query_seconds = 0.0
        self._scalars: list[dtypes.Array] = []

    @property
    def ranges(self) -> dict[str, Range]:
        return {
            name: Range(
                *(
                    _scalar(at, argument.type.name)
                    for at in (argument.scalar_def, argument.scalar_min, argument.scalar_max)
                )
            )
            for name, argument in self._declared.items()
            if argument.kind == ArgumentKind.SCALAR.value
        }

    def answer_to(self, names: Mapping[str, str]) -> None:
        """Go by a workload's names from now on, in place of its own."""
        self._declared = {names.get(name, name): argument for name, argument in self._declared.items()}

    def takes(self, workload: Signature) -> list[Argument]:
        """The workload's buffers, less any that this code does without."""
        return [
            buffer
            for buffer in workload.of_kind(ArgumentKind.INPUT, ArgumentKind.OUTPUT)
            if buffer.name in self._declared
        ]

    def describe_buffer(self, name: str, region: Region, strides: Strides) -> abi.Buffer:
        dimensions = [abi.Dimension(*span, stride) for span, stride in zip(region, strides, strict=True)]
        array = (abi.Dimension * len(dimensions))(*dimensions)
        return abi.Buffer(type=self._declared[name].type, dimensions=len(region), dim=array)

    def argv(self, workload: Signature, buffers: Mapping[str, abi.Buffer]) -> "ctypes.Array[ctypes.c_void_p]":
        addresses = {name: ctypes.addressof(buffer) for name, buffer in buffers.items()}
        own = [scalar for scalar in self.signature.of_kind(ArgumentKind.SCALAR) if scalar.value is not None]
        for scalar in (*own, *workload.of_kind(ArgumentKind.SCALAR)):
            value = np.array([scalar.value], dtypes.numpy_type(scalar.type))
            addresses[scalar.name] = self._keep(dtypes.to_storage(value, scalar.type))
        null_handle = self._keep(np.zeros(1, np.uint64))
        return (ctypes.c_void_p * len(self._declared))(*(addresses.get(name, null_handle) for name in self._declared))

    def query(self, workload: Signature) -> dict[str, RequiredBounds]:
        """Call with no memory behind the buffers, which makes a pipeline write down what it would need.

        One that can't say is taken to want the buffers as they are. Its own checks still run when it is called.
        """
        buffers = {}
        for argument in self.takes(workload):
            assert argument.region is not None
            strides = dense_strides(argument.region)
            buffers[argument.name] = self.describe_buffer(argument.name, argument.region, strides)
        if "no_bounds_query" not in self.target:
            argv, status, start = self.argv(workload, buffers), ctypes.c_int(), time.perf_counter()
            if self.runtime.harness.try_query(self.entry, argv, ctypes.byref(status)):
                self.runtime.check(status.value)
            self.query_seconds = time.perf_counter() - start
        return {name: _demand(buffer.dim[: buffer.dimensions]) for name, buffer in buffers.items()}

    def _keep(self, scalar: dtypes.Array) -> int:
        self._scalars.append(scalar)
        return scalar.ctypes.data


def memoizes(binary: bytes) -> bool:
    return b"halide_memoization_cache_lookup" in binary


def without_handles(arguments: tuple[Argument, ...]) -> Signature:
    return Signature(tuple(argument for argument in arguments if argument.type != abi.HANDLE))


def _demand(dimensions: list[Any]) -> RequiredBounds:
    return RequiredBounds(
        tuple(Span(dimension.min, dimension.extent) for dimension in dimensions),
        tuple(dimension.stride for dimension in dimensions),
    )


def _argument(declared: abi.FilterArgument) -> Argument:
    name, kind, type_name = declared.name.decode(), ArgumentKind(declared.kind), declared.type.name
    if kind is ArgumentKind.SCALAR:
        return Argument(name, kind, type_name, value=_scalar(declared.scalar_estimate, type_name))
    count = 2 * declared.dimensions
    pointers: list[Any] = declared.buffer_estimates[:count] if declared.buffer_estimates else [None] * count
    region = None
    if all(pointers):
        region = tuple(Span(pointers[i][0], pointers[i + 1][0]) for i in range(0, count, 2))
    return Argument(name, kind, type_name, declared.dimensions, region)


def _scalar(address: int | None, type_name: str) -> Any:
    if not address or type_name == abi.HANDLE:
        return None
    stored = np.frombuffer(ctypes.string_at(address, 8), dtypes.storage_type(type_name), count=1)
    return dtypes.from_storage(stored, type_name).astype(dtypes.numpy_type(type_name)).item()
