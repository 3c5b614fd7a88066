"""Small changes to a schedule, for the local search to measure. Pure functions of a random generator."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from random import Random
from typing import Any

from pytest_halide_tune.pipeline import printed
from pytest_halide_tune.pipeline.directives import Directive, Schedule, UnreplayableError
from pytest_halide_tune.pipeline.model import Func, Model
from pytest_halide_tune.search.outline import Layout, Outline, Place

_MOST_THREADS = 1024
_MOST_UNROLLED = 16
_SHORT_LOOP = 4
_LITTLE_WORK = 1 << 14
# Anderson2021 splits each thread loop once more, by exactly its extent.
_THREAD_COUNT = "_serial_outer"


@dataclass(frozen=True)
class Editor:
    model: Model
    gpu: bool
    vector_bits: int

    def first_outlines(self, sources: Sequence[Sequence[str]]) -> list[Outline]:
        """The leading schedules with plain loops; and with their cheap Funcs inlined and the rest at one depth."""
        places = [Place.ROW, Place.TILE, Place.ROOT, Place.INLINE]
        cheap = {func.name for func in self.model.funcs if _is_cheap(func, self.model)}

        def at_one_depth(place: Place) -> Outline:
            return self._outline(lambda func: Place.INLINE if func.name in cheap else place)

        outlines = list(map(at_one_depth, places))
        outlines[1] = tuple(replace(layout, unroll_down=4, height=4) for layout in outlines[1])
        if any(func.updates for func in self.model.funcs):
            outlines.append(tuple(replace(layout, reduce_at=2) for layout in outlines[2]))
        if sum(func.is_output for func in self.model.funcs) > 1:
            outlines.append(tuple(replace(layout, with_previous=True) for layout in outlines[3]))
        if self.gpu:
            wide = {"lanes": 8, "width": 8, "height": 4}
            outlines += [tuple(replace(layout, **wide) for layout in outline) for outline in outlines]  # type: ignore[arg-type]
        for source in sources:
            with suppress(UnreplayableError):
                chosen = _places_in(source, self.model)
                outlines.append(self._outline(lambda func, at=chosen: at.get(func.name, Place.INLINE)))  # type: ignore[misc]
        return outlines

    def _outline(self, place_of: Callable[[Func], Place]) -> Outline:
        return tuple(self._layout(func, Place.ROOT if func.is_output else place_of(func)) for func in self.model.funcs)

    def _layout(self, func: Func, place: Place) -> Layout:
        extents = [loop.extent or math.inf for loop in func.args]
        # Channels are too few to vectorise, or to share out.
        across, down, *_ = [*sorted(range(len(extents)), key=lambda index: extents[index] <= _SHORT_LOOP), 0, 0]
        reduction = func.updates[0].reduction if func.updates else ()
        short = tuple(index for index, loop in enumerate(reduction) if (loop.fixed_extent or math.inf) <= _SHORT_LOOP)
        layout = Layout(place, across, down, unrolled=short if len(short) == len(reduction) else short[:1])
        if self.gpu:
            return replace(layout, width=32, height=8)
        work = math.prod(extents) * math.prod(loop.extent or math.inf for loop in reduction)
        lanes = self.vector_bits // max(8, func.bits)
        return replace(
            layout,
            lanes=lanes,
            unroll_across=2 if extents and extents[across] >= 4 * lanes else 1,
            parallel=work > _LITTLE_WORK,
            storage="hoist",
        )

    def edit_outline(self, outline: Outline, rng: Random) -> Outline:
        """Change one choice of one Func, or the same choice of all that are like it, as a pyramid's levels are."""
        funcs = self.model.funcs
        weights = [
            0 if func.is_input else 1 if layout.place is Place.INLINE and not func.updates else 6
            for func, layout in zip(funcs, outline, strict=True)
        ]
        (index,) = rng.choices(range(len(funcs)), weights)
        change = self._change(funcs[index], outline[index], rng)
        to_all = rng.random() < 0.5

        def takes_it(other: int) -> bool:
            alike = (len(funcs[other].args), len(funcs[other].updates), outline[other].place)
            return other == index or (
                to_all
                and alike == (len(funcs[index].args), len(funcs[index].updates), outline[index].place)
                and not (funcs[other].is_output and "place" in change)
                and (len(funcs[other].calls) == len(funcs[index].calls) or "place" not in change)
            )

        edited = [replace(layout, **change) if takes_it(other) else layout for other, layout in enumerate(outline)]
        if "lanes" in change and rng.random() < 0.7:  # What is computed within a Func suits its vectors.
            edited = [replace(layout, **change) if layout.place is not Place.ROOT else layout for layout in edited]
        return tuple(edited)

    def _change(self, func: Func, layout: Layout, rng: Random) -> dict[str, Any]:
        def scaled(name: str, low: int, high: int) -> dict[str, Any]:
            value = getattr(layout, name)
            near = {round(value * scale) for scale in (0.25, 0.5, 2, 4)} | (
                {value + 1, value - 1} if "unroll" in name else set()
            )
            return {name: rng.choice([one for one in sorted(near) if low <= one <= high and one != value] or [value])}

        def flipped(name: str) -> dict[str, Any]:
            return {name: not getattr(layout, name)}

        choices: list[tuple[float, dict[str, Any]]] = []
        dimensions, place = len(func.args), layout.place
        if not func.is_output:
            places = [one for one in Place if one is not place and not (self.gpu and one is Place.TASK)]
            choices.append((2, {"place": rng.choice(places)}))
        if place is not Place.INLINE and dimensions:
            choices += [
                (2, scaled("lanes", 1, 16 if self.gpu else 64)),
                (0.2 if self.gpu else 1, flipped("guard")),
                (0.7, flipped("swap")),
            ]
        if place < Place.TILE and dimensions:
            choices.append((1, flipped("partition")))
            choices += [(2, scaled("unroll_across", 1, 8)), (2, scaled("unroll_down", 1, _MOST_UNROLLED))]
            others = [one for one in range(dimensions) if one not in (layout.across, layout.down)]
            choices += [(0.2, {"across": layout.down, "down": layout.across})] * (dimensions > 1)
            choices += [(0.5, {"down": rng.choice(others)})] if others else []
        if place is Place.ROOT and dimensions:
            choices += [(0.7, flipped("others_inside"))] * (dimensions > 2)
            choices += [(0.5, flipped("with_previous"))] * (func.is_output and func is not self.model.funcs[-1])
            if self.gpu:
                choices.append((3, scaled("width", 1, _MOST_THREADS // layout.height)))
                choices.append((3, scaled("height", 1, _MOST_THREADS // layout.width)))
            else:
                choices += [(2, scaled("height", 1, 1024)), (1, {"width": rng.choice([0, 0, 4, 8, 16, 32, 64])})]
                choices.append((0.3, flipped("parallel")))
        elif place is not Place.INLINE and not self.gpu:
            choices.append((1.5, {"storage": rng.choice(["", "stack", "hoist", "slide"])}))
        if reduction := func.updates[0].reduction if func.updates else ():
            short = [index for index, loop in enumerate(reduction) if (loop.fixed_extent or math.inf) <= _MOST_UNROLLED]
            choices += [(2, {"unrolled": tuple(sorted({*layout.unrolled} ^ {rng.choice(short)}))})] if short else []
            if place is not Place.INLINE:
                choices += [(2, {"reduce_at": rng.randrange(3)}), (0.5, flipped("vectorize_updates"))]
                choices += [(1.5, {"innermost": rng.randrange(len(reduction))})] * (len(reduction) > 1)
        if not choices:
            return {}
        return rng.choices([change for _, change in choices], [weight for weight, _ in choices])[0]

    def edit_schedule(self, schedule: Schedule, rng: Random) -> Schedule:
        """Change one tile size, thread shape, unrolling or tail of an autoscheduler's own calls, or inline a Func."""
        options = list(self._edits(schedule, rng))
        if not options:
            return schedule
        return _with_thread_counts(rng.choices([one for _, one in options], [weight for weight, _ in options])[0])

    def _edits(self, schedule: Schedule, rng: Random) -> Iterator[tuple[float, Schedule]]:
        def swapped(index: int, *new: Directive) -> Schedule:
            return (*schedule[:index], *new, *schedule[index + 1 :])

        hosts = {one.args[0] for one in schedule if "f" in one.kinds}
        for index, one in enumerate(schedule):
            func = self.model.named(one.func)
            if one.method == "split" and not one.args[1].endswith(_THREAD_COUNT):
                factor = max(1, round(int(one.args[3]) * rng.choice((0.25, 0.5, 0.5, 2, 2, 4))))
                resized = swapped(index, replace(one, args=(*one.args[:3], str(factor), one.args[4])))
                # A consumer's staged copies are declared at the size of its tile.
                yield 3, tuple(call for call in resized if (call.method, call.consumer) != ("bound_extent", one.func))
                if not one.stage:
                    tail = "ShiftInwards" if one.args[4] == "GuardWithIf" else "GuardWithIf"
                    yield 0.3, swapped(index, replace(one, args=(*one.args[:4], tail)))
                marked = any(call.subject == one.subject and call.args == one.args[2:3] for call in schedule)
                if int(one.args[3]) <= _MOST_UNROLLED and not marked:
                    yield 1, swapped(index, one, replace(one, method="unroll", args=one.args[2:3]))
            elif one.method in ("unroll", "store_in") and not one.consumer:
                yield 0.7, swapped(index)
            elif one.method in ("compute_at", "compute_root") and one.consumer:
                yield 2, tuple(call for call in schedule if call.subject != one.subject)
            elif one.method in ("compute_at", "compute_root") and not (func.is_output or func.name in hosts):
                yield (
                    3 if _is_cheap(func, self.model) else 1,
                    tuple(call for call in schedule if call.func != func.name),
                )
        for func in self.model.funcs:
            for stage, update in enumerate(func.updates, 1):
                for loop in update.reduction:
                    unroll = Directive(func.name, stage, "unroll", (loop.name,))
                    if (loop.fixed_extent or math.inf) <= _MOST_UNROLLED and unroll not in schedule:
                        yield 3, (*schedule, unroll)


def combined(parent: Outline, children: Sequence[Outline]) -> Outline:
    """The parent with the changes of all its children. The first child's win."""
    layouts = list(parent)
    for child in reversed(children):
        for index, (before, after) in enumerate(zip(parent, child, strict=True)):
            changed = {one.name: getattr(after, one.name) for one in fields(Layout)}
            layouts[index] = replace(layouts[index], **{k: v for k, v in changed.items() if v != getattr(before, k)})
    return tuple(layouts)


def vector_bits(target: str) -> int:
    return 512 if "avx512" in target else 256 if "avx" in target else 128


def _with_thread_counts(schedule: Schedule) -> Schedule:
    """After a tile has changed, let each of Anderson2021's thread loops cover its part of the tile again."""
    extents: dict[tuple[object, str], int | None] = {}
    fixed = []
    for one in schedule:
        if one.method == "split":
            old, outer, inner, factor, tail = one.args
            whole = extents.get((one.subject, old))
            if outer.endswith(_THREAD_COUNT) and whole:
                one = replace(one, args=(old, outer, inner, factor := str(whole), tail))
            extents[one.subject, outer] = whole and math.ceil(whole / int(factor))
            extents[one.subject, inner] = int(factor)
        fixed.append(one)
    return tuple(fixed)


def _is_cheap(func: Func, model: Model) -> bool:
    """A boundary condition, a cast or the like."""
    return not func.updates and (model.is_pointwise(func) or len(func.calls) <= 1)


def _places_in(source: Sequence[str], model: Model) -> dict[str, Place]:
    places = {"compute_root": Place.ROOT, "compute_at": Place.ROW}
    calls = printed.calls_in(source, model)
    return {one.func: places[one.method] for one in calls if one.method in places and not one.consumer}
