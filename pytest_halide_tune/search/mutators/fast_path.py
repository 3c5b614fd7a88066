"""Specializes a root Func for rows that are whole vectors. Its tails then go, and on CUDA its loads are wide."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import ROOT, VECTORIZED, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, becoming
from pytest_halide_tune.search.space import fast_paths
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    lanes = estimate.extent_of(node.name, len(node.nests) - 1, VECTORIZED)
    if node.fast_path:
        yield Mutation("no fast path", 0.2, becoming(replace(node, fast_path=None)), is_outer=True)
    if node.compute == ROOT and lanes > 1 and (path := fast_paths.for_rows_of(estimate, node, lanes)):
        prior = 6 if estimate.machine.card.is_cuda else 0.4
        yield Mutation("fast path", prior, becoming(replace(node, fast_path=path)), is_outer=True)
