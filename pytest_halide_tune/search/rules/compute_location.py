"""Chooses where a Func is computed, by weighing repeated work against trips through memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, PARALLEL, ROOT, SERIAL, THREAD, UNROLLED, VECTORIZED, Node
from pytest_halide_tune.search.rules.producers import is_one_to_one
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, steps
from pytest_halide_tune.search.space.layouts import REGISTER_TILE

# In loads: what storing a vector costs, by the bytes that are alive. The largest are mapped afresh in each call.
_STORES = ((16 << 10, 1.5), (256 << 10, 2.5), (1 << 20, 4.5), (3 << 20, 16.0), (24 << 20, 24.0), (32 << 20, 60.0))
_SLIDING_STORE = 2.4
_SHARED_STORE = 3.0
_GLOBAL_STORE = 16.0
# Also in loads: starting on a region, and starting threads or a kernel.
_A_REGION = 20
_A_LAUNCH = 20_000
_A_KERNEL = 2_000_000
# A card of middling size is busy with this many threads. It is no real device's, so PoCL gets a card's schedules.
_BUSY_THREADS = 1 << 15
_THREADS_IN_A_BLOCK = 256
# Halide takes very long to compile a chain of more sliding windows than this.
_LONGEST_CHAIN = 10
# A reduction of this many steps is bound by latency, unless several sums go on at once.
_LONG_SUM = 12
# In operations.
_TRIVIAL = 2
_AN_EDGE = 8
# Of a kernel's shared memory, so that several Funcs fit and several blocks run at once.
_SHARED_BYTES = 12 << 10
# How much of the work upstream is taken to be repeated along with a Func's own.
_DRAGGED = 0.15


@dataclass(frozen=True)
class ComputeLocation:
    # None is inline.
    compute: Level | None
    store: Level | None = None


def open_levels(sketch: Sketch, node: Node) -> list[Level | None]:
    if node.is_output:
        return [ROOT]
    if node.is_input or _is_trivial(sketch, node) or not sketch.tree.uses[node.name]:
        return [None]
    estimate = sketch.estimate
    levels = [
        level for level in repair.legal_locations(estimate.placement, node.name) if _can_hold(sketch, node, level)
    ]
    # A loop of one iteration is no other place than the one around it.
    distinct = {
        (estimate.trips(level), estimate.placement.gpu_depth(node.name, level)): level for level in reversed(levels)
    }
    stored = (
        [ROOT]
        if sketch.params.is_unfused and len(node.nests) == 1
        else [level for level in levels if level in distinct.values()]
    )
    return [*stored, *[None] * (not node.needs_storage)]


def _is_trivial(sketch: Sketch, node: Node) -> bool:
    """A product, or a boundary condition on a computed Func. What it reads is better stored than it is."""
    work = node.nests[0].work
    if len(node.nests) > 1 or not work.reads or node.wrapper:
        return False
    if not all(read.source in sketch.tree.by_name and is_one_to_one(work, read) for read in work.reads):
        return False
    source = sketch.tree[work.reads[0].source]
    if work.loads == 1 and source.nests[1:] and not work.operations:
        return False  # A copy of a sum lets that stay in registers.
    if any(footprint and footprint.is_clamped for read in work.reads for footprint in read.coordinates):
        return (
            work.loads == 1
            and work.operations <= _AN_EDGE
            and sketch.load[source.name] > _AN_EDGE * sketch.volume(node)
        )
    return work.operations <= _TRIVIAL


def _can_hold(sketch: Sketch, node: Node, level: Level) -> bool:
    estimate = sketch.estimate
    depth = estimate.placement.gpu_depth(node.name, level)
    if UNROLLED in estimate.placement.within(node.name, level):
        return False
    if depth == SERIAL:
        return True
    if any(footprint is None for use in sketch.tree.uses[node.name] for footprint in use.read.coordinates):
        return False
    if depth == THREAD:
        # A Func in shared memory has no tile for its producers to share, and PoCL can crash on storage inside it.
        host = estimate.placement.gpu_depth(level.func, sketch.tree[level.func].compute or ROOT)
        is_of_use = node.needs_storage or host != BLOCK
        return is_of_use and estimate.volume(node.name, level) <= REGISTER_TILE and not node.swept
    others = (node for node in sketch.tree.nodes if node.compute == level)
    taken = sum(estimate.size_in_bytes(node.name) for node in others)
    return estimate.size_in_bytes(node.name, level) <= min(_SHARED_BYTES, 3 * _SHARED_BYTES - taken)


def best_location(sketch: Sketch, node: Node, levels: list[Level | None]) -> ComputeLocation:
    locations = [location for level in levels or [ROOT] for location in _sites(sketch, node, level)]
    return (
        min(
            locations,
            key=lambda location: (
                _cost(sketch, node, location) * _idleness(sketch, node, location) + _launch(sketch, node, location)
            ),
        )
        if locations[1:]
        else locations[0]
    )


def task_of(sketch: Sketch, node: Node, level: Level | None = None) -> Level:
    locations = sketch.estimate.placement.locations[node.name]
    outer = locations[: locations.index(level) + 1] if level else locations
    return next(
        (level for level in reversed(outer) if sketch.estimate.placement.kind(level) in (PARALLEL, BLOCK)), ROOT
    )


def _sites(sketch: Sketch, node: Node, level: Level | None) -> Iterator[ComputeLocation]:
    yield ComputeLocation(level)
    if level and sketch.params.slides and not sketch.machine.gpu and not node.swept:
        locations, task = sketch.estimate.placement.locations[node.name], task_of(sketch, node, level)
        if task != ROOT and level.func == task.func and locations.index(level) == locations.index(task) + 1:
            # A window that moves only every few rows is stored in a ring all the same, which slows each read.
            feeds = (producer for producer in sketch.feeds(sketch.tree[task.func]) if producer.node.name == node.name)
            if all(divisor <= 2 for producer in feeds for divisor in producer.divisors.values()):
                yield ComputeLocation(level, task)


def _cost(sketch: Sketch, node: Node, location: ComputeLocation) -> float:
    """In vector loads."""
    estimate, weight, calls = sketch.estimate, sketch.weight[node.name], _calls(sketch, node)
    is_a_sum = steps(node.nests[-1].work) >= _LONG_SUM and not node.swept
    if location.compute is None:
        # A call takes one element of a Tuple, and the work for the others is dropped.
        weight *= (1 + 1 / len(node.types)) / 2
        return calls * weight * (2 if is_a_sum else 1) / sketch.params.least_saving + _dragged(sketch, node, None)
    level = location.store or location.compute
    vectors, size = _vectors(sketch, node, level), estimate.size_in_bytes(node.name, location.compute)
    depth = estimate.placement.gpu_depth(node.name, location.compute)
    if depth == THREAD or is_in_registers(sketch, node, location.compute):
        return vectors * (weight + 0.5) + _dragged(sketch, node, location.compute)
    if sketch.machine.gpu:
        store = (_SHARED_STORE if depth == BLOCK else _GLOBAL_STORE) * len(node.types)
    else:
        # In a task, what its consumer stores is in the caches too.
        is_in_a_strip = sketch.params.slides and location.compute == task_of(sketch, node) != ROOT
        alive = 2 * size if is_in_a_strip else size
        store = _SLIDING_STORE if location.store else _storing(alive) * len(node.types)
    # Each further pass fetches it again.
    store *= (1 + len(estimate.placement.roots[node.name])) / 2
    own = vectors * (weight * (1.3 if is_a_sum else 1) + store) + calls + _A_REGION * estimate.trips(location.compute)
    if not sketch.machine.gpu and task_of(sketch, node, location.compute) == ROOT:
        # It starts threads of its own, or leaves them idle.
        own = min(own + _A_LAUNCH * estimate.trips(location.compute), own * sketch.machine.cores)
    return own + _dragged(sketch, node, location.compute)


def _launch(sketch: Sketch, node: Node, location: ComputeLocation) -> float:
    is_a_kernel = (
        sketch.machine.gpu
        and location.compute
        and sketch.estimate.placement.gpu_depth(node.name, location.compute) == SERIAL
    )
    return _A_KERNEL * sketch.estimate.trips(location.compute or ROOT) if is_a_kernel else 0


def _idleness(sketch: Sketch, node: Node, location: ComputeLocation) -> float:
    """How many times as many threads a card would need to be busy."""
    if not sketch.machine.gpu:
        return 1
    estimate, level = sketch.estimate, location.compute
    if level is None or estimate.placement.gpu_depth(node.name, level) == THREAD:
        hosts = [(level.func, 0)] if level else estimate.copies(node.name)
        threads = min(_threads_of(sketch, name) for name, _ in hosts)
    else:
        region = estimate.region(node.name, level)
        values = math.prod(region[name] for name in node.nests[-1].work.pure)
        is_in_a_block = estimate.placement.gpu_depth(node.name, level) == BLOCK
        threads = estimate.trips(level) * min(values, _THREADS_IN_A_BLOCK) if is_in_a_block else values
    return max(1.0, _BUSY_THREADS / threads)


def _threads_of(sketch: Sketch, name: str) -> float:
    """Of the kernel that a stored Func is in, had it no register tile."""
    estimate = sketch.estimate
    kernel = next(
        (level.func for level in estimate.placement.paths[name] if estimate.placement.kind(level) == BLOCK), name
    )
    return max(
        estimate.extent_of(kernel, stage, BLOCK, THREAD, UNROLLED) for stage in range(len(sketch.tree[kernel].nests))
    )


def _storing(size: float) -> float:
    for (small, cheap), (large, dear) in itertools.pairwise(_STORES):
        if size <= large:
            return cheap + (dear - cheap) * max(0.0, math.log(size / small) / math.log(large / small))
    return _STORES[-1][1]


def _dragged(sketch: Sketch, node: Node, level: Level | None) -> float:
    """What tasks that overlap cost further upstream."""
    if (task := task_of(sketch, node, level)) == ROOT:
        return 0
    extra = sketch.estimate.trips(task) * sketch.estimate.volume(node.name, task) - sketch.volume(node)
    is_at_the_end = level and _chain(sketch, node) >= _LONGEST_CHAIN
    upstream = sketch.fused_weight(node) - sketch.weight[node.name]
    return math.inf if is_at_the_end else max(extra, 0) / _lanes(sketch) * _DRAGGED * upstream


def _chain(sketch: Sketch, node: Node) -> int:
    """How many windows slide in its task already."""
    task = task_of(sketch, node)
    return sum(node.store == task for node in sketch.tree.nodes)


def _lanes(sketch: Sketch) -> int:
    return 1 if sketch.machine.gpu else sketch.machine.vector_bits // 32


def _calls(sketch: Sketch, node: Node) -> float:
    estimate = sketch.estimate
    return sum(
        count
        * estimate.points(*host)
        / min(estimate.extent_of(*host, VECTORIZED), _lanes(sketch))
        # What the Func that it shares loops with has just read is at hand.
        * (0.5 if sketch.tree[host[0]].nests[host[1]].compute_with else 1)
        for host, count in estimate.copies(node.name).items()
    )


def _width(sketch: Sketch, node: Node, level: Level) -> int:
    region = sketch.estimate.region(node.name, level)
    whole = sketch.estimate.whole(node)
    return next((region[dimension.name] for dimension in node.storage if whole[dimension.name] > SHORT_LOOP), 1)


def _vectors(sketch: Sketch, node: Node, level: Level) -> float:
    width = _width(sketch, node, level)
    rows = sketch.estimate.trips(level) * sketch.estimate.volume(node.name, level) / width
    return rows * math.ceil(width / _lanes(sketch))


def is_in_registers(sketch: Sketch, node: Node, level: Level) -> bool:
    """Whether the level is its host's cell, and that needs a few whole vectors."""
    if sketch.machine.gpu or level == ROOT or node.swept:
        return False
    estimate, nest = sketch.estimate, sketch.tree[level.func].nests[-1]
    spans = estimate.spans(level.func, len(sketch.tree[level.func].nests) - 1)
    within = nest.names[: nest.names.index(level.loop)] if level.loop in nest.names else nest.names
    is_a_cell = all(spans[name].extent == 1 for name in within if name not in nest.of_kind(VECTORIZED, UNROLLED))
    is_small = estimate.volume(node.name, level) <= REGISTER_TILE * _lanes(sketch)
    return is_a_cell and is_small and _width(sketch, node, level) % _lanes(sketch) == 0
