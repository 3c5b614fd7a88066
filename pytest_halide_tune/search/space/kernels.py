"""What a tree's kernels ask of a card: what it would refuse, and what can't be fast."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_halide_tune.schedule.tree import (
    BLOCK,
    LANE,
    MOST_BLOCKS_IN_Y_OR_Z,
    REGISTER,
    ROOT,
    SHIFT,
    THREAD,
    VECTORIZED,
    Nest,
    Node,
)
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate
from pytest_halide_tune.search.space.machine import HALIDES_REGISTER_LIMIT, REGISTERS, SHARED_BYTES, WARP

# What every card takes.
_THREADS = 1024
_THREADS_IN_Z = 64
_PRIVATE_BYTES = 1024
# With fewer, an SM's four schedulers are idle most of the time.
_LEAST_WARPS = 4
# A thread that does this many steps, on a card that is half idle, has work to share out.
_MANY_STEPS = 256

Finding = tuple[str, str]


@dataclass
class _Kernel:
    """All of one Func's kernels, taken together."""

    shared_bytes: int = 0
    # Of each stage within it.
    shapes: list[list[int]] = field(default_factory=list)

    @property
    def block(self) -> list[int]:
        return [max(counts) for counts in itertools.zip_longest(*self.shapes, fillvalue=1)]


def faults(estimate: Estimate) -> Iterator[Finding]:
    for node in (node for node in estimate.tree.nodes if node.compute is not None):
        if _depth(estimate, node) == THREAD:
            if estimate.size_in_bytes(node.name) > _PRIVATE_BYTES:
                yield node.name, "too much memory"
            if any(None in use.read.coordinates for use in estimate.tree.uses[node.name]):
                yield node.name, "a size that depends on data"
        if _is_dealt_to_registers(estimate, node) and not _stays_in_its_threads(estimate, node):
            yield node.name, "registers that another thread reads"
        for stage, nest in enumerate(node.nests):
            if len(nest.of_kind(BLOCK)) > 3 or len(nest.of_kind(THREAD, LANE)) > 3:
                yield node.name, "too many dimensions"
            if estimate.extent_of(node.name, stage, LANE) > WARP:
                yield node.name, "more lanes than a warp has"
            if any(
                estimate.spans(node.name, stage)[name].extent > MOST_BLOCKS_IN_Y_OR_Z
                for name in nest.of_kind(BLOCK)[1:]
            ):
                yield node.name, "too many blocks along y or z"
    for name, kernel in _kernels(estimate).items():
        threads = math.prod(kernel.block)
        if threads > _THREADS or math.prod(kernel.block[2:]) > _THREADS_IN_Z:
            yield name, "too many threads"
        if kernel.shared_bytes > SHARED_BYTES:
            yield name, "too much shared memory"
        if threads * estimate.tree[name].registers > REGISTERS:
            yield name, "too many registers"


def inefficiencies(estimate: Estimate) -> Iterator[Finding]:
    card = estimate.machine.card
    for name, kernel in _kernels(estimate).items():
        node, threads = estimate.tree[name], math.prod(kernel.block)
        if node.compute != ROOT:
            continue
        if card.resident_warps(threads, kernel.shared_bytes, node.registers or HALIDES_REGISTER_LIMIT) < _LEAST_WARPS:
            yield name, "too little occupancy"
        for stage, nest in enumerate(node.nests):
            blocks, values = estimate.extent_of(name, stage, BLOCK), estimate.volume(name)
            if 2 * blocks < card.sms and values > blocks * max(_MANY_STEPS * WARP, threads):
                yield name, "too few blocks"
            if not _is_coalesced(estimate, node, stage, nest):
                yield name, "stores that are not coalesced"


def _depth(estimate: Estimate, node: Node) -> str:
    return estimate.placement.gpu_depth(node.name, estimate.placement.paths[node.name][-1])


def _kernels(estimate: Estimate) -> dict[str, _Kernel]:
    found, placement = defaultdict[str, _Kernel](_Kernel), estimate.placement
    for node in (node for node in estimate.tree.nodes if node.compute is not None):
        hosts = (level.func for level in placement.paths[node.name] if placement.kind(level) == BLOCK)
        kernel = found[next(hosts, node.name)]
        if _depth(estimate, node) == BLOCK and node.memory not in (REGISTER, "Heap"):
            kernel.shared_bytes += estimate.size_in_bytes(node.name)
        kernel.shapes += (estimate.threads(node.name, stage) for stage in range(len(node.nests)))
    return found


def _is_coalesced(estimate: Estimate, node: Node, stage: int, nest: Nest) -> bool:
    """Whether neighbouring threads store near each other. A few channels may lie between them."""
    region, threads = estimate.region(node.name), nest.of_kind(THREAD, LANE)
    inner = next((dimension.name for dimension in node.storage if region[dimension.name] > SHORT_LOOP), None)
    if not threads or inner not in nest.work.pure:
        return True
    variable, stride = _strides(nest)[threads[0]]
    return variable == inner and stride <= max(SHORT_LOOP, estimate.extent_of(node.name, stage, VECTORIZED))


def _strides(nest: Nest) -> dict[str, tuple[str, int]]:
    """For each loop: the variable that it moves first, and by how much."""
    strides = {name: (name, 1) for name in nest.work.variables}
    for split in nest.splits:
        variable, stride = strides.get(split.inner if split.kind == "fuse" else split.old, ("", 1))
        if split.kind == "split":
            strides |= {split.inner: (variable, stride), split.outer: (variable, stride * split.factor)}
        else:
            strides[split.old if split.kind == "fuse" else split.outer] = variable, stride
    return strides


def _is_dealt_to_registers(estimate: Estimate, node: Node) -> bool:
    """Halide moves values between the lanes of a warp by itself, but not between threads."""
    has_threads = any(nest.of_kind(THREAD) for nest in node.nests)
    return node.memory == REGISTER and has_threads and _depth(estimate, node) == BLOCK


def _stays_in_its_threads(estimate: Estimate, node: Node) -> bool:
    """Whether all its stages and its host give each value of a tile to the same thread, at every size."""
    tree, host = estimate.tree, estimate.tree[estimate.placement.paths[node.name][-1].func]
    readers = [use.consumer for use in tree.uses[node.name]]
    for reader in readers:
        if reader != host.name and tree[reader].compute is not None:
            return False
        readers += [use.consumer for use in tree.uses[reader] if reader != host.name]
    layouts = set()
    for func, stage in [(node, stage) for stage in range(len(node.nests))] + [(host, len(host.nests) - 1)]:
        nest = func.nests[stage]
        spans, strides, names = estimate.spans(func.name, stage), _strides(nest), [arg.name for arg in func.args]
        shifts = (
            split.tail == SHIFT and (func is node or loops.span_before(nest, index, {}).is_fixed)
            for index, split in enumerate(nest.splits)
        )
        threads = nest.of_kind(THREAD)
        if any(shifts) or any(spans[name].variables[1:] or spans[name].is_reduction for name in threads):
            return False
        layouts.add(tuple((names.index(strides[name][0]), strides[name][1], spans[name].extent) for name in threads))
    return len(layouts) == 1 and node.compute is not None and node.compute.loop == host.nests[-1].of_kind(BLOCK)[0]
