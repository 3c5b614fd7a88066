"""Chooses what to try next on one schedule: where its time goes, and what has paid so far. Pure functions."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

from pytest_halide_tune.schedule.tree import ROOT, Node, Tree
from pytest_halide_tune.search.mutators import mutations_of
from pytest_halide_tune.search.mutators.mutation import Mutation
from pytest_halide_tune.search.space import repair, validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.search.strategy.priors import MutatorPriors

# Of a root Func's share of the time: what is dealt out evenly among the Funcs within it, not by estimated work.
_EVEN = 0.25
# One slow or broken change spoils a build for the others, so a build holds few.
_MOST_CHANGES = 4
_NEGLIGIBLE_SHARE = 0.01
_DRAWS = 30
# Before each edit, this many more of the likeliest moves are weighed by the estimate too.
_MOVES_TO_ESTIMATE = 5
# A move's weight grows with this power of the work that the estimate says it saves.
_TRUST = 5
# The estimate scales a weight by no less than this, and by no more than the next.
_LEAST_OUTLOOK = 0.01
_BEST_OUTLOOK = 8


@dataclass(frozen=True, eq=False)
class Move:
    """One kind of change, to one Func or to several that are alike or close together."""

    kind: str
    funcs: tuple[str, ...]
    options: tuple[Mutation, ...]
    roots: frozenset[str]


@dataclass(frozen=True)
class Edit:
    estimate: Estimate
    moves: tuple[Move, ...]


class Neighbourhood:
    """Each move is drawn at most once, so a schedule that keeps its lead has all its neighbours tried in the end."""

    def __init__(self, parent: Estimate) -> None:
        self.parent = parent
        self._left = list(_moves(parent))
        self._outlooks: dict[Move, float] = {}
        self._children: dict[Move, Estimate] = {}

    def propose(self, profile: Mapping[str, float], priors: MutatorPriors, rng: Random) -> Iterator[Edit]:
        """`profile` is each root Func's share of the time, if that is known."""
        own, within = time_shares(self.parent, profile)
        idle = {root for root in profile if profile[root] < _NEGLIGIBLE_SHARE}
        self._left = [move for move in self._left if not move.roots <= idle]
        weights = {
            move: _promise(self.parent, move, own, within) * priors.of(move.kind, move.funcs) for move in self._left
        }
        likeliest = sorted(self._left, key=lambda move: -weights[move])
        unknown = (move for move in likeliest if move not in self._outlooks)
        while self._left:
            for move in itertools.islice(unknown, _MOVES_TO_ESTIMATE):
                self._outlook(move)
            edit, taken = Edit(self.parent, ()), frozenset[str]()
            for _ in range(_DRAWS):
                free = [move for move in self._left if not move.roots & taken]
                spare = sum(share for root, share in within.items() if root not in taken and self._is_root(root))
                if not free or len(edit.moves) == _MOST_CHANGES or spare < _NEGLIGIBLE_SHARE:
                    break
                (move,) = rng.choices(free, [weights[move] * self._outlooks.get(move, 1) + 1e-12 for move in free])
                if move not in self._outlooks and 0 < self._outlook(move) < rng.random():
                    continue
                self._left.remove(move)
                if not self._outlook(move):
                    continue
                if child := self._after(edit.estimate, move) if edit.moves else self._children[move]:
                    edit = Edit(child, (*edit.moves, move))
                    taken = taken.union(
                        move.roots,
                        *(part.roots for part in credit_assignment.parts(self.parent.placement, child.placement)),
                    )
            if edit.moves:
                yield edit

    def _is_root(self, name: str) -> bool:
        return self.parent.placement.roots[name] == {name}

    def _outlook(self, move: Move) -> float:
        """How much likelier the estimate makes it. 0 if it gives no valid tree."""
        if move not in self._outlooks:
            parent, child, outlook = self.parent, self._after(self.parent, move), 0.0
            if child:
                self._children[move] = child
                touched = sum(work for name, work in parent.work.items() if parent.placement.roots[name] & move.roots)
                growth = max(0.1, 1 + (sum(child.work.values()) - sum(parent.work.values())) / max(touched, 1))
                # What compiles sooner leaves time for more.
                cheapness = math.sqrt((1 + parent.code_size) / (1 + child.code_size))
                outlook = min(max(growth**-_TRUST * cheapness, _LEAST_OUTLOOK), _BEST_OUTLOOK)
            self._outlooks[move] = outlook
        return self._outlooks[move]

    def _after(self, so_far: Estimate, move: Move) -> Estimate | None:
        nodes = [node for option in move.options for node in option.edit()]
        child = repair.repaired(so_far.tree.with_nodes(nodes), so_far)
        return child if child and child.tree != so_far.tree and validity.is_valid(child, self.parent) else None


def time_shares(estimate: Estimate, profile: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """For each Func: its own share of the time, and the share of all that is computed within it."""
    roots, work = estimate.placement.roots, estimate.work
    members: dict[str, list[str]] = defaultdict(list)
    for name, some in roots.items():
        for root in some:
            members[root].append(name)
    totals = {root: sum(work[name] / len(roots[name]) for name in names) + 1 for root, names in members.items()}
    own, within = defaultdict[str, float](float), defaultdict[str, float](float)
    for root, names in members.items():
        share = profile.get(root, totals[root] / sum(totals.values()))
        for name in names:
            own[name] += share * (_EVEN / len(names) + (1 - _EVEN) * work[name] / len(roots[name]) / totals[root])
    for name, share in own.items():
        hosts = {level.func for level in estimate.placement.paths[name] if level != ROOT}
        for host in {name, *hosts, *roots[name]}:
            within[host] += share
    return dict(own), dict(within)


def _promise(estimate: Estimate, move: Move, own: Mapping[str, float], within: Mapping[str, float]) -> float:
    reach = sum(
        (within if option.is_outer else own).get(name, 0)
        * (estimate.share_of(name, option.stages) if option.stages else 1)
        for name, option in zip(move.funcs, move.options, strict=True)
    )
    return min(1, reach) * math.fsum(mutation.prior for mutation in move.options) / len(move.options)


def _moves(estimate: Estimate) -> Iterator[Move]:
    tree, roots = estimate.tree, estimate.placement.roots
    offers: dict[str, dict[str, Mutation]] = defaultdict(dict)
    for node in tree.nodes:
        for option in mutations_of(estimate, node):
            offers[option.kind].setdefault(node.name, option)
    for kind, options in offers.items():
        scopes: dict[object, list[str]] = defaultdict(list)
        for name in options:
            together, alike = frozenset(roots[name]), _likeness(tree, tree[name])
            # Inlining all that is in a stage, whatever it is, is never right.
            for key in (name, alike, (together, alike), *(() if kind == "inline" else (together, None))):
                scopes[key].append(name)
        for names in dict.fromkeys(map(tuple, scopes.values())):
            yield Move(
                kind, names, tuple(map(options.__getitem__, names)), frozenset().union(*map(roots.__getitem__, names))
            )


def _likeness(tree: Tree, node: Node) -> object:
    """The same for the levels of a pyramid, or the links of a chain."""
    loads = tuple(sum(read.count for read in nest.work.reads) for nest in node.nests)
    return len(node.args), loads, node.compute == ROOT, len(tree.uses[node.name])
