"""A product or a convolution: a tile of accumulators in each thread's registers, and both operands in shared memory.

The accumulators are computed at the block, with `store_in(MemoryType::Register)`, so that the loop over runs of the
reduction is outside the threads and the operands can be staged there. That is right only while each thread reads the
values that it wrote, which `validity` checks.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.model import Loop, Order
from pytest_halide_tune.ir.schedule import Bound, Level
from pytest_halide_tune.schedule.tree import (
    BLOCK,
    GUARD,
    REGISTER,
    ROUND_UP,
    SHIFT,
    THREAD,
    UNROLLED,
    Footprint,
    Nest,
    Node,
    Read,
)
from pytest_halide_tune.search.rules.gpu.threads import dealt
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch, within
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate, steps
from pytest_halide_tune.search.space.machine import REGISTERS, SHARED_BYTES, WARP, GpuSpec
from pytest_halide_tune.search.space.wrappers import copy_for

_LEAST_STEPS = 32
_THREADS = tuple(itertools.product((16, 32), (4, 8, 10, 14, 16, 20)))
_CELLS = tuple(itertools.product((2, 4, 8), (2, 4, 5, 7, 8, 10)))
_DEPTHS = (4, 8, 16, 32)
_MOST_SKETCHES = 12
# With more multiply-adds than this in one loop, LLVM leaves the accumulators in memory.
_MOST_STEPS = 144
_MOST_COPIED_AT_ONCE = 24
# In multiply-adds: to load a value from shared memory, to copy one there, and to start one run of the reduction.
_A_LOAD = 4
_A_COPY = 7
_A_RUN = 40
# An SM needs this many warps to issue an instruction in every cycle.
_BUSY_WARPS = 12
# Besides the accumulators and the operands.
_SPARE_REGISTERS = 64


@dataclass(frozen=True)
class _Product:
    root: Node
    sums: Node
    # The positions of the arguments that the threads of a warp, and the warps, go along.
    across: int
    down: int
    # The reduction's longest loop.
    long: Loop
    # With whether each moves with `across`.
    operands: tuple[tuple[Read, bool], ...]

    @functools.cached_property
    def sliding_taps(self) -> dict[str, int]:
        """The short loops that slide along a thread's rows, and so share what it loads. With their extents."""
        name, work = self.sums.args[self.down].name, self.sums.nests[1].work
        beside = set().union(*(names for read, _ in self.operands for names in read.variables if name in names))
        short = (loop for loop in work.reduction if (loop.extent or 0) <= SHORT_LOOP)
        return {loop.name: loop.fixed_extent or 1 for loop in short if loop.name in beside}


@dataclass(frozen=True)
class _Params:
    threads: tuple[int, int]
    # The accumulators of a thread.
    cell: tuple[int, int]
    # The steps of the long loop that are staged at a time.
    depth: int

    @property
    def tile(self) -> tuple[int, int]:
        return self.threads[0] * self.cell[0], self.threads[1] * self.cell[1]

    @property
    def registers(self) -> int:
        return 8 * math.ceil((math.prod(self.cell) + sum(self.cell) + _SPARE_REGISTERS) / 8)


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    """A block's worth of private memory for each thread is optimised away only on CUDA."""
    products = _matches(estimate, node) if estimate.machine.card.is_cuda else []
    every = itertools.starmap(_Params, itertools.product(_THREADS, _CELLS, _DEPTHS))
    options = [(_cost(*pair, estimate.machine.card), *pair) for pair in itertools.product(products, every)]
    best = sorted((option for option in options if math.isfinite(option[0])), key=lambda option: option[0])
    return [
        KernelSketch(
            "product by {}x{} threads of {}x{}, {} deep".format(*params.threads, *params.cell, params.depth)
            + f", down dimension {product.down}" * (len(products) > 1),
            functools.partial(_kernel, estimate, product, params),
        )
        for _, product, params in best[:_MOST_SKETCHES]
    ]


def _matches(estimate: Estimate, root: Node) -> list[_Product]:
    """One for each dimension that the warps could go along."""
    tree, inner = estimate.tree, list(within(estimate, root))
    sums = next((node for node in inner if node.nests[1:]), None)
    if (
        sums is None
        or root.nests[1:]
        or not root.args[1:]
        or len(sums.nests) != 2
        or len(sums.args) != len(root.args)
        or sums.swept
    ):
        return []
    work = sums.nests[1].work
    if not work.accumulates or steps(work) < _LEAST_STEPS or not (work.order is Order.ANY or len(work.reduction) == 1):
        return []
    # Each sum must reach the root at its own coordinates.
    waiting = [sums]
    while waiting:
        if (func := waiting.pop()).is_kept:
            return []
        for use in tree.uses[func.name]:
            consumer = tree[use.consumer]
            if use.read.coordinates != tuple(Footprint(((arg.name, 1),)) for arg in consumer.args):
                return []
            waiting += [consumer] * (consumer is not root)
    names, long = [arg.name for arg in sums.args], max(work.reduction, key=lambda loop: loop.extent or 0)
    across = [arg.name for arg in root.args].index(root.storage[0].name)
    reads = [read for read in work.reads if long.name in set().union(*read.variables)]
    operands = tuple((read, names[across] in set().union(*read.variables)) for read in reads)
    if sorted(moves for _, moves in operands) != [False, True] or len({read.source for read in work.reads}) < 2:
        return []
    if any(read.source not in tree.by_name or None in read.coordinates for read in reads):
        return []
    moved = {moves: set().union(*read.variables) for read, moves in operands}
    free = [position for position, name in enumerate(names) if name in moved[False] - moved[True]]
    return [_Product(root, sums, across, down, long, operands) for down in free]


def _staged(product: _Product, params: _Params, read: Read) -> list[int]:
    """The extents of what a block reads of an operand in one run."""
    args, work = product.sums.args, product.sums.nests[1].work
    extents = {loop.name: loop.extent or 1 for loop in work.reduction} | {product.long.name: params.depth}
    extents |= {args[product.across].name: params.tile[0], args[product.down].name: params.tile[1]}
    return [
        sum(abs(factor) * (extents.get(name, 1) - 1) for name, factor in reach.terms) + reach.high - reach.low + 1
        for reach in read.coordinates
        if reach
    ]


def _cost(product: _Product, params: _Params, card: GpuSpec) -> float:
    """The instructions of the busiest SM, over the share of its cycles that it can use."""
    extents, threads = [arg.extent or 1 for arg in product.root.args], math.prod(params.threads)
    staged = sum(math.prod(_staged(product, params, read)) for read, _ in product.operands)
    shared_bytes, length = staged * product.sums.bits // 8, product.long.extent or 0
    if params.tile[0] > extents[product.across] or params.tile[1] > extents[product.down] or params.depth > length:
        return math.inf
    if shared_bytes > 0.9 * SHARED_BYTES or threads * params.registers > REGISTERS:
        return math.inf
    for position, size in zip((product.across, product.down), params.tile, strict=True):
        extents[position] = math.ceil(extents[position] / size)
    blocks, taps = math.ceil(math.prod(extents) / card.sms), steps(product.sums.nests[1].work) / length
    loads = params.cell[0] + (params.cell[1] - 1) / max(product.sliding_taps.values(), default=1) + 1
    step = max(math.prod(params.cell) + loads, _A_LOAD * loads)
    run = params.depth * taps * step + _A_COPY * staged / threads + _A_RUN
    warps = min(card.resident_warps(threads, shared_bytes, params.registers), blocks * threads / WARP)
    return blocks * threads * math.ceil(length / params.depth) * run * math.sqrt(max(1, _BUSY_WARPS / warps))


def _kernel(estimate: Estimate, product: _Product, params: _Params) -> tuple[Node, ...]:
    root, sums, tiled = product.root, product.sums, (product.across, product.down)
    nest, names = Nest.plain(root.nests[0].work), [root.args[position].name for position in tiled]
    parts = []
    for name, size in zip(names, params.tile, strict=True):
        nest, part = loops.split(nest, name, size, SHIFT, "i")
        parts.append(part)
    others = [arg.name for arg in root.args if arg.name not in names]
    nest = layouts.on_blocks(_dealt(nest, parts, params), [*names, *others], estimate.whole(root))
    block = Level(root.name, nest.of_kind(BLOCK)[0])

    names = [sums.args[position].name for position in tiled]
    first, update = (_dealt(Nest.plain(stage.work), names, params) for stage in sums.nests)
    update, step = loops.split(update, product.long.name, params.depth, GUARD, "i")
    unrolled = math.prod(params.cell)
    for loop in sorted(update.work.reduction, key=lambda loop: loop.name not in product.sliding_taps):
        if (loop.fixed_extent or math.inf) <= SHORT_LOOP and (unrolled := unrolled * (loop.extent or 1)) <= _MOST_STEPS:
            update = loops.move(loops.mark(update, loop.name, UNROLLED), loop.name, len(update.of_kind(UNROLLED)))
    if not update.work.reduction[1:]:
        update, _ = loops.split(update, step, 2, GUARD, "u", UNROLLED)
    update = loops.move(update, step, update.names.index(update.of_kind(THREAD)[0]) - 1)
    update = loops.move(update, product.long.name, len(update.loops))

    extents = dict.fromkeys((arg.name for arg in sums.args), 1) | dict(zip(names, params.tile, strict=True))
    bounds = tuple(Bound(name, "", str(extent), "", "") for name, extent in extents.items())

    # What was computed in the kernel before is inlined, and a packed copy of an operand goes.
    nodes = [node.inlined() for node in within(estimate, root) if not (node.needs_storage or node.is_kept)]
    nodes += [replace(root, nests=(nest,), registers=params.registers, fast_path=None)]
    nodes += [replace(sums.inlined(), nests=(first, update), compute=block, memory=REGISTER, bounds=bounds)]
    for read, _ in product.operands:
        nodes.append(_in_shared_memory(copy_for(estimate.tree[read.source], sums.name), read, product, params))
    return tuple(nodes)


def _dealt(nest: Nest, tile: list[str], params: _Params) -> Nest:
    """A thread's columns are its innermost loop."""
    return loops.move(dealt(nest, tile, params.threads[0], params.cell[1], ROUND_UP, "u"), tile[0], 0)


def _in_shared_memory(copy: Node, read: Read, product: _Product, params: _Params) -> Node:
    """Its sizes are constants, so that each load's offset is. An odd row puts a column in different banks."""
    region = {arg.name: extent for arg, extent in zip(copy.args, _staged(product, params, read), strict=True)}
    first, *others = region
    # Where a row is shorter than the block is wide, each row of threads copies several.
    rows = max(params.threads[0] // region[first], 1) if others else 1
    order, shape = [first, *sorted(others, key=lambda name: -region[name])], params.threads
    nest = layouts.on_threads(copy.nests[0], order, region, [shape[0], shape[1] * rows])
    if rows > 1:
        across, down = nest.of_kind(THREAD)
        nest, row = loops.split(nest, down, rows, GUARD, "r")
        nest = loops.fuse(nest, across, row)
    work, spans, unrolled = product.sums.nests[1].work, loops.spans(nest, region), 1
    # The last run may be short, so only the other loops are of constant length.
    varying = {product.long.name, *(loop.name for loop in work.reduction if not loop.is_fixed)}
    for name, variables in zip(region, read.variables, strict=True):
        if varying.isdisjoint(variables) and (unrolled := unrolled * spans[name].extent) <= _MOST_COPIED_AT_ONCE:
            nest = loops.move(loops.mark(nest, name, UNROLLED), name, 0)
    sizes = region | {first: region[first] | 1}
    storage = tuple(replace(dimension, bound=str(sizes[dimension.name])) for dimension in copy.storage)
    return replace(copy, nests=(nest,), compute=Level(product.sums.name, product.long.name), storage=storage)
