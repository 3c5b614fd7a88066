"""Plain, sound loops for a Func that has just been given a place."""

import math
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level, ScheduledLoop
from pytest_halide_tune.schedule.tree import (
    BLOCK,
    GUARD,
    MOST_BLOCKS_IN_Y_OR_Z,
    OUTERMOST,
    PARALLEL,
    SERIAL,
    SHIFT,
    THREAD,
    UNROLLED,
    VECTORIZED,
    Nest,
    Node,
    Split,
)
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate, Region

# In vectors, or on a GPU in values: a region this small is unrolled whole, so that it lives in registers.
REGISTER_TILE = 24
_ROWS_IN_A_TASK = 32
_VECTORS_IN_A_TASK = 256
_LITTLE_WORK = 1 << 15
_BLOCK_SHAPE = (32, 8)
_THREADS_IN_A_ROW = 128


def placed(estimate: Estimate, node: Node, level: Level, block: list[int] | None = None) -> Node:
    """With new loops, and with its storage where it is computed. In a block, it takes the threads there or `block`."""
    region, depth = estimate.region(node.name, level), estimate.placement.gpu_depth(node.name, level)
    is_outermost = PARALLEL not in estimate.placement.within(node.name, level)
    nests, is_fixed = [], all(estimate.is_fixed(node.name, name, level) for name in region)
    for stage, old in enumerate(node.nests):
        nest, pure = _ordered(node, Nest.plain(old.work), region)
        tail = GUARD if stage or node.is_output else SHIFT
        if not estimate.machine.gpu:
            nest = _on_a_cpu(nest, pure, region, estimate.machine.lanes(node), tail, is_tile=is_fixed)
            nest = in_parallel(nest, region) if is_outermost else nest
        elif depth == SERIAL:
            nest = as_a_kernel(nest, pure, region)
        elif depth == BLOCK:
            nest = on_threads(nest, pure, region, block or _threads_around(estimate, node))
        elif is_fixed and math.prod(region.values()) <= REGISTER_TILE:
            nest = _in_registers(nest, pure)
        elif math.prod(region.values()) <= SHORT_LOOP:
            # A pixel's channels share each step of a reduction. The split makes their number a constant.
            for name in (name for name in pure if region[name] > 1):
                nest = loops.unroll_innermost(nest, name, region[name], GUARD)
        nests.append(nest)
    storage = tuple(replace(dimension, fold="", bound="") for dimension in node.storage)
    bounds = tuple(bound for bound in node.bounds if bound.min or node.is_output)
    return replace(node.inlined(), compute=level, nests=tuple(nests), storage=storage, bounds=bounds)


def _ordered(node: Node, nest: Nest, region: Region) -> tuple[Nest, list[str]]:
    """The pure loops go as the storage does, but channels are too few to vectorise or to share out."""
    pure = [dimension.name for dimension in node.storage if dimension.name in nest.work.pure]
    pure.sort(key=lambda name: region[name] <= SHORT_LOOP and max(region.values()) > SHORT_LOOP)
    for name in pure:
        nest = loops.move(nest, name, len(nest.loops))
    return with_a_short_reduction_unrolled(nest), pure


def with_a_short_reduction_unrolled(nest: Nest) -> Nest:
    if all((loop.fixed_extent or math.inf) <= SHORT_LOOP for loop in nest.work.reduction):
        for other in nest.work.reduction:
            nest = loops.mark(nest, other.name, UNROLLED)
    return nest


def _on_a_cpu(nest: Nest, pure: list[str], region: Region, natural: int, tail: str, *, is_tile: bool) -> Nest:
    if not pure:
        return nest
    is_small = is_tile and math.prod(region.values()) <= REGISTER_TILE * min(natural, region[pure[0]])
    lanes = natural * (2 if region[pure[0]] >= 16 * natural else 1)
    while lanes > region[pure[0]]:
        lanes //= 2
    if is_small:
        nest = _in_registers(nest, pure)
    if lanes > 1:
        nest, lane = loops.split(nest, pure[0], lanes, tail, "v", VECTORIZED)
        nest = loops.move(nest, lane, 0)
    return nest


def _in_registers(nest: Nest, pure: list[str]) -> Nest:
    for position, name in enumerate(pure):
        nest = loops.move(loops.mark(nest, name, UNROLLED), name, position)
    return nest


def in_parallel(nest: Nest, region: Region) -> Nest:
    """Its outer pure loops become tasks, if there is enough to do."""
    spans = loops.spans(nest, region)
    outer = [name for name in nest.of_kind(SERIAL) if not spans[name].is_reduction and spans[name].extent > 1]
    if not outer or math.prod(span.extent for span in spans.values()) < _LITTLE_WORK:
        return nest
    first, *rest = outer[1:] or outer
    size = _ROWS_IN_A_TASK if outer[1:] else _VECTORS_IN_A_TASK
    if (size := min(size, spans[first].extent // 8)) > 1:
        nest, _ = loops.split(nest, first, size, GUARD, "i")
    for name in (first, *rest):
        nest = loops.move(nest, name, len(nest.loops))
    for name in rest:
        nest = loops.fuse(nest, first, name)
    return loops.mark(nest, first, PARALLEL)


def in_larger_tasks(nest: Nest, task: str, size: int) -> Nest:
    """The inner part keeps the name. What is computed there can then slide, or share its storage."""
    at, outer = nest.names.index(task), loops.fresh(nest, task, "o")
    parts = replace(nest.loops[at], kind=SERIAL), replace(nest.loops[at], name=outer)
    splits = (*nest.splits, Split("split", task, outer, task, 1 << int(math.log2(size)), GUARD))
    return replace(nest, splits=splits, loops=(*nest.loops[:at], *parts, *nest.loops[at + 1 :]))


def as_a_kernel(nest: Nest, pure: list[str], region: Region, threads: tuple[int, int] | None = None) -> Nest:
    if not pure:
        return _on_one_thread(nest)
    for name, count in zip(pure, threads or (_BLOCK_SHAPE if pure[1:] else (_THREADS_IN_A_ROW,)), strict=False):
        nest, _ = loops.split(nest, name, count, GUARD, "t", THREAD)
    return on_blocks(nest, pure, region)


def on_blocks(nest: Nest, outer: list[str], region: Region) -> Nest:
    """These loops, innermost first, become the grid."""
    blocks, rest = outer[:2], outer[2:]
    for name in rest[1:]:
        nest = loops.fuse(nest, rest[0], name)
    for name in (*blocks, *rest[:1]):
        nest = loops.move(loops.mark(nest, name, BLOCK), name, len(nest.loops))
    spans, (along_x, *others) = loops.spans(nest, region), nest.of_kind(BLOCK)
    if any(spans[name].extent > MOST_BLOCKS_IN_Y_OR_Z for name in others):
        for name in others:
            nest = loops.fuse(nest, along_x, name)
    return nest


def _on_one_thread(nest: Nest) -> Nest:
    """As gpu_single_thread does it."""
    parts = {"thread": THREAD, "block": BLOCK}
    splits = tuple(Split("split", OUTERMOST, OUTERMOST, name, 1, GUARD) for name in parts)
    return replace(nest, splits=splits, loops=(*nest.loops, *(ScheduledLoop(*part, "Auto") for part in parts.items())))


def on_threads(nest: Nest, pure: list[str], region: Region, shape: list[int]) -> Nest:
    """As many as the block has already, so that it does not grow."""
    for name, count in zip(pure, shape, strict=False):
        nest, thread = loops.split(nest, name, min(count, region[name]), GUARD, "t", THREAD)
        nest = loops.move(nest, thread, len(nest.loops))
    return nest


def _threads_around(estimate: Estimate, node: Node) -> list[int]:
    sites = estimate.placement.locations[node.name]
    kernel = next(level.func for level in sites if estimate.placement.kind(level) == BLOCK)
    shapes = [estimate.threads(kernel, stage) for stage in range(len(estimate.tree[kernel].nests))]
    largest = max(shapes, key=math.prod)
    # A kernel that makes one value has no shape to keep.
    return largest if math.prod(largest) > 1 else list(_BLOCK_SHAPE if node.args[1:] else [math.prod(_BLOCK_SHAPE)])
