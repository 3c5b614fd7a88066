"""Has two Funcs that don't read each other share their loops, or stop sharing them."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import SERIAL, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, changing
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    tree, nest = estimate.tree, node.nests[0]
    if nest.compute_with:
        yield Mutation("unfuse", 0.6, changing(node, {0: replace(nest, compute_with=None)}))
        return
    leaders = {nest.compute_with.func for other in tree.nodes for nest in other.nests if nest.compute_with}
    serial = nest.of_kind(SERIAL)
    if len(node.nests) > 1 or not serial or node.name in leaders or estimate.machine.gpu:
        return
    for other in tree.nodes[: tree.nodes.index(node)]:
        level = Level(other.name, serial[0], 0)
        is_alike = len(other.nests) == 1 and other.nests[0].splits == nest.splits and other.args == node.args
        if is_alike and not (other.is_kept or other.nests[0].compute_with) and repair.can_fuse(tree, node, nest, level):
            # Siblings read the same things, which is where the gain is, and neither can be upstream of the other.
            sources = [{read.source for read in func.nests[0].work.reads} for func in (node, other)]
            if sources[0] == sources[1] and not _is_host(estimate, node, other):
                yield Mutation(f"fuse with {other.name}", 1, changing(node, {0: replace(nest, compute_with=level)}))


def _is_host(estimate: Estimate, *nodes: Node) -> bool:
    return any(other.compute and other.compute.func == node.name for other in estimate.tree.nodes for node in nodes)
