"""Funcs of one shape that read the same things share their loops, so that those are read from memory once."""

from dataclasses import replace

from pytest_halide_tune.pipeline.schedule import Level
from pytest_halide_tune.pipeline.tree import ROOT, SERIAL, Node
from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.space import loops


def sites(draft: Draft, node: Node, levels: list[Level | None]) -> list[Level | None]:
    """Halide takes far too large a region for a Func that is within shared loops."""
    return [one for one in levels if not (one and one.func in draft.fused)]


def finish(draft: Draft, node: Node) -> None:
    if draft.machine.gpu or node.compute is None or len(node.nests) > 1 or node.made_from:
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
    sources = _sources(draft, node)
    for name in dict.fromkeys(use.consumer for source in sources for use in draft.tree.uses[source]) if shared else ():
        if (other := draft.tree[name]) is not node and name not in draft.fused and _are_alike(draft, node, other):
            draft.put(node.with_nest(0, replace(nest, compute_with=Level(name, shared[0], 0))))
            draft.fused |= {name, node.name}
            return


def _sources(draft: Draft, node: Node) -> list[str]:
    """The images among what it reads."""
    names = dict.fromkeys(read.source for read in node.nests[0].work.reads if read.source in draft.tree.by_name)
    return [name for name in names if 2 * draft.volume(draft.tree[name]) >= draft.volume(node)]


def _are_alike(draft: Draft, node: Node, other: Node) -> bool:
    def form(one: Node) -> object:
        nest = one.nests[0]
        return one.compute, one.store, one.args, one.is_output, len(one.nests), nest.splits, nest.loops

    # One that reads nothing else can't be downstream of the other.
    reads = [{read.source for read in one.nests[0].work.reads} for one in (node, other)]
    if form(node) != form(other) or other.made_from or reads[0] != reads[1]:
        return False
    is_a_host = any(one.compute and one.compute.func == other.name for one in draft.tree.nodes)
    return not is_a_host and draft.estimate.region(node.name) == draft.estimate.region(other.name)
