"""Another limit on a kernel's registers: a higher one ends its spills, and a lower one lets more warps run."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import ROOT, UNROLLED, VECTORIZED, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, becoming
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import HALIDES_REGISTER_LIMIT

_LIMITS = (32, HALIDES_REGISTER_LIMIT, 96, 128, 168, 255)
# A thread that works on this many values at once is likely to want more than Halide's limit.
_MANY_VALUES = 12


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if not (estimate.machine.card.is_cuda and node.compute == ROOT):
        return
    inner = [other for other in estimate.tree.nodes if estimate.placement.roots[other.name] == {node.name}]
    values = max(
        (estimate.extent_of(other.name, len(other.nests) - 1, UNROLLED, VECTORIZED) for other in inner), default=1
    )
    now = node.registers or HALIDES_REGISTER_LIMIT
    for limit in (*[limit for limit in _LIMITS if limit < now][-1:], *[limit for limit in _LIMITS if limit > now][:3]):
        prior = 3 if values >= _MANY_VALUES and limit > now else 0.3
        changed = replace(node, registers=0 if limit == HALIDES_REGISTER_LIMIT else limit)
        yield Mutation(f"registers {limit}", prior, becoming(changed), is_outer=True)
