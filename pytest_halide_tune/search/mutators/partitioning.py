"""Whether Halide copies loops to keep a boundary condition out of the steady state. It costs code."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import VECTORIZED, Nest, Node, Tree
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate

_TRIFLING = 0.01


def options(_: Estimate, node: Node) -> Iterator[Mutation]:
    def offers(_: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        if (along := _along_vectors(nest)) != nest:
            yield "partition along vectors", 3, along
        for policy, prior in (("Never", 1.5), ("Auto", 0.7)):
            if any(loop.partition != policy for loop in nest.loops):
                yield (
                    f"partition {policy}",
                    prior,
                    replace(nest, loops=tuple(replace(loop, partition=policy) for loop in nest.loops)),
                )

    return in_all_stages(node, offers)


def lean(estimate: Estimate) -> Tree:
    """Only along vectors, and not at all in a root Func that is next to none of the work."""
    tree, roots, within = estimate.tree, estimate.placement.roots, Counter[frozenset[str]]()
    for name, work in estimate.work.items():
        within[frozenset(roots[name])] += round(work)

    def leaner(node: Node) -> Node:
        if node.compute and within[frozenset(roots[node.name])] < _TRIFLING * within.total():
            return replace(node, nests=tuple(loops.partitioned_along(nest, "") for nest in node.nests))
        return replace(node, nests=tuple(map(_along_vectors, node.nests)))

    return tree.with_nodes(leaner(node) for node in tree.nodes if not node.is_kept)


def _along_vectors(nest: Nest) -> Nest:
    vectorized = nest.of_kind(VECTORIZED)
    return loops.partitioned_along(nest, loops.spans(nest, {})[vectorized[0]].variables[0]) if vectorized else nest
