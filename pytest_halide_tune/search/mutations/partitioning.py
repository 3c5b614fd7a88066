"""Whether Halide copies loops to keep a boundary condition out of the steady state. It costs code."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.pipeline.tree import (
    VECTORIZED,
    Nest,
    Node,
    Tree,
)
from pytest_halide_tune.search.mutations.option import Option, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate


def options(_: Estimate, node: Node) -> Iterator[Option]:
    def offers(_: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        if (along := _along_vectors(nest)) != nest:
            yield "partition along vectors", 3, along
        for policy, prior in (("Never", 1.5), ("Auto", 0.7)):
            if any(loop.partition != policy for loop in nest.loops):
                yield (
                    f"partition {policy}",
                    prior,
                    replace(nest, loops=tuple(replace(one, partition=policy) for one in nest.loops)),
                )

    return in_all_stages(node, offers)


def lean(tree: Tree) -> Tree:
    return tree.with_nodes(
        replace(node, nests=tuple(map(_along_vectors, node.nests))) for node in tree.nodes if not node.is_kept
    )


def _along_vectors(nest: Nest) -> Nest:
    vectorized = nest.of_kind(VECTORIZED)
    return loops.partitioned_along(nest, loops.spans(nest, {})[vectorized[0]].variables[0]) if vectorized else nest
