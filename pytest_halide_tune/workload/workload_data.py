"""A workload's data: seeding it, and its files."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.executor.local.executor import usable_memory
from pytest_halide_tune.ir.signature import ArgumentKind, Signature
from pytest_halide_tune.workload import dtypes, layouts, sizing
from pytest_halide_tune.workload.workload import Workload, describe_argument


def fill(shape: Signature, given: Mapping[str, Any], seed: int, outputs: Collection[str] = ()) -> dict[str, Any]:
    """The value of every input and of these outputs, with seeded data for the buffers that were not given."""
    sizing.require_room(list(shape.arguments), usable_memory())
    values = {}
    for argument in shape.arguments:
        if argument.name in given:
            values[argument.name] = given[argument.name]
        elif argument.kind is ArgumentKind.SCALAR:
            values[argument.name] = argument.value
        elif argument.kind is ArgumentKind.INPUT or argument.name in outputs:
            rng = np.random.default_rng([seed, *argument.name.encode()])
            values[argument.name] = dtypes.seeded(argument.type, argument.array_shape, rng)
        if argument.name in values and layouts.overlaps(argument):
            stored = layouts.as_stored(argument, values[argument.name])
            if argument.name in given and stored.tobytes() != values[argument.name].tobytes():
                raise TuneError(
                    f"The generator's strides overlap in {describe_argument(argument)}, and the array has different "
                    "values where they do. Make it a view with those strides."
                )
            values[argument.name] = stored
    return values


def save(shape: Signature, values: Mapping[str, Any], within: Path) -> Workload:
    sizing.require_room(list(shape.arguments), usable_memory())
    buffers = [buffer for buffer in shape.of_kind(ArgumentKind.INPUT, ArgumentKind.OUTPUT) if buffer.name in values]
    stored = {buffer.name: dtypes.to_storage(values[buffer.name], buffer.type) for buffer in buffers}
    filled = tuple(buffer.name for buffer in buffers if buffer.kind is ArgumentKind.OUTPUT)
    workload = Workload(shape, Path(tempfile.mkdtemp(dir=within)), digest.of_values(shape, digest_of(stored)), filled)
    for name, array in stored.items():
        np.save(workload.data(name), array)
    return workload


def load(workload: Workload) -> dict[str, Any]:
    """The values that it was saved from."""
    values: dict[str, Any] = {}
    for argument in workload.shape.arguments:
        if argument.kind is ArgumentKind.SCALAR:
            values[argument.name] = argument.value
        elif workload.has_data(argument):
            array = dtypes.from_storage(np.load(workload.data(argument.name)), argument.type)
            values[argument.name] = array.astype(dtypes.numpy_type(argument.type), copy=False)
    return values


def digest_of(named: Mapping[str, dtypes.Array]) -> str:
    return digest.of_values(
        {name: [str(array.dtype), digest.of_bytes(np.ascontiguousarray(array).data)] for name, array in named.items()}
    )
