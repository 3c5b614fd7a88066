"""Small changes to one stage's loops, and what its loops cover."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.schedule import ScheduledLoop
from pytest_halide_tune.schedule.tree import OUTERMOST, SERIAL, THREAD, UNROLLED, VECTORIZED, Nest, Split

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
        loop.name: Span((loop.name,), loop.extent or UNKNOWN_EXTENT, loop.is_fixed, True)
        for loop in nest.work.reduction
    }
    for split in nest.splits:
        if split.kind == "fuse":
            inner, outer = live.pop(split.inner), live.pop(split.outer)
            variables, extent = (*inner.variables, *outer.variables), inner.extent * outer.extent
            live[split.old] = Span(variables, extent, inner.is_fixed and outer.is_fixed, inner.is_reduction)
        elif split.kind == "rename":
            live[split.outer] = live.pop(split.old)
        else:
            old = live.pop(split.old)
            live[split.outer] = replace(old, extent=math.ceil(old.extent / split.factor))
            live[split.inner] = replace(old, extent=split.factor, is_fixed=True)
    return {name: live[name] for name in nest.names}


def span_before(nest: Nest, index: int, region: Mapping[str, int]) -> Span:
    """Of the loop that a split divides."""
    earlier = replace(nest, splits=nest.splits[:index], loops=(ScheduledLoop(nest.splits[index].old, SERIAL, ""),))
    return spans(earlier, region)[nest.splits[index].old]


def fresh(nest: Nest, loop: str, suffix: str) -> str:
    taken = {*nest.work.variables, *(name for split in nest.splits for name in (split.old, split.outer, split.inner))}
    name = loop.replace("$", "") + suffix
    while name in taken:
        name += suffix
    return name


def split(nest: Nest, loop: str, factor: int, tail: str, suffix: str, kind: str = SERIAL) -> tuple[Nest, str]:
    """The outer part keeps the name, so that what is computed there stays. Also gives the inner part's name."""
    inner, at = fresh(nest, loop, suffix), nest.names.index(loop)
    loops = (*nest.loops[:at], replace(nest.loops[at], name=inner, kind=kind), *nest.loops[at:])
    return replace(nest, splits=(*nest.splits, Split("split", loop, loop, inner, factor, tail)), loops=loops), inner


def unroll_innermost(nest: Nest, loop: str, count: int, tail: str) -> Nest:
    """So many steps of the loop are unrolled, inside all the other loops."""
    nest, inner = split(nest, loop, count, tail, "u", UNROLLED)
    return move(nest, inner, 0)


def fuse(nest: Nest, inner: str, outer: str) -> Nest:
    """The result has the inner loop's name, place and kind."""
    loops = tuple(loop for loop in nest.loops if loop.name != outer)
    return replace(nest, splits=(*nest.splits, Split("fuse", inner, outer, inner)), loops=loops)


def unfused(nest: Nest, loop: str) -> Nest:
    """Takes the innermost of the loops that `fuse` has made this one of back out of it, as a serial loop."""
    if not (fuses := [split for split in nest.splits if split.kind == "fuse" and split.old == loop]):
        return nest
    at, rest = nest.names.index(loop), fuses[0].outer
    others = (split for split in nest.splits if split != fuses[0])
    splits = (replace(split, old=rest, inner=rest) if split in fuses else split for split in others)
    parts = replace(nest.loops[at], kind=SERIAL), replace(nest.loops[at], name=rest)
    return replace(nest, splits=tuple(splits), loops=(*nest.loops[:at], *parts, *nest.loops[at + 1 :]))


def move(nest: Nest, loop: str, position: int) -> Nest:
    others = [other for other in nest.loops if other.name != loop]
    others.insert(position, nest.loops[nest.names.index(loop)])
    return replace(nest, loops=tuple(others))


def mark(nest: Nest, loop: str, kind: str) -> Nest:
    return replace(
        nest, loops=tuple(replace(other, kind=kind) if other.name == loop else other for other in nest.loops)
    )


def with_split(nest: Nest, index: int, changed: Split) -> Nest:
    return replace(nest, splits=(*nest.splits[:index], changed, *nest.splits[index + 1 :]))


def inner_loop(nest: Nest, index: int) -> ScheduledLoop | None:
    """The loop that a split's inner part became. None if it was split or fused again."""
    name = nest.splits[index].inner
    return None if name in _consumed(nest.splits[index + 1 :]) else nest.loops[nest.names.index(name)]


def unsplit(nest: Nest, index: int) -> Nest | None:
    """The whole loop takes the outer part's place. None if its inner part was split or fused again."""
    undone, later = nest.splits[index], nest.splits[index + 1 :]
    if inner_loop(nest, index) is None or (
        undone.old != undone.outer and {undone.old, undone.outer} & {*_mentioned(later)}
    ):
        return None
    loops = (
        replace(loop, name=undone.old) if loop.name == undone.outer else loop
        for loop in nest.loops
        if loop.name != undone.inner
    )
    return replace(nest, splits=(*nest.splits[:index], *later), loops=tuple(loops))


def _consumed(splits: tuple[Split, ...]) -> set[str]:
    return {name for split in splits for name in ((split.inner, split.outer) if split.kind == "fuse" else (split.old,))}


def _mentioned(splits: tuple[Split, ...]) -> Iterator[str]:
    return (name for split in splits for name in (split.old, split.outer, split.inner))


def innermost_after(nest: Nest, *kinds: str) -> int:
    """The position just outside the innermost run of loops of those kinds."""
    return next((index for index, loop in enumerate(nest.loops) if loop.kind not in kinds), len(nest.loops))


def resized(nest: Nest, index: int, factor: int) -> Nest:
    """The tiles around it grow to hold it, and those within it shrink to fit."""
    old = nest.splits[index]
    nest = with_split(nest, index, replace(old, factor=factor))
    for earlier, split in reversed(list(enumerate(nest.splits[:index]))):
        if (
            split.kind == "split"
            and split.inner == old.old
            and old.old not in _consumed(nest.splits[earlier + 1 : index])
        ):
            fitted = factor if split.factor == old.factor else math.ceil(split.factor / factor) * factor
            nest = resized(nest, earlier, fitted) if fitted != split.factor else nest
    for later, other in list(enumerate(nest.splits))[index + 1 :]:
        if (
            other.kind == "split"
            and other.old == old.inner
            and old.inner not in _consumed(nest.splits[index + 1 : later])
        ):
            nest = resized(nest, later, factor) if other.factor > factor else nest
    return nest


def with_inner(nest: Nest, loop: str, factor: int, tail: str, kind: str) -> Nest:
    """Each iteration of the loop does several values, in a vector or unrolled. A block keeps its number of threads."""
    if loop in nest.of_kind(THREAD):
        made_by = [
            index
            for index, split in enumerate(nest.splits)
            if split.kind == "split" and inner_loop(nest, index) and split.inner == loop
        ]
        for index in made_by:
            nest = resized(nest, index, nest.splits[index].factor * factor)
    nest, inner = split(nest, loop, factor, tail, "v" if kind == VECTORIZED else "u", kind)
    # A tile that it does not divide would have a tail in each row, and a window could not slide along that.
    nest = resized(nest, len(nest.splits) - 1, factor)
    others = replace(nest, loops=tuple(loop for loop in nest.loops if loop.name != inner))
    return move(nest, inner, 0 if kind == VECTORIZED else innermost_after(others, VECTORIZED))


def partitioned_along(nest: Nest, variable: str) -> Nest:
    """A boundary condition costs little along the others, and each partitioned loop can triple the code within it."""
    own = [name for name, span in spans(nest, {}).items() if span.variables == (variable,)]
    return replace(
        nest, loops=tuple(loop if loop.name in own else replace(loop, partition="Never") for loop in nest.loops)
    )
