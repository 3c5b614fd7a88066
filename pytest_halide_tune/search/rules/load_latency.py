"""On a GPU, a light reduction is unrolled, so that a thread has several loads in flight."""

from pytest_halide_tune.schedule.tree import GUARD, SERIAL, UNROLLED, Node
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import steps

_IN_FLIGHT = 8
# In loads, for each step.
_LIGHT = 8


def finish(sketch: Sketch, node: Node) -> None:
    stage, nest = len(node.nests) - 1, node.nests[-1]
    if not (sketch.machine.gpu and nest.work.accumulates and nest.work.reduction) or node.swept:
        return
    # What it reads may yet be inlined, unless that is a reduction too.
    reads_sums = all(
        read.source in sketch.tree.by_name and sketch.tree[read.source].nests[1:] for read in nest.work.reads
    )
    loop, is_light = nest.work.reduction[0], reads_sums or sketch.weight[node.name] <= _LIGHT * steps(nest.work)
    is_rolled = loop.name in nest.of_kind(SERIAL) and sketch.estimate.extent_of(node.name, stage, UNROLLED) == 1
    if is_light and (loop.extent or 0) >= 2 * _IN_FLIGHT and is_rolled:
        unrolled, _ = loops.split(nest, loop.name, _IN_FLIGHT, GUARD, "u", UNROLLED)
        sketch.put(node.with_nest(stage, unrolled))
