"""Small changes to one stage's loops, and what its loops cover."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.schedule import ScheduledLoop
from pytest_halide_tune.schedule.tree import OUTERMOST, SERIAL, THREAD, VECTORIZED, Nest, Split

# Stands for an extent that depends on data.
UNKNOWN_EXTENT = 32


@dataclass(frozen=True)
class Span:
    """What a loop runs over."""

    # The stage's own variables that it is part of, innermost first. Several if it was fused.
    variables: tuple[str, ...]
    extent: int
    # The same at every size.
    is_fixed: bool
    is_reduction: bool


def spans(nest: Nest, region: Mapping[str, int]) -> dict[str, Span]:
    """For each loop, given how much of each pure variable is computed at a time."""
    live = {name: Span((name,), region.get(name, 1), False, False) for name in (*nest.work.pure, OUTERMOST)}
    live |= {
        one.name: Span((one.name,), one.extent or UNKNOWN_EXTENT, one.is_fixed, True) for one in nest.work.reduction
    }
    for one in nest.splits:
        if one.kind == "fuse":
            inner, outer = live.pop(one.inner), live.pop(one.outer)
            variables, extent = (*inner.variables, *outer.variables), inner.extent * outer.extent
            live[one.old] = Span(variables, extent, inner.is_fixed and outer.is_fixed, inner.is_reduction)
        elif one.kind == "rename":
            live[one.outer] = live.pop(one.old)
        else:
            old = live.pop(one.old)
            live[one.outer] = replace(old, extent=math.ceil(old.extent / one.factor))
            live[one.inner] = replace(old, extent=one.factor, is_fixed=True)
    return {name: live[name] for name in nest.names}


def span_before(nest: Nest, index: int, region: Mapping[str, int]) -> Span:
    """Of the loop that a split divides."""
    earlier = replace(nest, splits=nest.splits[:index], loops=(ScheduledLoop(nest.splits[index].old, SERIAL, ""),))
    return spans(earlier, region)[nest.splits[index].old]


def fresh(nest: Nest, loop: str, suffix: str) -> str:
    taken = {*nest.work.variables, *(name for one in nest.splits for name in (one.old, one.outer, one.inner))}
    name = loop.replace("$", "") + suffix
    while name in taken:
        name += suffix
    return name


def split(nest: Nest, loop: str, factor: int, tail: str, suffix: str, kind: str = SERIAL) -> tuple[Nest, str]:
    """The outer part keeps the name, so that what is computed there stays. Also gives the inner part's name."""
    inner, at = fresh(nest, loop, suffix), nest.names.index(loop)
    loops = (*nest.loops[:at], replace(nest.loops[at], name=inner, kind=kind), *nest.loops[at:])
    return replace(nest, splits=(*nest.splits, Split("split", loop, loop, inner, factor, tail)), loops=loops), inner


def fuse(nest: Nest, inner: str, outer: str) -> Nest:
    """The result has the inner loop's name, place and kind."""
    loops = tuple(one for one in nest.loops if one.name != outer)
    return replace(nest, splits=(*nest.splits, Split("fuse", inner, outer, inner)), loops=loops)


def move(nest: Nest, loop: str, position: int) -> Nest:
    others = [one for one in nest.loops if one.name != loop]
    others.insert(position, nest.loops[nest.names.index(loop)])
    return replace(nest, loops=tuple(others))


def mark(nest: Nest, loop: str, kind: str) -> Nest:
    return replace(nest, loops=tuple(replace(one, kind=kind) if one.name == loop else one for one in nest.loops))


def with_split(nest: Nest, index: int, changed: Split) -> Nest:
    return replace(nest, splits=(*nest.splits[:index], changed, *nest.splits[index + 1 :]))


def inner_loop(nest: Nest, index: int) -> ScheduledLoop | None:
    """The loop that a split's inner part became. None if it was split or fused again."""
    name = nest.splits[index].inner
    return None if name in _consumed(nest.splits[index + 1 :]) else nest.loops[nest.names.index(name)]


def unsplit(nest: Nest, index: int) -> Nest | None:
    """The whole loop takes the outer part's place. None if its inner part was split or fused again."""
    one, later = nest.splits[index], nest.splits[index + 1 :]
    if inner_loop(nest, index) is None or (one.old != one.outer and {one.old, one.outer} & {*_mentioned(later)}):
        return None
    loops = (
        replace(loop, name=one.old) if loop.name == one.outer else loop for loop in nest.loops if loop.name != one.inner
    )
    return replace(nest, splits=(*nest.splits[:index], *later), loops=tuple(loops))


def _consumed(splits: tuple[Split, ...]) -> set[str]:
    return {name for one in splits for name in ((one.inner, one.outer) if one.kind == "fuse" else (one.old,))}


def _mentioned(splits: tuple[Split, ...]) -> Iterator[str]:
    return (name for one in splits for name in (one.old, one.outer, one.inner))


def innermost_after(nest: Nest, *kinds: str) -> int:
    """The position just outside the innermost run of loops of those kinds."""
    return next((index for index, loop in enumerate(nest.loops) if loop.kind not in kinds), len(nest.loops))


def resized(nest: Nest, index: int, factor: int) -> Nest:
    """The tiles around it grow to hold it, and those within it shrink to fit."""
    old = nest.splits[index]
    nest = with_split(nest, index, replace(old, factor=factor))
    for earlier, one in reversed(list(enumerate(nest.splits[:index]))):
        if one.kind == "split" and one.inner == old.old and old.old not in _consumed(nest.splits[earlier + 1 : index]):
            fitted = factor if one.factor == old.factor else math.ceil(one.factor / factor) * factor
            nest = resized(nest, earlier, fitted) if fitted != one.factor else nest
    for later, one in list(enumerate(nest.splits))[index + 1 :]:
        if one.kind == "split" and one.old == old.inner and old.inner not in _consumed(nest.splits[index + 1 : later]):
            nest = resized(nest, later, factor) if one.factor > factor else nest
    return nest


def with_inner(nest: Nest, loop: str, factor: int, tail: str, kind: str) -> Nest:
    """Each iteration of the loop does so many, in a vector or unrolled. A block keeps its number of threads."""
    if loop in nest.of_kind(THREAD):
        made_by = [
            index
            for index, one in enumerate(nest.splits)
            if one.kind == "split" and inner_loop(nest, index) and one.inner == loop
        ]
        for index in made_by:
            nest = resized(nest, index, nest.splits[index].factor * factor)
    nest, inner = split(nest, loop, factor, tail, "v" if kind == VECTORIZED else "u", kind)
    # A tile that it does not divide would have a tail in each row, and a window could not slide along that.
    nest = resized(nest, len(nest.splits) - 1, factor)
    others = replace(nest, loops=tuple(one for one in nest.loops if one.name != inner))
    return move(nest, inner, 0 if kind == VECTORIZED else innermost_after(others, VECTORIZED))


def partitioned_along(nest: Nest, variable: str) -> Nest:
    """A boundary condition costs little along the others, and each partitioned loop can triple the code within it."""
    own = [name for name, span in spans(nest, {}).items() if span.variables == (variable,)]
    return replace(nest, loops=tuple(one if one.name in own else replace(one, partition="Never") for one in nest.loops))
