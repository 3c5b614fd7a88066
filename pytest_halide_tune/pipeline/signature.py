"""A compiled pipeline's arguments. Regions are in Halide's order, innermost dimension first."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

Scalar = bool | int | float


class Span(NamedTuple):
    min: int
    extent: int

    @property
    def end(self) -> int:
        return self.min + self.extent


Region = tuple[Span, ...]
Estimates = dict[str, Region | Scalar]


class ArgumentKind(Enum):
    """The values are those of `halide_argument_kind_t`."""

    SCALAR = 0
    INPUT = 1
    OUTPUT = 2


@dataclass(frozen=True)
class Argument:
    name: str
    kind: ArgumentKind
    type: str
    dimensions: int = 0
    # The estimates. None when the generator gives none, or leaves out a dimension.
    region: Region | None = None
    value: Scalar | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.dimensions}-D {self.type} {self.kind.name.lower()})"

    @property
    def estimate(self) -> Region | Scalar | None:
        return self.value if self.kind is ArgumentKind.SCALAR else self.region


@dataclass(frozen=True)
class Signature:
    """Every argument that takes data; opaque handles such as the user context are left out."""

    arguments: tuple[Argument, ...]

    def of_kind(self, *kinds: ArgumentKind) -> list[Argument]:
        return [argument for argument in self.arguments if argument.kind in kinds]

    def difference(self, workload: "Signature") -> str | None:
        """Why code with this signature can't be called on `workload`. Order and estimates don't matter."""
        taken, given = ({str(one) for one in signature.arguments} for signature in (self, workload))
        if taken == given:
            return None
        return (
            f"the signature differs: only this code has {', '.join(sorted(taken - given)) or 'nothing'}; "
            f"only the workload has {', '.join(sorted(given - taken)) or 'nothing'}"
        )

    @property
    def estimated(self) -> bool:
        return all(argument.estimate is not None for argument in self.arguments)


def shape_of(region: Region) -> tuple[int, ...]:
    """The numpy shape of a region."""
    return tuple(span.extent for span in reversed(region))


def describe_region(region: Region) -> str:
    """In numpy's order: the extents, or half-open ranges where an axis does not start at 0."""
    axes = (f"{span.min}:{span.end}" if span.min else str(span.extent) for span in reversed(region))
    return f"[{', '.join(axes)}]"


def with_estimates(signature: Signature, estimates: Estimates) -> Signature:
    def updated(argument: Argument) -> Argument:
        estimate = estimates.get(argument.name, argument.estimate)
        return replace(argument, region=estimate) if isinstance(estimate, tuple) else replace(argument, value=estimate)

    return Signature(tuple(map(updated, signature.arguments)))
