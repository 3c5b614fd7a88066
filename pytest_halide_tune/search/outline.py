"""A schedule reduced to a few choices for each Func, with plain loops around them.

Any choice can be changed by itself and still give a schedule that Halide accepts, nearly always. That is not so of
the calls that an autoscheduler prints, where moving one Func means rewriting its neighbours.
"""

import math
from dataclasses import dataclass, field
from enum import IntEnum

from pytest_halide_tune.pipeline.directives import Directive, Schedule
from pytest_halide_tune.pipeline.model import Func, Loop, Model

_LANE, _ACROSS, _DOWN, _COLUMN, _ROW, _BLOCK, _STRIP, _TASK = (
    f"t_{name}" for name in ("lane", "across", "down", "column", "row", "block", "strip", "task")
)
_GUARD = "GuardWithIf"
_COLUMNS_IN_A_1D_TASK = 64


class Place(IntEnum):
    """Where a Func is computed: by itself, or within the loops of the root Func that all its callers are part of."""

    ROOT = 0
    TASK = 1  # On a GPU, a block.
    ROW = 2  # On a GPU, a block too.
    TILE = 3  # The unrolled and vectorised part. On a GPU, a thread.
    INLINE = 4


@dataclass(frozen=True)
class Layout:
    place: Place
    # The dimension of vectors and columns, and that of rows.
    across: int = 0
    down: int = 1
    lanes: int = 1
    # A tile is this many vectors wide, and this many rows high.
    unroll_across: int = 1
    unroll_down: int = 1
    # A task or block, in tiles. On the CPU, a width of 0 is the whole row.
    width: int = 0
    height: int = 16
    parallel: bool = True
    # On the CPU, rows go inside columns. On a GPU, a thread's columns are a block apart; in shared memory, each
    # point has its own thread.
    swap: bool = False
    # Dimensions other than those two go inside a task's rows, not among the tasks.
    others_inside: bool = False
    # GuardWithIf in place of ShiftInwards.
    guard: bool = False
    # Halide may copy the loops, to keep a boundary condition out of the steady state. It costs code and build time.
    partition: bool = True
    # For a Func within another on the CPU: "stack", "hoist" to the task, or "slide" along the task.
    storage: str = ""
    # An output shares the loops of the output before it.
    with_previous: bool = False
    # For updates: how many of the loops tile, column and row are inside the reduction, after the first; which
    # reduction variables are unrolled; which one goes innermost; and whether to vectorise.
    reduce_at: int = 0
    unrolled: tuple[int, ...] = ()
    innermost: int = 0
    vectorize_updates: bool = True


# One for each Func of the model.
Outline = tuple[Layout, ...]


@dataclass
class _Stage:
    """Collects the calls on one stage."""

    func: Func
    index: int
    layout: Layout
    calls: list[Directive] = field(default_factory=list)

    def __post_init__(self) -> None:
        layout, update = self.layout, self.func.updates[self.index - 1] if self.index else None
        pure = list(update.pure) if update else list(range(len(self.func.args)))
        ordered = sorted(pure, key=lambda position: (position != layout.across, position != layout.down))
        self.pure = [self.func.args[position].name for position in ordered]
        self.reduction: tuple[Loop, ...] = update.reduction if update else ()
        self.lanes = layout.lanes if layout.vectorize_updates or not update else 1
        self.tail = _GUARD if update or layout.guard else "ShiftInwards"

    def call(self, method: str, *args: object) -> None:
        self.calls.append(Directive(self.func.name, self.index, method, tuple(map(str, args))))

    def split(self, old: str, outer: str, inner: str, factor: int, tail: str = _GUARD) -> None:
        self.call("split", old, outer, inner, factor, tail)

    def fuse(self, loops: list[str]) -> str:
        for index, loop in enumerate(loops[1:]):
            self.call("fuse", _TASK if index else loops[0], loop, _TASK)
        return _TASK if len(loops) > 1 else loops[0]

    def nest(self, inside: list[list[str]], outside: list[str], reduce_at: int) -> None:
        """Order the loops, innermost first, with the reduction outside `inside[reduce_at]`."""
        names = [loop.name for loop in self.reduction]
        rvars = sorted(names, key=lambda name: names.index(name) != self.layout.innermost)
        groups = [*inside[: reduce_at + 1], rvars, *inside[reduce_at + 1 :], outside]
        if len(loops := [loop for group in groups for loop in group]) > 1:
            self.call("reorder", *loops)
        self.unroll_reduction()

    def unroll_reduction(self) -> None:
        for position, loop in enumerate(self.reduction):
            if position in self.layout.unrolled and loop.is_fixed:
                self.call("unroll", loop.name)

    def vectorize(self, old: str, outer: str, tail: str) -> list[str]:
        self.split(old, outer, _LANE, self.lanes, tail)
        if self.lanes > 1:
            self.call("vectorize", _LANE)
        return [_LANE]

    def unroll(self, old: str, outer: str, inner: str, factor: int) -> list[str]:
        self.split(old, outer, inner, factor, self.tail)
        self.call("unroll", inner)
        return [inner]


def render(outline: Outline, model: Model, *, gpu: bool) -> Schedule:
    layouts = dict(zip((func.name for func in model.funcs), outline, strict=True))
    # For each Func: the root Funcs that its callees could be placed within, and how deep.
    sites: dict[str, dict[str, Place]] = {}
    levels: dict[str, dict[Place, str]] = {}
    schedule: list[Directive] = []
    last_output: Func | None = None
    for func in reversed(model.funcs):
        layout, within = layouts[func.name], _common_sites([sites[caller] for caller in model.callers(func)])
        shares_loops = func.is_output and layout.with_previous and last_output and _alike(func, last_output)
        if shares_loops and last_output:
            layout = layouts[func.name] = layouts[last_output.name]
        stages = [_Stage(func, index, layout) for index in range(1 + len(func.updates))]
        host = next(iter(within)) if len(within) == 1 else ""
        if not func.is_output and (layout.place is Place.INLINE or func.is_input):
            sites[func.name] = within
            for stage in stages:
                stage.unroll_reduction()
        elif func.is_output or layout.place is Place.ROOT or not levels.get(host):
            sites[func.name] = {func.name: Place.TILE}
            stages[0].call("compute_root")
            for stage in stages:
                levels[func.name] = _at_root_on_gpu(stage) if gpu else _at_root_on_cpu(stage)
            if shares_loops and last_output:
                stages[0].call("compute_with", last_output.name, levels[func.name][Place.TILE])
            last_output = func if func.is_output else last_output
        else:
            place = min(layout.place, within[host])
            sites[func.name] = {host: place}
            _place(stages[0], model.named(host), levels[host], place, gpu)
            for stage in stages:
                if place is Place.TILE:
                    _in_tile(stage, layouts[host])
                else:
                    _in_block(stage, layouts[host]) if gpu else _in_task(stage)
        for stage in stages if stages[0].calls and func.args and not layout.partition else ():
            stage.call("never_partition_all")
        if stages[0].calls and layout.across and len(func.args) > 1 and not func.is_output:
            stages[0].call("reorder_storage", *stages[0].pure)
        schedule += (call for stage in stages for call in stage.calls)
    return tuple(schedule)


def _common_sites(of_callers: list[dict[str, Place]]) -> dict[str, Place]:
    return {host: min(one[host] for one in of_callers if host in one) for sites in of_callers for host in sites}


def _alike(a: Func, b: Func) -> bool:
    return bool(a.args) and a.args == b.args and not (a.updates or b.updates)


def _tile(stage: _Stage, unroll_across: int) -> list[str]:
    """Leaves the loops _COLUMN and, with two dimensions, _ROW outside the tile."""
    layout = stage.layout
    stage.split(stage.pure[0], _COLUMN, _ACROSS, stage.lanes * unroll_across, stage.tail)
    tile = [*stage.vectorize(_ACROSS, _ACROSS, "Auto"), _ACROSS]
    stage.call("unroll", _ACROSS)
    return tile + (stage.unroll(stage.pure[1], _ROW, _DOWN, layout.unroll_down) if stage.pure[1:] else [])


def _at_root_on_cpu(stage: _Stage) -> dict[Place, str]:
    layout = stage.layout
    if not stage.pure:
        stage.unroll_reduction()
        return {}
    tile, loops, tasks = _tile(stage, layout.unroll_across), [_COLUMN], []
    if width := layout.width or (0 if stage.pure[1:] else _COLUMNS_IN_A_1D_TASK):
        stage.split(_COLUMN, _BLOCK, _COLUMN, width)
        tasks.append(_BLOCK)
    if stage.pure[1:]:
        stage.split(_ROW, _STRIP, _ROW, layout.height)
        loops.insert(0 if layout.swap else 1, _ROW)
        tasks.append(_STRIP)
    inner, outer = (stage.pure[2:], []) if layout.others_inside else ([], stage.pure[2:])
    stage.nest([tile, [loops[0], *inner], loops[1:]], tasks + outer, layout.reduce_at)
    task = stage.fuse(tasks + outer)
    if layout.parallel:
        stage.call("parallel", task)
    return {Place.TASK: task, Place.ROW: loops[1] if loops[1:] else task, Place.TILE: loops[0]}


def _at_root_on_gpu(stage: _Stage) -> dict[Place, str]:
    layout = stage.layout
    if not stage.pure:
        stage.unroll_reduction()
        stage.call("gpu_single_thread")
        return {}
    tile, threads, blocks = _tile(stage, 1 if layout.swap else layout.unroll_across), [_COLUMN], [_BLOCK]
    stage.split(_COLUMN, _BLOCK, _COLUMN, layout.width * (layout.unroll_across if layout.swap else 1))
    if layout.swap:
        stage.split(_COLUMN, _TASK + "_part", _COLUMN, layout.width, "Auto")
        stage.call("unroll", _TASK + "_part")
        tile.append(_TASK + "_part")
    if stage.pure[1:]:
        stage.split(_ROW, _STRIP, _ROW, layout.height)
        threads.append(_ROW)
        blocks.append(_STRIP)
    inner, outer = (stage.pure[2:], []) if layout.others_inside else ([], stage.pure[2:])
    stage.nest([tile, inner], threads + blocks + outer, min(layout.reduce_at, 1))
    for loop in threads:
        stage.call("gpu_threads", loop)
    for loop in blocks + ([stage.fuse(outer)] if outer else []):
        stage.call("gpu_blocks", loop)
    return {Place.TASK: _BLOCK, Place.ROW: _BLOCK, Place.TILE: _COLUMN}


def _place(stage: _Stage, host: Func, levels: dict[Place, str], place: Place, gpu: bool) -> None:
    stage.call("compute_at", host.name, levels[place])
    storage = "" if gpu else stage.layout.storage
    if storage == "stack":
        stage.call("store_in", "Stack")
    elif storage and levels[place] != levels[Place.TASK] and not host.updates:
        stage.call("hoist_storage" if storage == "hoist" else "store_at", host.name, levels[Place.TASK])


def _in_task(stage: _Stage) -> None:
    layout = stage.layout
    if not stage.pure:
        stage.unroll_reduction()
        return
    tile = _tile(stage, layout.unroll_across)
    stage.nest([tile, [_COLUMN], [_ROW, *stage.pure[2:]] if stage.pure[1:] else []], [], layout.reduce_at)


def _in_block(stage: _Stage, host: Layout) -> None:
    if not stage.pure:
        stage.unroll_reduction()
        return
    tile, threads, serial = _tile(stage, 1), [_COLUMN, _ROW][: len(stage.pure)], []
    for thread, outer, count in zip(threads, (_BLOCK, _STRIP), (host.width, host.height), strict=False):
        if not stage.layout.swap:
            stage.split(thread, outer, thread, count)
            serial.append(outer)
    stage.nest([tile], serial + stage.pure[2:] + threads, 0)
    for thread in threads:
        stage.call("gpu_threads", thread)


def _in_tile(stage: _Stage, host: Layout) -> None:
    """Unrolled whole, so that it lives in registers. A guarded tile has no constant size to unroll."""
    stage.lanes = min(stage.lanes, host.lanes * host.unroll_across)
    lane = stage.vectorize(stage.pure[0], stage.pure[0], stage.tail) if stage.pure else []
    stage.nest([lane + stage.pure], [], 0)
    for loop in () if host.guard or stage.layout.swap else stage.pure:
        stage.call("unroll", loop)


def code_size(outline: Outline, model: Model) -> int:
    """Roughly the loads in the largest unrolled body. Compiling takes a second for every few dozen."""
    loads: dict[str, int] = {}
    largest = 1
    for func, layout in zip(model.funcs, outline, strict=True):
        deepest = max((loads[access.source] for access in func.calls), default=1)
        reduction = func.updates[0].reduction if func.updates else ()
        trips = math.prod(loop.fixed_extent or 1 for index, loop in enumerate(reduction) if index in layout.unrolled)
        body = max(1, len(func.calls)) * deepest * trips
        merged = layout.place >= Place.TILE and not func.is_output
        loads[func.name] = body if merged else 1
        largest = max(largest, 0 if merged else body * layout.unroll_across * layout.unroll_down)
    return largest
