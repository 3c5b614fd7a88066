"""A schedule in the making. Funcs are decided from the outputs back; those not yet decided are inline."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_halide_tune.schedule.tree import ROOT, Node, Tree
from pytest_halide_tune.search.rules.producers import Producer, feeds, is_one_to_one
from pytest_halide_tune.search.rules.sketch_params import SketchParams
from pytest_halide_tune.search.space.estimate import Estimate, cost, steps
from pytest_halide_tune.search.space.machine import Machine


class Sketch:
    def __init__(self, blank: Tree, machine: Machine, params: SketchParams) -> None:
        self.machine = machine
        self.params = params
        # An unguarded generator's pipeline comes with its manual schedule. An extern stage can only be at the root.
        bare = (
            replace(node.inlined(), compute=ROOT if node.is_extern else None, is_kept=node.is_extern)
            for node in blank.nodes
            if not node.wrapper
        )
        self.estimate = Estimate(Tree(tuple(bare)), machine, starts_empty=True)
        # For one value, in loads: of a Func with what only it needs, and of the costliest chain that leads to it.
        self.weight: dict[str, float] = {}
        self.upstream: dict[str, float] = {}
        # In loads, for all of its values: a Func's work, with its share of the work upstream.
        self.load: dict[str, float] = {}
        # The Funcs that share loops with another.
        self.fused: set[str] = set()
        self._waiting: list[str] = []
        self._feeds: dict[str, list[Producer]] = {}
        for node in reversed(self.tree.consumers_first):
            self._weigh(node)
        self.whole_load = 1 + sum(self.load[node.name] for node in self.tree.nodes if node.is_output)

    @property
    def tree(self) -> Tree:
        return self.estimate.tree

    def turns(self) -> Iterator[str]:
        """Each Func that is still to be decided, after its consumers. That includes those that rules make meanwhile."""
        self._waiting = [node.name for node in reversed(self.tree.consumers_first)]
        while self._waiting:
            self.estimate.add([node := self.tree[self._waiting.pop()]])
            if not node.compute:
                yield node.name

    def put(self, *nodes: Node) -> None:
        """Producers first. A new one that has no place gets the next turn."""
        self._waiting += [node.name for node in nodes if not (node.compute or node.name in self.tree.by_name)]
        self.estimate.add(nodes)
        self._feeds.clear()
        for node in nodes:
            self._weigh(node)

    def trying(self, node: Node) -> Estimate:
        return Estimate(self.tree.with_nodes([node]), self.machine)

    def feeds(self, node: Node) -> list[Producer]:
        if node.name not in self._feeds:
            self._feeds[node.name] = feeds(self.tree, node)
        return self._feeds[node.name]

    def volume(self, node: Node) -> int:
        return self.estimate.volume(node.name, ROOT)

    def fused_weight(self, node: Node) -> float:
        """With as much of what is upstream as is likely to be computed within it."""
        return self.weight[node.name] + min(self.upstream[node.name], 8 * self.weight[node.name] + 32)

    def _weigh(self, node: Node) -> None:
        own, chains = 0.0, [0.0]
        for work in (nest.work for nest in node.nests):
            reads = [read for read in work.reads if read.source in self.weight]
            private = sum(self._share(read.source) for read in reads if is_one_to_one(work, read))
            swept = self.estimate.region(node.name, ROOT)
            values = 1
            for name in node.swept.difference(work.pure):
                values *= swept[name]
            own += (cost(work) + private) * steps(work) / values
            chains += [self.weight[read.source] + self.upstream[read.source] for read in reads]
        self.weight[node.name], self.upstream[node.name] = own, max(chains)
        sources = {read.source for nest in node.nests for read in nest.work.reads if read.source in self.load}
        whole = self.estimate.whole(node)
        self.load[node.name] = sum(
            cost(nest.work) * steps(nest.work) * math.prod(whole[name] for name in nest.work.pure if name in whole)
            for nest in node.nests
        ) + sum(self.load[name] / len({use.consumer for use in self.tree.uses[name]} or [name]) for name in sources)

    def _share(self, name: str) -> float:
        uses = self.tree.uses[name]
        is_shared = self.tree[name].needs_storage or any(use.read.count > 1 for use in uses)
        return 0 if is_shared or not uses else (self.weight[name] - 1) / len(uses)
