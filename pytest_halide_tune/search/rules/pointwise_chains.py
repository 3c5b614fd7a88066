"""A Func that is only ever read at its own coordinates is inlined, unless storing it would spare some work."""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.rules.sketch import Sketch


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    tree, copies = sketch.tree, sketch.estimate.copies(node.name)
    sources = [tree[read.source] for read in node.nests[0].work.reads if read.source in tree.by_name]
    if None not in levels or node.nests[1:] or node.wrapper or any(_is_a_reduction(source) for source in sources):
        return levels
    if not tree.is_pointwise(node.name) or any(len(tree[host].args) != len(node.args) for host, _ in copies):
        return levels
    # As in a running maximum and its position: the other stages would need all that it is made from anyway.
    is_tangled = any(tree.is_pointwise(source.name) and tree.uses[source.name][1:] for source in sources)
    is_among_outputs = is_tangled and all(tree[host].is_output for host, _ in copies)
    return [None] if set(copies.values()) == {1} and (len(copies) == 1 or is_among_outputs) else levels


def _is_a_reduction(node: Node) -> bool:
    return bool(node.nests[1:]) and not node.is_masked_load
