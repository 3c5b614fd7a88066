"""A workload as jobs receive it."""

from dataclasses import dataclass
from pathlib import Path

from pytest_halide_tune.pipeline.signature import ArgumentKind, Signature, describe_region


@dataclass(frozen=True)
class Workload:
    # Every argument's estimate is filled in with what it is run at.
    shape: Signature
    # Holds the inputs' data.
    folder: Path
    digest: str

    def data(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    @property
    def files(self) -> list[Path]:
        return [self.data(one.name) for one in self.shape.of_kind(ArgumentKind.INPUT)]

    def __str__(self) -> str:
        """Everything but the data."""
        return describe_shape(self.shape)


def describe_shape(shape: Signature) -> str:
    return ", ".join(
        f"{one.name}={one.value}"
        if one.kind is ArgumentKind.SCALAR
        else f"{one.name} {one.type}{describe_region(one.region or ())}"
        for one in shape.arguments
    )
