"""From the reader's model of a scheduled pipeline to a tree."""

import graphlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from pytest_halide_tune.ir.expressions import names_in
from pytest_halide_tune.ir.model import Access, Coordinate, Func, Model, Stage
from pytest_halide_tune.ir.schedule import FuncSchedule, Level, StageSchedule
from pytest_halide_tune.schedule.tree import ROOT, FastPath, Footprint, Nest, Node, Read, Split, Tree, Work, Wrapper


def lift(scheduled: Model, blank: Model | None = None) -> Tree:
    """`blank` is the pipeline that the tree will be replayed on, if an autoscheduler has changed this one since."""
    blank, schedules = blank or scheduled, {func.name: func for func in (*scheduled.funcs, *scheduled.wrappers)}
    buffers = {_buffer_of(func): func.name for func in blank.funcs if func.is_input or func.is_output}
    nodes = {func.name: _node(func, schedules.get(func.name), buffers) for func in blank.funcs}
    made: dict[str, Wrapper] = {}
    for func in schedules.values():
        for consumer, name in func.schedule.wrappers:
            consumers = (*(made[name].consumers if name in made else ()), *filter(None, [consumer]))
            made[name] = Wrapper(func.name, consumers, not _only_copies(schedules[name], func))
    order = graphlib.TopologicalSorter(
        {name: (wrapper.of, *wrapper.consumers) for name, wrapper in made.items()}
    ).static_order()
    for name in (name for name in order if name in made):
        wrapper, node = made[name], _node(schedules[name], schedules[name], buffers)
        if all(func in nodes for func in (wrapper.of, *wrapper.consumers)):
            args = tuple(
                replace(old, name=new.name) for new, old in zip(node.args, nodes[wrapper.of].args, strict=True)
            )
            nodes[name] = replace(node, args=args, wrapper=wrapper, is_input=False)
    return Tree(tuple(nodes.values()))


def _only_copies(wrapper: Func, wrapped: Func) -> bool:
    return {access.source for stage in wrapper.stages for access in stage.accesses} == {wrapped.name}


def _node(func: Func, scheduled: Func | None, buffers: Mapping[str, str]) -> Node:
    works = [_work(func, stage) for stage in func.stages]
    if func.extern_function:
        works = [Work((), reads=tuple(Read(name, ()) for name in func.extern_inputs))]
    node = Node(func.name, func.args, tuple(map(Nest.plain, works)), func.bits, func.is_output, func.is_input).inlined()
    node = replace(node, is_extern=bool(func.extern_function), types=func.types or node.types)
    if scheduled is None:
        return node
    own, stages = scheduled.schedule, [stage.schedule for stage in scheduled.stages]
    fast_path, *others = {_fast_path(stage, buffers) for stage in stages} or [None]
    if fast_path and not others:
        node, stages = replace(node, fast_path=fast_path), [replace(stage, specializations=()) for stage in stages]
    return replace(
        node,
        nests=node.nests if func.extern_function else tuple(map(nest_of, works, stages)),
        is_kept=bool(func.extern_function) or not (_can_say(own, func) and all(map(_can_say_loops, stages))),
        compute=ROOT if func.is_output else _level(own.compute),
        store=_level(own.store),
        hoist=_level(own.hoist),
        memory=own.memory,
        storage=own.storage,
        bounds=tuple(
            bound for bound in own.bounds if _are_numbers(bound.min, bound.extent, bound.modulus, bound.remainder)
        ),
    )


def _buffer_of(func: Func) -> str:
    return func.stages[0].accesses[0].source if func.is_input else func.name


def _fast_path(stage: StageSchedule, buffers: Mapping[str, str]) -> FastPath | None:
    """Only one that a replay has made tests the device's address."""
    for branch in stage.specializations[:1] if not stage.specializations[1:] else ():
        found = re.findall(r"([^ (]+?)(?:\.\d+)?\.min\.0 % (\d+)", branch.condition)
        is_ours = "_halide_buffer_get_device" in branch.condition and all(name in buffers for name, _ in found)
        if found and is_ours and branch.schedule == replace(stage, specializations=()):
            return FastPath(int(found[0][1]), tuple(dict.fromkeys(buffers[name] for name, _ in found)))
    return None


def _work(func: Func, stage: Stage) -> Work:
    alike: dict[tuple[object, ...], list[Access]] = defaultdict(list)
    for access in dict.fromkeys(access for access in stage.accesses if access.source != func.name):
        alike[
            access.source,
            tuple(coordinate and (coordinate.terms, coordinate.divisor) for coordinate in access.coordinates),
        ].append(access)
    reads = tuple(
        Read(some[0].source, tuple(map(_reach, zip(*(access.coordinates for access in some), strict=True))), len(some))
        for some in alike.values()
    )
    pure = tuple(func.args[position].name for position in stage.pure)
    cases = tuple(
        name for name in pure if any(f"mux({name}," in value or f"({name} == 0)" in value for value in stage.values)
    )
    masked_by = tuple(name for name in pure if name in names_in(stage.predicate))
    return Work(pure, stage.reduction, reads, stage.accumulates, stage.operations, cases, stage.order, masked_by)


def _reach(coordinates: tuple[Coordinate | None, ...]) -> Footprint | None:
    offsets = [
        end
        for coordinate in coordinates
        if coordinate
        for end in (coordinate.offset, coordinate.offset + coordinate.spread)
    ]
    first = coordinates[0]
    return Footprint(first.terms, min(offsets), max(offsets), first.divisor, first.clamped) if first else None


def nest_of(work: Work, schedule: StageSchedule) -> Nest:
    splits = tuple(
        Split(
            split.kind, _short(split.old), _short(split.outer), _short(split.inner), _number(split.factor), split.tail
        )
        for split in schedule.splits
    )
    loops = tuple(replace(loop, name=_short(loop.name)) for loop in schedule.loops)
    prefetches = tuple(
        replace(prefetch, at=_short(prefetch.at), along=_short(prefetch.along)) for prefetch in schedule.prefetches
    )
    return Nest(work, splits, loops, schedule.compute_with, prefetches, schedule.atomic, schedule.allows_races)


def _can_say(schedule: FuncSchedule, func: Func) -> bool:
    """An output's bounds are never taken off, so they may be anything."""
    bounds = (
        []
        if func.is_output
        else [(bound.min, bound.extent, bound.modulus, bound.remainder) for bound in schedule.bounds]
    )
    storage = [(dimension.alignment, dimension.bound, dimension.fold) for dimension in schedule.storage]
    levels = filter(None, (schedule.compute, schedule.store, schedule.hoist))
    return (
        not (schedule.memoized or schedule.asynchronous or schedule.ring_buffer or schedule.has_more)
        and all(_are_numbers(*texts) for texts in (*bounds, *storage))
        and all(level.stage < 0 for level in levels)
    )


def _can_say_loops(schedule: StageSchedule) -> bool:
    numbers = [*(split.factor for split in schedule.splits), *(prefetch.offset for prefetch in schedule.prefetches)]
    return not (schedule.specializations or schedule.has_more) and _are_numbers(*numbers)


def _are_numbers(*texts: str) -> bool:
    return all(re.fullmatch(r"(-?\d+)?", text) for text in texts)


def _number(text: str) -> int:
    """1 for the factor of a Func that is kept, where it can only guide guesses."""
    return int(text or 0) if _are_numbers(text) else 1


def _short(name: str) -> str:
    """Halide names the parts of x x.outer and x.inner, and matches the end of a name."""
    return name.rpartition(".")[2]


def _level(level: Level | None) -> Level | None:
    return ROOT if level and not level.func else level
