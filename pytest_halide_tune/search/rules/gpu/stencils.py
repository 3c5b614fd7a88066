"""A stencil's block has a tile of constant size, and each thread does several outputs, of it and of each shared Func.

Neighbouring rows then share their loads and their addresses. A tile may leave room for its halo, so that the largest
Func in shared memory takes no further pass of nearly idle threads.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, GUARD, ROOT, SHIFT, THREAD, UNROLLED, Nest, Node
from pytest_halide_tune.search.rules.gpu.threads import block_of, dealt
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch, within
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate, Region, cost, steps
from pytest_halide_tune.search.space.machine import SHARED_BYTES, WARP
from pytest_halide_tune.search.space.wrappers import copy_for

Pair = tuple[int, int]

_THREADS = ((32, 4), (32, 8), (32, 16))
_CELLS = tuple(itertools.product((1, 2), (1, 2, 4, 8)))
_MOST_SKETCHES = 10
# In loads: what each thread does once for each stage, and the most that it is given unrolled.
_A_STAGE = 12
_MOST_UNROLLED = 400
# Of a value's work: addresses, and loads of the row before, which a thread's rows share.
_SHARED_BY_ROWS = 0.5
# An SM needs this many warps to hide the latency of its loads.
_BUSY_WARPS = 24
# A thread with a longer reduction keeps a tile of accumulators, which other rules have shaped.
_LONG_SUM = 5
# Each row has its own copy of such a loop, so more rows share nothing, and spill.
_ROWS_WITH_A_LOOP = 4
_MANY_TAPS = 7
_PROBES = ((32, 8), (64, 8), (32, 16))


@dataclass(frozen=True)
class _Params:
    threads: Pair
    # The outputs of a thread.
    cell: Pair
    tile: Pair


@dataclass(frozen=True)
class _Stage:
    """The root, or a Func in shared memory."""

    node: Node
    # The variables that the threads go along.
    axes: tuple[str, ...]
    # What a block computes of it, for each of the probes' tiles.
    regions: tuple[Region, ...]
    # Of one value, in loads.
    weight: float

    def region(self, tile: Pair) -> Region:
        base, *doubled = self.regions
        growth = [(size - probed) / probed for size, probed in zip(tile, _PROBES[0], strict=True)]
        return {
            name: math.ceil(
                extent + sum(by * (larger[name] - extent) for by, larger in zip(growth, doubled, strict=True))
            )
            for name, extent in base.items()
        }

    def cell(self, params: _Params) -> list[int]:
        region = self.region(params.tile)
        return [math.ceil(region[name] / count) for name, count in zip(self.axes, params.threads, strict=False)]


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    if not (plain := _sketches(estimate, node)):
        return []
    copies, block = list(_copies(estimate, node)), block_of(node)
    if not copies:
        return plain
    staged = Estimate(estimate.tree.with_nodes(replace(copy, compute=block) for copy in copies), estimate.machine)
    return [*_sketches(staged, node, " from shared memory"), *plain[: _MOST_SKETCHES // 2]]


def _copies(estimate: Estimate, root: Node) -> Iterator[Node]:
    """Of what the root reads many times from global memory. Halide's loads of that are not shared between rows."""
    tree = estimate.tree
    inline = (node for node in within(estimate, root) if node.compute is None and not node.is_input)
    for func, read in ((node, read) for node in (root, *inline) for read in node.nests[0].work.reads):
        source = tree.by_name.get(read.source)
        if source is None or read.count < _MANY_TAPS or None in read.coordinates or any(tree.wrappers_of(source.name)):
            continue
        is_alone = sum(root.name in estimate.placement.roots[use.consumer] for use in tree.uses[source.name]) == 1
        if is_alone and (source.compute == ROOT or (source.is_input and source.compute is None)):
            yield copy_for(source, func.name)


def _sketches(estimate: Estimate, node: Node, suffix: str = "") -> list[KernelSketch]:
    if (stages := _match(estimate, node)) is None:
        return []
    extents = estimate.whole(node)
    halo = [max(_halo(stage, axis) for stage in stages) for axis in (0, 1)]
    has_a_loop = any(steps(inner.nests[-1].work) >= _LONG_SUM for inner in within(estimate, node))
    costs, cells = {}, [cell for cell in _CELLS if cell[1] <= _ROWS_WITH_A_LOOP or not has_a_loop]
    for threads, cell, spare in itertools.product(_THREADS, cells, {(0, 0), (0, halo[1]), (halo[0], halo[1])}):
        params = _Params(
            threads, cell, (threads[0] * cell[0] - spare[0], (threads[1] * cell[1] - spare[1]) // cell[1] * cell[1])
        )
        if all(0 < size <= extents[name] for size, name in zip(params.tile, stages[0].axes, strict=True)):
            costs[params] = _cost(estimate, stages, params)
    best = sorted(
        (params for params in costs if math.isfinite(costs[params])), key=lambda params: (costs[params], params.tile)
    )
    return [
        KernelSketch(
            "stencil by {}x{} threads of {}x{}, for {}x{}".format(*params.threads, *params.cell, *params.tile) + suffix,
            functools.partial(_kernel, estimate, stages, params),
        )
        for params in best[:_MOST_SKETCHES]
    ]


def _axes(estimate: Estimate, node: Node) -> tuple[str, ...]:
    whole = estimate.whole(node)
    return tuple(dimension.name for dimension in node.storage if whole[dimension.name] > SHORT_LOOP)[:2]


def _match(estimate: Estimate, root: Node) -> list[_Stage] | None:
    inner, axes = list(within(estimate, root)), _axes(estimate, root)
    if (
        root.nests[1:]
        or len(axes) < 2
        or estimate.whole(root)[axes[0]] < WARP
        or any(node.is_kept for node in inner)
        or not root.nests[0].of_kind(BLOCK)
    ):
        return None
    shared = [node for node in inner if node.compute and estimate.placement.gpu_depth(node.name, node.compute) == BLOCK]
    if any(
        node.swept or node.factored or node.memory != "Auto" or node.storage[0].alignment
        for node in shared
        if node.args
    ):
        return None
    if any(steps(node.nests[-1].work) >= _LONG_SUM for node in inner if node.compute and node not in shared):
        return None
    probes = []
    for tile in _PROBES if shared else ():
        probed = _root(estimate, root, axes, _Params(tile, (1, 1), tile))
        probes.append((Estimate(estimate.tree.with_nodes([probed]), estimate.machine), block_of(probed)))
    channels = _channels(estimate, root, axes)
    regions = tuple(channels | dict(zip(axes, tile, strict=True)) for tile in _PROBES)
    stages = [_Stage(root, axes, regions, _weight(estimate, root, inner))]
    for node in shared:
        regions = tuple(probe.region(node.name, level) for probe, level in probes)
        stages.append(_Stage(node, _axes(estimate, node), regions, _weight(estimate, node, inner)))
    return stages


def _weight(estimate: Estimate, node: Node, inner: list[Node]) -> float:
    """With what is inline in it, or computed for each of its values."""
    hosts = {node.name, *(other.name for other in inner if _is_private_to(estimate, other, node))}
    counts = dict.fromkeys(hosts, 1) | {
        other.name: sum(count for (host, _), count in estimate.copies(other.name).items() if host in hosts)
        for other in estimate.tree.nodes
        if other.compute is None
    }
    return 1 + sum(
        count * cost(nest.work) * steps(nest.work)
        for name, count in counts.items()
        for nest in estimate.tree[name].nests
    )


def _is_private_to(estimate: Estimate, node: Node, host: Node) -> bool:
    level = node.compute
    return level is not None and level.func == host.name and estimate.placement.gpu_depth(node.name, level) == THREAD


def _channels(estimate: Estimate, root: Node, axes: tuple[str, ...]) -> Region:
    """The other variables that its threads have unrolled stay so."""
    spans = estimate.spans(root.name, 0)
    unrolled = (spans[name] for name in root.nests[0].of_kind(UNROLLED))
    return {span.variables[0]: span.extent for span in unrolled if span.variables[0] not in axes}


def _halo(stage: _Stage, axis: int) -> int:
    """0 unless it is as large as the root along that axis."""
    if axis >= len(stage.axes):
        return 0
    name, probed = stage.axes[axis], _PROBES[0][axis]
    return max(0, stage.regions[0][name] - probed) * (stage.regions[1 + axis][name] - stage.regions[0][name] == probed)


def _cost(estimate: Estimate, stages: list[_Stage], params: _Params) -> float:
    """The work of the busiest SM, over the share of its cycles that it can use."""
    card, work, shared_bytes, threads = estimate.machine.card, 0.0, 0, math.prod(params.threads)
    for stage in stages:
        region, cell = stage.region(params.tile), stage.cell(params)
        layers = math.prod(extent for name, extent in region.items() if name not in stage.axes)
        if math.prod(params.cell) > 1 and math.prod(cell) * stage.weight > _MOST_UNROLLED:
            return math.inf
        rows = cell[1] if cell[1:] else 1
        warps = math.ceil(region[stage.axes[1]] / rows) if cell[1:] else 1
        work += warps * (
            _A_STAGE + math.prod(cell) * layers * stage.weight * (1 - _SHARED_BY_ROWS + _SHARED_BY_ROWS / rows)
        )
        shared_bytes += (
            math.prod(region.values()) * stage.node.bits // 8 * len(stage.node.types) * (stage is not stages[0])
        )
    root = stages[0]
    tile = root.region(params.tile)
    blocks = math.prod(math.ceil(extent / tile.get(name, 1)) for name, extent in estimate.whole(root.node).items())
    if shared_bytes > 0.8 * SHARED_BYTES:
        return math.inf
    warps = min(card.resident_warps(threads, shared_bytes), math.ceil(blocks / card.sms) * threads // WARP)
    return math.ceil(blocks / card.sms) * work * max(1, _BUSY_WARPS / warps)


def _kernel(estimate: Estimate, stages: list[_Stage], params: _Params) -> tuple[Node, ...]:
    root = _root(estimate, stages[0].node, stages[0].axes, params)
    nodes = [root, *(replace(_shared(stage, params), compute=block_of(root)) for stage in stages[1:])]
    for host in list(nodes):
        # Its innermost loop over rows holds one value, as a thread did.
        row = next((name for name in host.nests[-1].of_kind(UNROLLED) if name.endswith("row")), "")
        private = (node for node in within(estimate, root) if _is_private_to(estimate, node, estimate.tree[host.name]))
        nodes += [replace(node, compute=Level(host.name, row)) if row else node for node in private]
    return tuple(nodes)


def _root(estimate: Estimate, node: Node, axes: tuple[str, ...], params: _Params) -> Node:
    nest, parts, channels = Nest.plain(node.nests[0].work), [], _channels(estimate, node, axes)
    for name, size in zip(axes, params.tile, strict=True):
        nest, part = loops.split(nest, name, size, SHIFT, "i")
        parts.append(part)
    nest = dealt(nest, parts, params.threads[0], params.cell[1], GUARD, "row")
    for name, count in channels.items():
        nest = loops.unroll_innermost(nest, name, count, SHIFT)
    others = [arg.name for arg in node.args if arg.name not in axes]
    return replace(node, nests=(layouts.on_blocks(nest, [*axes, *others], estimate.whole(node)),), fast_path=None)


def _shared(stage: _Stage, params: _Params) -> Node:
    """Its region is cut into tiles too, though one holds it all: Halide may not know that its size is constant."""
    node, cell, nests = stage.node.inlined(), stage.cell(params), []
    region = stage.region(params.tile)
    for nest in map(layouts.with_a_short_reduction_unrolled, node.nests):
        parts = []
        for name, count, threads in zip(stage.axes, cell, params.threads, strict=False):
            nest, part = loops.split(
                nest, name, min(count * threads, math.ceil(region[name] / count) * count), GUARD, "i"
            )
            parts.append(part)
        threads_across = min(params.threads[0], region[stage.axes[0]]) if stage.axes else 1
        nests.append(dealt(nest, parts, threads_across, cell[-1], GUARD, "row") if parts else nest)
    return replace(
        node, nests=tuple(nests), storage=tuple(replace(dimension, bound="") for dimension in stage.node.storage)
    )
