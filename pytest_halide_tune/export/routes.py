"""Which of a variant's schedules serves a call, by its buffers' sizes and layouts. Pure functions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_halide_tune.export import shapes
from pytest_halide_tune.ir.signature import ArgumentKind, Scalar, Signature
from pytest_halide_tune.workload.workload import describe_shape

# The number of the schedule that serves whatever no route does.
FALLBACK = 0


@dataclass(frozen=True)
class Bound:
    """Something about one argument lies from `low` to `high`."""

    argument: str
    what: Literal["min", "extent", "stride", "elements", "value", "alignment"]
    dimension: int
    low: Scalar
    high: Scalar


@dataclass(frozen=True)
class Condition:
    # As Halide prints it.
    text: str
    # What each of its variables stands for. The bounds' limits mean nothing.
    variables: tuple[tuple[str, Bound], ...]


@dataclass(frozen=True)
class Route:
    """Routes are tried in order. One whose schedule declines the call is passed over."""

    bounds: tuple[Bound, ...]
    schedule: int
    # For people.
    serves: str
    unless: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Point:
    """A shape that was raced, with its strides; and what won there."""

    shape: Signature
    # For this very shape, and for those near it. The first differs if it would not refuse a call that is wrong for it.
    exact: int
    near: int
    is_tuned: bool = True
    # What else a call must meet to go to `exact`.
    checks: tuple[Bound, ...] = ()


def plan(groups: Sequence[Sequence[Point]], *, is_open: bool) -> tuple[Route, ...]:
    """A group has one layout. Unless the plan `is_open`, no extent beyond those that were raced goes to a winner."""
    tuned = [point for group in groups for point in group if point.is_tuned]
    by_extents: dict[tuple[Bound, ...], int] = {}
    exact, near = [], []
    for other in tuned:
        bounds = (*_extents([other.shape]), *_layout(other.shape))
        if bounds not in by_extents:
            by_extents[bounds] = other.near
            near.append(Route(bounds, other.near, _describe_extents([other.shape])))
        if other.exact != by_extents[bounds]:
            exact.append(
                Route((*_exactly(other.shape), *other.checks), other.exact, f"exactly {describe_shape(other.shape)}")
            )
    routes = [*exact, *near, *(route for group in groups for route in _ranges(group, is_open))]
    while routes and routes[-1].schedule == FALLBACK:
        routes.pop()
    return tuple(routes)


def _ranges(group: Sequence[Point], is_open: bool) -> Iterator[Route]:
    """Each point has the sizes that are nearer to it than to another, by their ratio."""
    name = shapes.reference_buffer(group[0].shape)
    by_count = {
        shapes.elements_of(other.shape, name): other.near for other in sorted(group, key=lambda point: point.is_tuned)
    }
    counts, raced = sorted(by_count), [point.shape for point in group]
    if len(counts) == 1 and not is_open:
        return
    borders = [math.isqrt(small * large) for small, large in itertools.pairwise(counts)]
    lows = [0 if is_open else counts[0], *(border + 1 for border in borders)]
    highs = [*borders, math.inf if is_open else counts[-1]]
    box = () if is_open else _extents(raced)
    for schedule, run in itertools.groupby(range(len(counts)), lambda index: by_count[counts[index]]):
        indices = list(run)
        low, high = lows[indices[0]], highs[indices[-1]]
        text = f"{name} with {low:,} {'or more' if high == math.inf else f'to {high:,}'} elements"
        text = text if low or high != math.inf else f"{name} of any size"
        text += f", within {_describe_extents(raced)}" if box else _describe_layout(raced[0])
        if schedule != FALLBACK:
            yield Route((Bound(name, "elements", 0, low, high), *box, *_layout(raced[0])), schedule, text)


def _extents(raced: Sequence[Signature]) -> tuple[Bound, ...]:
    return tuple(
        Bound(alike[0].name, "extent", index, min(extents), max(extents))
        for alike in zip(*map(shapes.buffers, raced), strict=True)
        for index, spans in enumerate(zip(*(buffer.region or () for buffer in alike), strict=True))
        for extents in [[span.extent for span in spans]]
    )


def _layout(shape: Signature) -> tuple[Bound, ...]:
    return tuple(Bound(name, "stride", index, stride, stride) for name, index, stride in shapes.layout(shape))


def _exactly(shape: Signature) -> Iterator[Bound]:
    yield from _extents([shape])
    for argument in shapes.buffers(shape):
        for index, (span, stride) in enumerate(zip(argument.region or (), argument.strides or (), strict=True)):
            yield Bound(argument.name, "min", index, span.min, span.min)
            yield Bound(argument.name, "stride", index, stride, stride)
    for scalar in shape.of_kind(ArgumentKind.SCALAR):
        assert scalar.value is not None
        yield Bound(scalar.name, "value", 0, scalar.value, scalar.value)


def _describe_extents(raced: Sequence[Signature]) -> str:
    """In numpy's order, as every message has them."""

    def extent(bound: Bound) -> str:
        return f"{bound.low}" if bound.low == bound.high else f"{bound.low} to {bound.high}"

    described = [
        f"{name} [{', '.join(map(extent, [*some][::-1]))}]"
        for name, some in itertools.groupby(_extents(raced), lambda bound: bound.argument)
    ]
    return ", ".join(described) + _describe_layout(raced[0])


def _describe_layout(shape: Signature) -> str:
    unusual = [dimension for dimension in shapes.layout(shape) if dimension[1:] != (0, 1)]
    return "".join(f", {name} having stride {stride} in dimension {index}" for name, index, stride in unusual)
