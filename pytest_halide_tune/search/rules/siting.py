"""Chooses where a Func is computed, by weighing repeated work against trips through memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_halide_tune.pipeline.schedule import Level
from pytest_halide_tune.pipeline.tree import BLOCK, PARALLEL, ROOT, SERIAL, THREAD, UNROLLED, VECTORIZED, Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.feeds import is_one_to_one
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, steps
from pytest_halide_tune.search.space.layouts import REGISTER_TILE

# In loads: what storing a vector costs, by the bytes that are alive. The largest are mapped afresh in each call.
_STORES = ((16 << 10, 1.5), (256 << 10, 2.5), (1 << 20, 4.5), (3 << 20, 16.0), (24 << 20, 24.0), (32 << 20, 60.0))
_SLIDING_STORE, _SHARED_STORE, _GLOBAL_STORE = 2.4, 3.0, 16.0
# Also in loads: starting on a region, and starting threads or a kernel.
_A_REGION, _A_LAUNCH, _A_KERNEL = 20, 20_000, 2_000_000
# A card of middling size is busy with so many threads. It is no device's figure, so that PoCL gets a card's schedules.
_BUSY_THREADS, _THREADS_IN_A_BLOCK = 1 << 15, 256
# Past so many windows in a chain, Halide takes very long to compile it.
_LONGEST_CHAIN = 10
# So many steps wait for each other, unless several sums go on at once.
_LONG_SUM = 12
# In operations.
_TRIVIAL, _AN_EDGE = 2, 8
# Of a kernel's shared memory, so that several Funcs fit and several blocks run at once.
_SHARED_BYTES = 12 << 10
# How much of the work upstream is taken to be repeated along with a Func's own.
_DRAGGED = 0.15


@dataclass(frozen=True)
class Site:
    # None is inline.
    compute: Level | None
    store: Level | None = None


def open_levels(draft: Draft, node: Node) -> list[Level | None]:
    if node.is_output:
        return [ROOT]
    if node.is_input or _is_trivial(draft, node) or not draft.tree.uses[node.name]:
        return [None]
    estimate = draft.estimate
    levels = [one for one in repair.open_sites(estimate.placement, node.name) if _can_hold(draft, node, one)]
    # A loop of one iteration is no other place than the one around it.
    distinct = {(estimate.trips(one), estimate.placement.gpu_depth(node.name, one)): one for one in reversed(levels)}
    stored = (
        [ROOT]
        if draft.style.is_unfused and len(node.nests) == 1
        else [one for one in levels if one in distinct.values()]
    )
    return [*stored, *[None] * (not node.needs_storage)]


def _is_trivial(draft: Draft, node: Node) -> bool:
    """A product, or a boundary condition on a computed Func. What it reads is better stored than it is."""
    work = node.nests[0].work
    if len(node.nests) > 1 or not work.reads or node.wrapper:
        return False
    if not all(read.source in draft.tree.by_name and is_one_to_one(work, read) for read in work.reads):
        return False
    source = draft.tree[work.reads[0].source]
    if work.loads == 1 and source.nests[1:] and not work.operations:
        return False  # A copy of a sum lets that stay in registers.
    if any(one and one.is_clamped for read in work.reads for one in read.coordinates):
        return (
            work.loads == 1 and work.operations <= _AN_EDGE and draft.load[source.name] > _AN_EDGE * draft.volume(node)
        )
    return work.operations <= _TRIVIAL


def _can_hold(draft: Draft, node: Node, level: Level) -> bool:
    estimate = draft.estimate
    depth = estimate.placement.gpu_depth(node.name, level)
    if UNROLLED in estimate.placement.within(node.name, level):
        return False
    if depth == SERIAL:
        return True
    if any(one is None for use in draft.tree.uses[node.name] for one in use.read.coordinates):
        return False
    if depth == THREAD:
        # A Func in shared memory has no tile for its producers to share, and PoCL can crash on storage inside it.
        host = estimate.placement.gpu_depth(level.func, draft.tree[level.func].compute or ROOT)
        is_of_use = node.needs_storage or host != BLOCK
        return is_of_use and estimate.volume(node.name, level) <= REGISTER_TILE and not node.swept
    others = (one for one in draft.tree.nodes if one.compute == level)
    taken = sum(estimate.size_in_bytes(one.name) for one in others)
    return estimate.size_in_bytes(node.name, level) <= min(_SHARED_BYTES, 3 * _SHARED_BYTES - taken)


def best_site(draft: Draft, node: Node, levels: list[Level | None]) -> Site:
    sites = [site for level in levels or [ROOT] for site in _sites(draft, node, level)]
    return (
        min(
            sites, key=lambda site: _cost(draft, node, site) * _idleness(draft, node, site) + _launch(draft, node, site)
        )
        if sites[1:]
        else sites[0]
    )


def task_of(draft: Draft, node: Node, level: Level | None = None) -> Level:
    sites = draft.estimate.placement.sites[node.name]
    outer = sites[: sites.index(level) + 1] if level else sites
    return next((one for one in reversed(outer) if draft.estimate.placement.kind(one) in (PARALLEL, BLOCK)), ROOT)


def _sites(draft: Draft, node: Node, level: Level | None) -> Iterator[Site]:
    yield Site(level)
    if level and draft.style.slides and not draft.machine.gpu and not node.swept:
        sites, task = draft.estimate.placement.sites[node.name], task_of(draft, node, level)
        if task != ROOT and level.func == task.func and sites.index(level) == sites.index(task) + 1:
            # A window that moves only every few rows is stored in a ring all the same, which slows each read.
            feeds = (one for one in draft.feeds(draft.tree[task.func]) if one.node.name == node.name)
            if all(divisor <= 2 for one in feeds for divisor in one.divisors.values()):
                yield Site(level, task)


def _cost(draft: Draft, node: Node, site: Site) -> float:
    """In vector loads."""
    estimate, weight, calls = draft.estimate, draft.weight[node.name], _calls(draft, node)
    is_a_sum = steps(node.nests[-1].work) >= _LONG_SUM and not node.swept
    if site.compute is None:
        # A call takes one element of a Tuple, and the work for the others is dropped.
        weight *= (1 + 1 / len(node.types)) / 2
        return calls * weight * (2 if is_a_sum else 1) / draft.style.thrift + _dragged(draft, node, None)
    level = site.store or site.compute
    vectors, size = _vectors(draft, node, level), estimate.size_in_bytes(node.name, site.compute)
    depth = estimate.placement.gpu_depth(node.name, site.compute)
    if depth == THREAD or is_in_registers(draft, node, site.compute):
        return vectors * (weight + 0.5) + _dragged(draft, node, site.compute)
    if draft.machine.gpu:
        store = (_SHARED_STORE if depth == BLOCK else _GLOBAL_STORE) * len(node.types)
    else:
        # In a task, what its consumer stores is in the caches too.
        is_in_a_strip = draft.style.slides and site.compute == task_of(draft, node) != ROOT
        alive = 2 * size if is_in_a_strip else size
        store = _SLIDING_STORE if site.store else _storing(alive) * len(node.types)
    # Each further pass fetches it again.
    store *= (1 + len(estimate.placement.roots[node.name])) / 2
    own = vectors * (weight * (1.3 if is_a_sum else 1) + store) + calls + _A_REGION * estimate.trips(site.compute)
    if not draft.machine.gpu and task_of(draft, node, site.compute) == ROOT:
        # It starts threads of its own, or leaves them idle.
        own = min(own + _A_LAUNCH * estimate.trips(site.compute), own * draft.machine.cores)
    return own + _dragged(draft, node, site.compute)


def _launch(draft: Draft, node: Node, site: Site) -> float:
    is_a_kernel = (
        draft.machine.gpu and site.compute and draft.estimate.placement.gpu_depth(node.name, site.compute) == SERIAL
    )
    return _A_KERNEL * draft.estimate.trips(site.compute or ROOT) if is_a_kernel else 0


def _idleness(draft: Draft, node: Node, site: Site) -> float:
    """How many times as many threads a card would need to be busy."""
    if not draft.machine.gpu:
        return 1
    estimate, level = draft.estimate, site.compute
    if level is None or estimate.placement.gpu_depth(node.name, level) == THREAD:
        hosts = [(level.func, 0)] if level else estimate.copies(node.name)
        threads = min(_threads_of(draft, name) for name, _ in hosts)
    else:
        region = estimate.region(node.name, level)
        values = math.prod(region[name] for name in node.nests[-1].work.pure)
        is_in_a_block = estimate.placement.gpu_depth(node.name, level) == BLOCK
        threads = estimate.trips(level) * min(values, _THREADS_IN_A_BLOCK) if is_in_a_block else values
    return max(1.0, _BUSY_THREADS / threads)


def _threads_of(draft: Draft, name: str) -> float:
    """Of the kernel that a stored Func is in, had it no register tile."""
    estimate = draft.estimate
    kernel = next((one.func for one in estimate.placement.paths[name] if estimate.placement.kind(one) == BLOCK), name)
    return max(
        estimate.extent_of(kernel, stage, BLOCK, THREAD, UNROLLED) for stage in range(len(draft.tree[kernel].nests))
    )


def _storing(size: float) -> float:
    for (small, cheap), (large, dear) in itertools.pairwise(_STORES):
        if size <= large:
            return cheap + (dear - cheap) * max(0.0, math.log(size / small) / math.log(large / small))
    return _STORES[-1][1]


def _dragged(draft: Draft, node: Node, level: Level | None) -> float:
    """What tasks that overlap cost further upstream."""
    if (task := task_of(draft, node, level)) == ROOT:
        return 0
    extra = draft.estimate.trips(task) * draft.estimate.volume(node.name, task) - draft.volume(node)
    is_at_the_end = level and _chain(draft, node) >= _LONGEST_CHAIN
    upstream = draft.fused_weight(node) - draft.weight[node.name]
    return math.inf if is_at_the_end else max(extra, 0) / _lanes(draft) * _DRAGGED * upstream


def _chain(draft: Draft, node: Node) -> int:
    """How many windows slide in its task already."""
    task = task_of(draft, node)
    return sum(one.store == task for one in draft.tree.nodes)


def _lanes(draft: Draft) -> int:
    return 1 if draft.machine.gpu else draft.machine.vector_bits // 32


def _calls(draft: Draft, node: Node) -> float:
    estimate = draft.estimate
    return sum(
        count
        * estimate.points(*host)
        / min(estimate.extent_of(*host, VECTORIZED), _lanes(draft))
        # What the Func that it shares loops with has just read is at hand.
        * (0.5 if draft.tree[host[0]].nests[host[1]].compute_with else 1)
        for host, count in estimate.copies(node.name).items()
    )


def _width(draft: Draft, node: Node, level: Level) -> int:
    region = draft.estimate.region(node.name, level)
    whole = draft.estimate.whole(node)
    return next((region[one.name] for one in node.storage if whole[one.name] > SHORT_LOOP), 1)


def _vectors(draft: Draft, node: Node, level: Level) -> float:
    width = _width(draft, node, level)
    rows = draft.estimate.trips(level) * draft.estimate.volume(node.name, level) / width
    return rows * math.ceil(width / _lanes(draft))


def is_in_registers(draft: Draft, node: Node, level: Level) -> bool:
    """Whether the level is its host's cell, and that needs a few whole vectors."""
    if draft.machine.gpu or level == ROOT or node.swept:
        return False
    estimate, nest = draft.estimate, draft.tree[level.func].nests[-1]
    spans = estimate.spans(level.func, len(draft.tree[level.func].nests) - 1)
    within = nest.names[: nest.names.index(level.loop)] if level.loop in nest.names else nest.names
    is_a_cell = all(spans[name].extent == 1 for name in within if name not in nest.of_kind(VECTORIZED, UNROLLED))
    is_small = estimate.volume(node.name, level) <= REGISTER_TILE * _lanes(draft)
    return is_a_cell and is_small and _width(draft, node, level) % _lanes(draft) == 0
