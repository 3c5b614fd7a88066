"""Asks for the next rows of a large Func before they are needed."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.ir.schedule import Prefetch
from pytest_halide_tune.schedule.tree import ROOT, SERIAL, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, changing
from pytest_halide_tune.search.space.estimate import Estimate

_LARGE_BYTES = 4 << 20


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    for stage, nest in enumerate(node.nests) if not estimate.machine.gpu else ():
        if nest.prefetches:
            yield Mutation("no prefetch", 0.5, changing(node, {stage: replace(nest, prefetches=())}))
            continue
        read = [
            name
            for name, uses in estimate.tree.uses.items()
            if any(use.consumer == node.name and use.stage == stage for use in uses)
        ]
        large = [
            name for name in read if estimate.tree[name].compute == ROOT and estimate.size_in_bytes(name) > _LARGE_BYTES
        ]
        for row in nest.of_kind(SERIAL)[1:2] if large else ():
            prefetches = tuple(Prefetch(name, row, row, "2") for name in large)
            yield Mutation("prefetch", 0.3, changing(node, {stage: replace(nest, prefetches=prefetches)}))
