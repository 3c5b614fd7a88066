"""Has one block compute all the small levels of a pyramid in turn, since each may take longer to launch than to run."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import GUARD, ROOT, Node
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.rules.gpu.threads import block_of
from pytest_halide_tune.search.rules.kernel_sketch import within
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Estimate

# About as many values as one block computes in the time of a launch.
_SMALL = 4096
_THREADS = ((32, 16), (16, 16), (32, 32))


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    kernel = (node, *within(estimate, node)) if estimate.machine.gpu and node.compute == ROOT else ()
    levels = max((_levels_under(estimate, top) for top in kernel if _is_small(estimate, top)), key=len, default=[])
    for shape in _THREADS if levels[2:] else ():
        edit = functools.partial(_kernel, estimate, levels, shape)
        yield Mutation("small levels by {}x{} threads".format(*shape), 1, edit, is_outer=True)


def _is_small(estimate: Estimate, node: Node) -> bool:
    is_plain = len(node.nests) == 1 and len(node.args) > 1 and not (node.is_kept or node.is_input)
    return is_plain and math.prod(estimate.whole(node).values()) <= _SMALL


def _levels_under(estimate: Estimate, top: Node) -> list[Node]:
    """It, and the small Funcs that only it needs, if they are stored or read several times."""
    tree, own = estimate.tree, {top.name: top}
    for node in tree.consumers_first:
        consumers = {use.consumer for use in tree.uses[node.name]}
        if consumers and consumers <= own.keys() and not node.is_output:
            own |= {node.name: node} if node.compute is None or _is_small(estimate, node) else {}
    reread = {name for name in own if sum(use.read.count for use in tree.uses[name]) > 1}
    return [
        node
        for node in own.values()
        if node is top or node.compute or (node.name in reread and _is_small(estimate, node))
    ]


def _kernel(estimate: Estimate, levels: list[Node], shape: tuple[int, int]) -> tuple[Node, ...]:
    """The top's one tile is its size on the workload, so a larger image gets more blocks."""

    def channels_last(node: Node) -> list[str]:
        return sorted(node.nests[0].names, key=lambda name: estimate.whole(node)[name] <= SHORT_LOOP)

    top, *others = (node.inlined() for node in levels)
    nest, tile, region = top.nests[0], {}, estimate.whole(top)
    for name in channels_last(top):
        nest, part = loops.split(nest, name, region[name], GUARD, "i")
        tile[part] = region[name]
    nest = layouts.on_blocks(layouts.on_threads(nest, [*tile], tile, [*shape]), channels_last(top), region)
    nodes = [replace(top, nests=(nest,), compute=ROOT)]
    for node in others:
        nest = layouts.on_threads(node.nests[0], channels_last(node), estimate.whole(node), [*shape])
        nodes.append(replace(node, nests=(nest,), compute=block_of(nodes[0])))
    return tuple(nodes)
