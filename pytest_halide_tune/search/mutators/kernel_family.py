"""Makes a kernel anew from one of the rules' families, or with other parameters."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import Node
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.rules import families
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    for rank, sketch in enumerate(families.sketches(estimate, node)):
        yield Mutation(sketch.kind, 8 / (2 + rank), sketch.nodes, is_outer=True)
