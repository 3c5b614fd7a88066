"""How much of each Func a tree computes, and roughly what that costs. It only guides: measurements decide."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from pytest_halide_tune.ir.model import Loop
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import (
    LANE,
    ROOT,
    THREAD,
    UNROLLED,
    VECTORIZED,
    Footprint,
    Nest,
    Node,
    Read,
    Tree,
    Work,
)
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.loops import UNKNOWN_EXTENT, Span
from pytest_halide_tune.search.space.machine import Machine
from pytest_halide_tune.search.space.placement import Placement

Region = dict[str, int]
SHORT_LOOP = 4

# In loads: what it takes to store a value.
_STORE = 1
# The same where the caches won't keep it.
_FAR_STORE = 6
_CACHE_BYTES = 1 << 20
# In loads, for each lane: taking its index out of one vector, loading, and putting the value into another.
_GATHER = 3


class Estimate:
    def __init__(self, tree: Tree, machine: Machine, *, starts_empty: bool = False) -> None:
        self.tree = tree
        self.machine = machine
        self.placement = Placement(tree, starts_empty=starts_empty)
        self._regions: dict[tuple[str, Level], Region | None] = {}
        self._spans: dict[tuple[str, int], dict[str, Span]] = {}
        self._trips: dict[Level, int] = {}
        self._copies: dict[str, dict[tuple[str, int], int]] = {}

    def add(self, nodes: Sequence[Node]) -> None:
        """For one that starts empty. They come producers first, after their consumers and before their producers."""
        self.tree = self.placement.tree = self.tree.with_nodes(nodes)
        vars(self).pop("_doubled", None)
        for node in reversed(nodes):
            self.placement.add(node)
            self._copies.pop(node.name, None)
            for stage in range(len(node.nests)):
                self._spans.pop((node.name, stage), None)

    def region(self, name: str, level: Level | None = None) -> Region:
        """The extents that one iteration of the level needs; by default, of the level where it is computed."""
        return self._region(name, level or self.placement.paths[name][-1]) or self.whole(self.tree[name])

    def volume(self, name: str, level: Level | None = None) -> int:
        return math.prod(self.region(name, level).values())

    def size_in_bytes(self, name: str, level: Level | None = None) -> int:
        node = self.tree[name]
        return self.volume(name, level) * max(1, node.bits // 8) * len(node.types)

    def is_fixed(self, name: str, variable: str, level: Level | None = None) -> bool:
        """Whether the extent that is computed at a time is the same with outputs and parameters twice as large."""
        return self._doubled.region(name, level).get(variable) == self.region(name, level).get(variable)

    @cached_property
    def _doubled(self) -> "Estimate":
        def twice(loop: Loop) -> Loop:
            return replace(loop, extent=2 * (loop.extent or UNKNOWN_EXTENT))

        def longer(nest: Nest) -> Nest:
            reduction = tuple(loop if loop.is_fixed else twice(loop) for loop in nest.work.reduction)
            return replace(nest, work=replace(nest.work, reduction=reduction))

        def doubled(node: Node) -> Node:
            return replace(node, args=tuple(map(twice, node.args)), nests=tuple(map(longer, node.nests)))

        return Estimate(self.tree.with_nodes(map(doubled, self.tree.nodes)), self.machine)

    def spans(self, name: str, stage: int) -> dict[str, Span]:
        if (name, stage) not in self._spans:
            self._spans[name, stage] = loops.spans(self.tree[name].nests[stage], self.region(name))
        return self._spans[name, stage]

    def whole(self, node: Node) -> Region:
        return {arg.name: arg.extent or UNKNOWN_EXTENT for arg in node.args}

    def _region(self, name: str, level: Level) -> Region | None:
        """A level with no loop is one point of its Func. None if nothing within the level calls this one."""
        if (name, level) not in self._regions:
            node = self.tree[name]
            whole, found = self.whole(node), []
            for use in self.tree.uses[name] if level != ROOT else ():
                if (inside := self._inside(self.tree[use.consumer], use.stage, level)) is not None:
                    found.append(
                        [_extent(footprint, inside) for footprint in use.read.coordinates] or [math.inf] * len(whole)
                    )
            needed = [max(extents) for extents in zip(*found, strict=False)]
            region = {arg: int(min(whole[arg], extent)) for arg, extent in zip(whole, needed, strict=False)}
            fixed = {bound.name: int(bound.extent) for bound in node.bounds if bound.min and bound.extent}
            # Reads of different forms need not overlap, and a few channels are all wanted.
            is_scattered = len({use.read.coordinates for use in self.tree.uses[name]}) > 1
            entire = {
                arg: extent
                for arg, extent in whole.items()
                if arg in node.swept or (is_scattered and region.get(arg, 0) == extent - 1 < SHORT_LOOP)
            }
            self._regions[name, level] = region | entire | fixed if found else None
        return self._regions[name, level]

    def _inside(self, consumer: Node, stage: int, level: Level) -> Region | None:
        """How far each variable of a consumer's stage runs within the level."""
        nest = consumer.nests[stage]
        if level.func == consumer.name or (
            nest.compute_with and nest.compute_with.func == level.func and level.loop in nest.names
        ):
            extents: Region = defaultdict(lambda: 1)
            for name in nest.names[: nest.names.index(level.loop)] if level.loop in nest.names else ():
                self._spread(self.spans(consumer.name, stage)[name], self.region(consumer.name), extents)
            return extents
        if not level.loop and consumer.compute is not None:
            return None
        pure = self._region(consumer.name, level)
        if pure and level == consumer.compute and consumer.store:
            pure = self._fresh(consumer)
        return (
            None if pure is None else pure | {loop.name: loop.extent or UNKNOWN_EXTENT for loop in nest.work.reduction}
        )

    def _fresh(self, node: Node) -> Region:
        """What a sliding window adds in a step."""
        path, now = self.placement.paths[node.name], self.region(node.name)
        if node.store is None or node.store not in path:
            return now
        stored, moves = self.region(node.name, node.store), self.trips(path[-1]) / self.trips(node.store)
        slid = [name for name in now if stored[name] > now[name]]
        return now | {
            name: min(now[name], math.ceil((stored[name] - now[name]) / max(moves - 1, 1)))
            for name in slid[:1]
            if not slid[1:]
        }

    def _repeats(self, name: str) -> float:
        """How often its whole region is computed. A window computes each value once for each time that it is stored."""
        path = self.placement.paths[name]
        if (stored := self.tree[name].store) is None or stored not in path:
            return self.trips(path[-1])
        return min(self.trips(path[-1]), self.trips(stored) * self.volume(name, stored) / self.volume(name))

    def _spread(self, span: Span, region: Region, extents: Region) -> None:
        left = span.extent
        for variable in span.variables[:-1]:
            share = min(left, math.ceil(region.get(variable, left) / extents[variable]))
            extents[variable], left = extents[variable] * share, math.ceil(left / share)
        extents[span.variables[-1]] *= left

    def trips(self, level: Level) -> int:
        """How often the level's body runs in a call."""
        if level not in self._trips:
            self._trips[level] = self._count_trips(level)
        return self._trips[level]

    def _count_trips(self, level: Level) -> int:
        host = self.tree.by_name.get(level.func)
        stages = [index for index, nest in enumerate(host.nests) if level.loop in nest.names] if host else []
        if not host or not stages:
            return 1
        names, spans = host.nests[stages[-1]].names, self.spans(host.name, stages[-1])
        own = math.prod(spans[name].extent for name in names[names.index(level.loop) :])
        return math.ceil(own * self._repeats(host.name))

    def extent_of(self, name: str, stage: int, *kinds: str) -> int:
        spans = self.spans(name, stage)
        return math.prod(spans[loop].extent for loop in self.tree[name].nests[stage].of_kind(*kinds))

    def across(self, name: str, stage: int) -> str:
        """The variable that vectors go along. For an inline Func that is a guess."""
        node = self.tree[name]
        vectorized = (self.spans(name, stage)[loop].variables[0] for loop in node.nests[stage].of_kind(VECTORIZED))
        return next(vectorized, node.args[0].name if node.args else "")

    def gathers(self, name: str, stage: int) -> list[Read]:
        """The reads that a CPU's vector makes one lane at a time."""
        reads = (read for read in self.tree[name].nests[stage].work.reads if None in read.coordinates)
        return [read for read in reads if self.across(name, stage) not in read.dense]

    def threads(self, name: str, stage: int) -> list[int]:
        """Innermost first."""
        spans = self.spans(name, stage)
        return [spans[loop].extent for loop in self.tree[name].nests[stage].of_kind(THREAD, LANE)]

    def copies(self, name: str) -> dict[tuple[str, int], int]:
        """How often an inline Func stands in each stage that is not inline. Equal calls count once."""
        if name not in self._copies:
            counts: dict[tuple[str, int], int] = defaultdict(int)
            combine = max if self.tree.is_pointwise(name) else operator.add
            for use in self.tree.uses[name]:
                consumer = self.tree[use.consumer]
                hosts = self.copies(consumer.name) if consumer.compute is None else {(consumer.name, use.stage): 1}
                repeats = steps(consumer.nests[use.stage].work) if consumer.compute is None else 1
                for host, count in hosts.items():
                    counts[host] = combine(counts[host], count * repeats * use.read.count)
            self._copies[name] = {
                host: min(count, self.volume(name, Level(host[0], ""))) for host, count in counts.items()
            }
        return self._copies[name]

    def _inline(self) -> Iterator[Node]:
        return (node for node in self.tree.consumers_first if node.compute is None)

    def points(self, name: str, stage: int) -> float:
        """How often a stage that is not inline runs its body in a call, were it not vectorised."""
        return self._repeats(name) * math.prod(span.extent for span in self.spans(name, stage).values())

    def share_of(self, name: str, stages: Iterable[int]) -> float:
        """Of a Func's own work."""
        nests = self.tree[name].nests
        each = [
            (1 + nest.work.loads) * math.prod(span.extent for span in self.spans(name, stage).values())
            for stage, nest in enumerate(nests)
        ]
        return sum(each[stage] for stage in stages) / sum(each)

    @cached_property
    def work(self) -> dict[str, float]:
        """For each Func, in vector loads."""
        vectors: dict[tuple[str, int], float] = {}
        work = dict.fromkeys(self.tree.by_name, 0.0)
        for node in (node for node in self.tree.nodes if node.compute is not None):
            is_far = not node.is_output and self.size_in_bytes(node.name) > _CACHE_BYTES
            for stage, nest in enumerate(node.nests):
                points = self.points(node.name, stage)
                lanes = (
                    1
                    if self.machine.gpu
                    else min(self.extent_of(node.name, stage, VECTORIZED), self.machine.lanes(node))
                )
                vectors[node.name, stage] = points / lanes
                work[node.name] += points / lanes * (cost(nest.work) + (_FAR_STORE if is_far else _STORE))
                work[node.name] += (points - points / lanes) * self._gathered(node.name, stage)
        for node in self._inline():
            each = sum(cost(nest.work) * steps(nest.work) for nest in node.nests)
            gathered = sum(self._gathered(node.name, stage) * steps(nest.work) for stage, nest in enumerate(node.nests))
            for host, count in self.copies(node.name).items():
                work[node.name] += count * vectors[host] * each
                if gathered:
                    work[node.name] += count * (self.points(*host) - vectors[host]) * gathered
        return work

    def _gathered(self, name: str, stage: int) -> int:
        return _GATHER * sum(read.count for read in self.gathers(name, stage))

    @cached_property
    def code_size(self) -> float:
        """In vector loads, once everything is unrolled. The time to compile grows with it."""
        size, bodies = 0.0, {}
        for node in (node for node in self.tree.consumers_first if node.compute is not None):
            path = [level for level in self.placement.paths[node.name] if self.placement.kind(level) == UNROLLED]
            outside = math.prod(self._extent_at(level) for level in path)
            for stage, nest in enumerate(node.nests):
                lanes = 2 if self.machine.gpu else self.machine.lanes(node)
                vectors = math.ceil(self.extent_of(node.name, stage, VECTORIZED) / lanes)
                bodies[node.name, stage] = outside * vectors * self.extent_of(node.name, stage, UNROLLED)
                size += bodies[node.name, stage] * (1 + nest.work.loads)
        for node in self._inline():
            name, nests, copies = node.name, node.nests, self.copies(node.name)
            each = sum(nest.work.loads * self.extent_of(name, stage, UNROLLED) for stage, nest in enumerate(nests))
            size += sum(bodies[host] * min(count, self._calls_in_code(name)) * each for host, count in copies.items())
        return size

    def _calls_in_code(self, name: str) -> float:
        """A call inside an inline reduction's loop stands there once."""
        users = [self.tree[use.consumer] for use in self.tree.uses[name]]
        is_in_a_loop = all(user.compute is None and len(user.nests) > 1 for user in users)
        return sum(use.read.count for use in self.tree.uses[name]) if is_in_a_loop else math.inf

    def _extent_at(self, level: Level) -> int:
        stages = range(len(self.tree[level.func].nests))
        return max(span.extent for stage in stages if (span := self.spans(level.func, stage).get(level.loop)))


def _extent(reach: Footprint | None, inside: Region) -> float:
    if reach is None:
        return math.inf
    moved = sum(abs(factor) * (inside.get(name, 1) - 1) for name, factor in reach.terms)
    return math.ceil((moved + reach.high - reach.low) / abs(reach.divisor or 1)) + 1


def cost(work: Work) -> float:
    """Of one step, in loads."""
    return work.loads + work.operations / 2


def steps(work: Work) -> int:
    return math.prod(loop.extent or UNKNOWN_EXTENT for loop in work.reduction)
