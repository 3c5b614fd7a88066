"""A scan or a recursive filter has few lines, and each step of a line waits for memory.

Where a few lines fit in shared memory, its consumer's block keeps them there: all the threads load and store them, and
one goes along each. Otherwise a warp takes lines in global memory, and unrolled steps have several loads in flight.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import GUARD, SHIFT, THREAD, UNROLLED, Nest, Node
from pytest_halide_tune.search.rules import scans
from pytest_halide_tune.search.rules.gpu.threads import block_of
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate, Region
from pytest_halide_tune.search.space.machine import SHARED_BYTES, WARP
from pytest_halide_tune.search.space.wrappers import copy_for

# In a block, likeliest first. An odd number puts the steps of a row in different banks.
_ROWS = (7, 5, 11, 3, 15)
_COLUMNS = (8, 16, 4, 2)
_THREADS = 256
# In values of 32 bits.
_A_SECTOR = 8
_STEPS_AT_ONCE = (8, 16, 4)


def sketches(estimate: Estimate, node: Node) -> list[KernelSketch]:
    if not (lines := scans.lines_of(estimate, node)):
        return list(_through_shared_memory(estimate, node))
    if any(other.compute and other.compute.func == node.name for other in estimate.tree.nodes):
        return []
    return [
        KernelSketch(
            f"scan by {threads} threads, {steps} steps at once",
            functools.partial(_in_global_memory, node, lines, estimate.whole(node), threads, steps),
        )
        for threads, steps in itertools.product((WARP, 4 * WARP), _STEPS_AT_ONCE)
    ]


def _in_global_memory(scan: Node, lines: str, region: Region, threads: int, steps: int) -> tuple[Node, ...]:
    for stage, work in enumerate(nest.work for nest in scan.nests):
        if work.reduction and lines in work.pure:
            nest, _ = loops.split(Nest.plain(work), work.reduction[0].name, steps, GUARD, "u", UNROLLED)
            order = sorted(work.pure, key=lambda name: name != lines)
            scan = scan.with_nest(stage, layouts.as_a_kernel(nest, order, region, (threads, 1)))
    return (scan,)


def _through_shared_memory(estimate: Estimate, root: Node) -> Iterator[KernelSketch]:
    tree, roots = estimate.tree, estimate.placement.roots
    own = (
        node
        for node in tree.nodes
        if scans.lines_of(estimate, node)
        and {root.name} == set().union(*(roots[use.consumer] for use in tree.uses[node.name]))
        and not (node.is_output or node.is_kept)
    )
    if root.nests[1:] or (scan := next(own, None)) is None:
        return
    lines = scans.lines_of(estimate, scan)
    # A transpose needs no tile of its own then.
    dropped = [wrapper.inlined() for wrapper, _ in tree.wrappers_of(scan.name)]
    is_down_columns = lines == scan.args[0].name
    for name, count in itertools.product(root.nests[0].work.pure, _COLUMNS if is_down_columns else _ROWS):
        if count > estimate.whole(root)[name]:
            continue
        # Threads go along a row of memory, and on to further rows if that is short.
        shape = [count, _THREADS // count] if is_down_columns or name == root.storage[0].name else [_THREADS]
        host = _taking_lines(root, name, count, estimate.whole(root), shape)
        staged = [replace(node, compute=block_of(host)) for node in (scan.inlined(), *_copies(estimate, scan))]
        trial = Estimate(tree.with_nodes([host, *dropped, *staged]), estimate.machine)
        fits = sum(trial.size_in_bytes(node.name) for node in staged) <= 0.9 * SHARED_BYTES
        if fits and trial.region(scan.name)[lines] == count:
            kernel = functools.partial(_kernel, trial, [host, *dropped], staged, shape)
            yield KernelSketch(f"scan of {count} lines in shared memory", kernel)


def _copies(estimate: Estimate, scan: Node) -> Iterator[Node]:
    """Of what the steps read."""
    reads = (read for nest in scan.nests if nest.work.reduction for read in nest.work.reads)
    for name in dict.fromkeys(read.source for read in reads if read.source in estimate.tree.by_name):
        if estimate.tree[name].args[1:]:
            yield copy_for(estimate.tree[name], scan.name)


def _taking_lines(root: Node, name: str, count: int, region: Region, shape: list[int]) -> Node:
    nest, part = loops.split(Nest.plain(root.nests[0].work), name, count, SHIFT, "i")
    along = next((dimension.name for dimension in root.storage if dimension.name != name), "")
    inside = [part, along] if name == root.storage[0].name or shape[0] < _A_SECTOR else [along, part]
    nest = layouts.on_threads(nest, inside, region | {part: count}, shape)
    outer = [name, *(other for other in nest.work.pure if other not in (name, along))]
    return replace(root, nests=(layouts.on_blocks(nest, outer, region),), fast_path=None)


def _kernel(trial: Estimate, around: list[Node], staged: list[Node], shape: list[int]) -> tuple[Node, ...]:
    nodes, lines = list(around), scans.lines_of(trial, staged[0])
    for node in staged:
        region, nests = trial.region(node.name), []
        for nest in node.nests:
            if nest.work.reduction or len(nest.work.pure) < len(node.args):
                nests.append(loops.move(loops.mark(nest, lines, THREAD), lines, len(nest.loops)))
            else:
                nests.append(layouts.on_threads(nest, [name for name in nest.names if region[name] > 1], region, shape))
        storage = tuple(sorted(node.storage, key=lambda dimension: region[dimension.name] > WARP))
        nodes.append(replace(node, nests=tuple(nests), storage=storage))
    return tuple(nodes)
