"""A compiled pipeline's arguments. Regions are in Halide's order, innermost dimension first."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

# One name for all, so that equal code has equal bytes whatever its generator is called.
FUNCTION_NAME = "pipeline"

Scalar = bool | int | float


class Span(NamedTuple):
    min: int
    extent: int

    @property
    def end(self) -> int:
        return self.min + self.extent

    def union(self, other: "Span") -> "Span":
        return Span(start := min(self.min, other.min), max(self.end, other.end) - start)


class Range(NamedTuple):
    """What a generator declares of a scalar."""

    default: Scalar | None
    low: Scalar | None
    high: Scalar | None


Region = tuple[Span, ...]
# In elements.
Strides = tuple[int, ...]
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
    # In a workload that chooses them. Otherwise each candidate gets those that its bounds query asks for.
    strides: Strides | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.dimensions}-D {self.type} {self.kind.name.lower()})"

    @property
    def estimate(self) -> Region | Scalar | None:
        return self.value if self.kind is ArgumentKind.SCALAR else self.region

    @property
    def array_shape(self) -> tuple[int, ...]:
        return shape_of(self.region or ())


@dataclass(frozen=True)
class Signature:
    """Every argument that takes data; opaque handles such as the user context are left out."""

    arguments: tuple[Argument, ...]

    def of_kind(self, *kinds: ArgumentKind) -> list[Argument]:
        return [argument for argument in self.arguments if argument.kind in kinds]

    @property
    def inputs(self) -> list[Argument]:
        """The buffers, without the scalars."""
        return self.of_kind(ArgumentKind.INPUT)

    @property
    def outputs(self) -> list[Argument]:
        return self.of_kind(ArgumentKind.OUTPUT)

    def difference(self, workload: "Signature") -> str | None:
        """How it differs from that of `workload`. Order and estimates don't matter."""
        taken, given = ({str(argument) for argument in signature.arguments} for signature in (self, workload))
        if taken == given:
            return None
        return (
            f"the signature differs: only this code has {', '.join(sorted(taken - given)) or 'nothing'}; "
            f"only the workload has {', '.join(sorted(given - taken)) or 'nothing'}"
        )

    def counterparts(self, workload: "Signature") -> dict[str, str] | None:
        """By this code's names, those of `workload` that it can be called with. None if it can't be.

        Arguments go by name, and renamed ones by their order among those of their type. This code may do without
        an input. A scalar that only it has takes its estimate, and is left out here.
        """
        names = {
            argument.name: argument.name for argument in self.arguments if str(argument) in map(str, workload.arguments)
        }
        spare = [argument for argument in workload.arguments if argument.name not in names]
        for own in (argument for argument in self.arguments if argument.name not in names):
            alike = (argument for argument in spare if str(replace(argument, name=own.name)) == str(own))
            if any(argument.name == own.name for argument in workload.arguments):
                return None
            if found := next(alike, None):
                names[own.name] = found.name
                spare.remove(found)
            elif own.kind is not ArgumentKind.SCALAR or own.value is None:
                return None
        return None if any(argument.kind is ArgumentKind.OUTPUT for argument in spare) else names

    def describe_counterparts(self, workload: "Signature") -> str:
        names = self.counterparts(workload) or {}
        renamed = [f"its {own} is today's {name}" for own, name in names.items() if own != name]
        unused = [f"it does without {given.name}" for given in workload.arguments if given.name not in names.values()]
        assumed = [f"its {own.name} is {own.value}" for own in self.arguments if own.name not in names]
        return "; ".join([*renamed, *unused, *assumed])

    def as_called_on(self, workload: "Signature") -> "Signature":
        """With the workload's shapes and values, under this code's names."""
        given = {argument.name: argument.estimate for argument in workload.arguments}
        estimates = {own: given[name] for own, name in (self.counterparts(workload) or {}).items()}
        return with_estimates(self, {name: estimate for name, estimate in estimates.items() if estimate is not None})

    @property
    def estimates(self) -> Estimates:
        return {argument.name: argument.estimate for argument in self.arguments if argument.estimate is not None}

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
