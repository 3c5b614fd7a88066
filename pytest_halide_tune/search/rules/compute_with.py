"""Funcs of one shape that read the same things share their loops, so that those are read from memory once."""

from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, SERIAL, Node
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space import loops


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    """Halide takes far too large a region for a Func that is within shared loops."""
    return [level for level in levels if not (level and level.func in sketch.fused)]


def finish(sketch: Sketch, node: Node) -> None:
    if sketch.machine.gpu or node.compute is None or len(node.nests) > 1 or node.made_from:
        return
    if node.compute == ROOT and not node.is_output:
        return
    nest, spans = node.nests[0], loops.spans(node.nests[0], {})
    # Outputs may differ in their bounds, and the test for that must stay out of the innermost loop.
    shared = [name for name in nest.names if name in nest.of_kind(SERIAL)]
    shared = (
        [name for name in shared if spans[name].variables != spans[nest.names[0]].variables]
        if node.is_output
        else shared
    )
    sources = _sources(sketch, node)
    for name in dict.fromkeys(use.consumer for source in sources for use in sketch.tree.uses[source]) if shared else ():
        if (other := sketch.tree[name]) is not node and name not in sketch.fused and _are_alike(sketch, node, other):
            sketch.put(node.with_nest(0, replace(nest, compute_with=Level(name, shared[0], 0))))
            sketch.fused |= {name, node.name}
            return


def _sources(sketch: Sketch, node: Node) -> list[str]:
    """The images among what it reads."""
    names = dict.fromkeys(read.source for read in node.nests[0].work.reads if read.source in sketch.tree.by_name)
    return [name for name in names if 2 * sketch.volume(sketch.tree[name]) >= sketch.volume(node)]


def _are_alike(sketch: Sketch, node: Node, other: Node) -> bool:
    def form(node: Node) -> object:
        nest = node.nests[0]
        return node.compute, node.store, node.args, node.is_output, len(node.nests), nest.splits, nest.loops

    # One that reads nothing else can't be downstream of the other.
    reads = [{read.source for read in func.nests[0].work.reads} for func in (node, other)]
    if form(node) != form(other) or other.made_from or reads[0] != reads[1]:
        return False
    is_a_host = any(node.compute and node.compute.func == other.name for node in sketch.tree.nodes)
    return not is_a_host and sketch.estimate.region(node.name) == sketch.estimate.region(other.name)
