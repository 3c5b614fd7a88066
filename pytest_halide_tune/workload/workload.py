"""A workload as jobs receive it."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Region, Signature, Span, describe_region


@dataclass(frozen=True)
class Workload:
    # Every argument's estimate is filled in with what it is run at.
    shape: Signature
    # Holds the inputs' data.
    folder: Path
    digest: str
    # The outputs that have data there too, for the pipeline to read.
    filled: tuple[str, ...] = ()

    def data(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def has_data(self, argument: Argument) -> bool:
        return argument.kind is ArgumentKind.INPUT or argument.name in self.filled

    @property
    def files(self) -> list[Path]:
        return [self.data(argument.name) for argument in self.shape.arguments if self.has_data(argument)]

    def fan_in(self, output: Argument) -> float:
        """Input values for each of the output's: how long a sum the pipeline may be doing."""
        sizes = [math.prod(buffer.array_shape) for buffer in self.shape.inputs]
        return max(sizes, default=0) / math.prod(output.array_shape)

    def __str__(self) -> str:
        """Everything but the data."""
        return describe_shape(self.shape)


def describe_shape(shape: Signature) -> str:
    return ", ".join(map(describe_argument, shape.arguments))


def describe_argument(argument: Argument) -> str:
    if argument.kind is ArgumentKind.SCALAR:
        return f"{argument.name}={describe_value(argument)}"
    strides = f" with strides ({', '.join(map(str, reversed(argument.strides)))})" if argument.strides else ""
    return f"{argument.name} {argument.type}{describe_region(argument.region or ())}{strides}"


def describe_value(scalar: Argument) -> str:
    return str(np.float32(scalar.value) if scalar.type == "float32" and scalar.value is not None else scalar.value)


def respelled(description: str) -> str:
    """Baselines before version 5 have a float32 with the digits of a float64. Compare descriptions by this."""
    with np.errstate(over="ignore"):
        return re.sub(r"(?<==)-?\d[\d.]*[.e][\de+-]+", lambda number: str(np.float32(number[0])), description)


def regions_in(description: str) -> dict[str, Region]:
    """The buffers of what `describe_shape` wrote, which is all that a baseline keeps of its workload."""

    def span(axis: str) -> Span:
        low, _, high = axis.rpartition(":")
        return Span(int(low or 0), int(high) - int(low or 0))

    buffers = re.findall(r"(\S+) \w+\[([-\d:, ]*)\]", description)
    return {name: tuple(span(axis) for axis in reversed(axes.split(", ")) if axis) for name, axes in buffers}
