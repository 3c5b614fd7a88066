"""A histogram's updates are scalar. Several rows go at once, and the bins are worked out first, in vectors.

On a GPU a block has a copy of the bins in shared memory, which its threads add to atomically. Or each
thread has a small histogram of its own there.
"""

import math
from dataclasses import replace

from pytest_halide_tune.ir.model import Order
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import BLOCK, GUARD, ROOT, THREAD, UNROLLED, Nest, Node, Work
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import SHORT_LOOP, Region, steps
from pytest_halide_tune.search.space.wrappers import copy_for

# Neighbouring pixels often share a bin, and then each update waits for the last.
_ROWS_AT_ONCE = 4
_LONG = 256
# In loads: what is worth a pass of its own.
_COSTLY = 4
_THREADS = 256
_SHARED_BYTES = 16 << 10
_PRIVATE_BLOCK = (32, 4)
_MANY = 4096
_MOST_IN_FLIGHT = 16


def scatters(node: Node, work: Work) -> bool:
    return work.accumulates and bool(work.reduction) and len(work.pure) < len(node.args)


def is_atomic(sketch: Sketch, node: Node) -> bool:
    """Floats would be added in another order in each call."""
    work, whole = node.nests[-1].work, sketch.estimate.whole(node)
    if not (sketch.machine.gpu and sketch.params.reassociates and len(node.nests) == 2 and scatters(node, work)):
        return False
    fits = work.order is Order.ANY and 4 * math.prod(whole[name] for name in node.swept) <= _SHARED_BYTES
    return fits and node.types in (("int32",), ("uint32",)) and (work.reduction[0].extent or 0) >= _THREADS


def is_private(sketch: Sketch, node: Node) -> bool:
    """Whether there are so many small histograms that each thread can have its own."""
    if not (sketch.machine.gpu and len(node.nests) == 2 and scatters(node, node.nests[1].work)):
        return False
    whole = sketch.estimate.whole(node)
    own = math.prod(extent for name, extent in whole.items() if name in node.swept or extent <= SHORT_LOOP)
    return own * node.bits // 8 * math.prod(_PRIVATE_BLOCK) <= _SHARED_BYTES and sketch.volume(node) >= own * _MANY


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if not (is_atomic(sketch, node) or is_private(sketch, node)):
        return levels
    placement = sketch.estimate.placement
    copies = [copy.name for copy, _ in sketch.tree.wrappers_of(node.name)]
    own = (
        level
        for level in placement.locations[node.name][::-1]
        if level.func in copies and placement.kind(level) == BLOCK
    )
    return [next(own, ROOT)]


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    wrapper = structure.node.wrapper
    if wrapper and is_atomic(sketch, counts := sketch.tree[wrapper.of]) and structure.across in counts.swept:
        structure.cell = {name: structure.region[name] for name in counts.swept if name != structure.across}
        structure.cell[structure.across] = math.ceil(structure.region[structure.across] / _THREADS)
        structure.threads = (_THREADS, 1)
    elif wrapper and is_private(sketch, counts := sketch.tree[wrapper.of]):
        own = (name for name in structure.order if name in counts.swept or structure.region[name] <= SHORT_LOOP)
        structure.cell, structure.threads = {name: structure.region[name] for name in own}, _PRIVATE_BLOCK
    if sketch.machine.gpu or not scatters(structure.node, structure.work):
        return
    structure.lanes, structure.inside = 1, set()
    structure.cell = {
        name: structure.region[name] for name in structure.order if 1 < structure.region[name] <= SHORT_LOOP
    }
    if structure.across and not structure.cell and steps(structure.work) >= _LONG and not structure.node.factored:
        structure.cell = {structure.across: _ROWS_AT_ONCE}


def finish(sketch: Sketch, node: Node) -> None:
    """A Func that others read too gets a copy for this one."""
    work = node.nests[-1].work
    if is_atomic(sketch, node) and node.compute not in (ROOT, None):
        nest = replace(Nest.plain(work), atomic=True)
        nest, thread = loops.split(nest, work.reduction[0].name, _THREADS, GUARD, "t", THREAD)
        sketch.put(node.with_nest(1, loops.move(nest, thread, len(nest.loops))))
    elif is_private(sketch, node) and node.compute not in (ROOT, None):
        sketch.put(node.with_nest(1, _in_one_pass(node.nests[1], sketch.estimate.whole(node))))
    for name in dict.fromkeys(read.source for read in work.reads) if scatters(node, work) and not node.factored else ():
        consumers = {use.consumer for use in sketch.tree.uses.get(name, ())}
        if len(consumers) > 1 and sketch.weight[name] >= _COSTLY and not sketch.machine.gpu:
            sketch.put(copy := copy_for(sketch.tree[name], node.name))
            sketch.weight[copy.name] = sketch.weight[name]


def _in_one_pass(nest: Nest, region: Region) -> Nest:
    """Each value is loaded once for all the channels, and with the rest of its row."""
    if ((row := nest.work.reduction[0]).fixed_extent or math.inf) <= _MOST_IN_FLIGHT:
        nest = loops.mark(nest, row.name, UNROLLED)
    for name in (name for name in nest.work.pure if region[name] <= SHORT_LOOP):
        nest = loops.unroll_innermost(nest, name, region[name], GUARD)
    return nest
