"""Gives one consumer a Func of its own to read: a packed copy, by `in`, or a clone that can go elsewhere."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_halide_tune.schedule.tree import Node, Wrapper
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space import layouts, repair
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.wrappers import copy_for


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    tree = estimate.tree
    if node.wrapper or node.factored or not node.args or any(tree.wrappers_of(node.name)):
        return
    consumers = dict.fromkeys(use.consumer for use in tree.uses[node.name] if not tree[use.consumer].is_kept)
    for consumer in consumers:
        if tree[consumer].wrapper or tree[consumer].is_input or tree[consumer].factored:
            continue
        if node.is_input or node.compute is not None:
            yield from _placed(estimate, copy_for(node, consumer), "copy")
        if len(consumers) > 1 and len(node.nests) == 1 and not (node.is_input or node.is_output):
            clone = replace(
                node.inlined(), name=f"{node.name}_clone_in_{consumer}", wrapper=Wrapper(node.name, (consumer,), True)
            )
            yield from _placed(estimate, clone, "clone")


def _placed(estimate: Estimate, wrapper: Node, what: str) -> Iterator[Mutation]:
    """Which levels are open is worked out only if the option is taken, so each says how deep it is."""
    for depth in (0.3, 0.6, 1.0):
        prior = 0.4 if estimate.machine.gpu else 0.1
        yield Mutation(
            f"{what} for {wrapper.made_from[1]} at depth {depth}",
            prior,
            partial(_at, estimate, wrapper, depth),
            is_outer=True,
        )


def _at(estimate: Estimate, wrapper: Node, depth: float) -> tuple[Node, ...]:
    with_it = Estimate(estimate.tree.with_nodes([wrapper]), estimate.machine)
    sites = list(repair.legal_locations(with_it.placement, wrapper.name))
    return (layouts.placed(with_it, wrapper, sites[math.ceil(depth * (len(sites) - 1))]),)
