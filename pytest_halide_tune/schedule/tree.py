"""A schedule as a loop tree for each stage, with as much of the algorithm as editing it takes.

Manual schedules and autoschedulers' answers are lifted into this form, edited in it, and rendered as scheduling calls.
"""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_halide_tune.ir.model import Loop, Order
from pytest_halide_tune.ir.schedule import Bound, Level, Prefetch, ScheduledLoop, StorageDimension

ROOT = Level("", "")
OUTERMOST = "__outermost"
GUARD = "GuardWithIf"
SHIFT = "ShiftInwards"
ROUND_UP = "RoundUp"
SERIAL = "for"
PARALLEL = "parallel"
VECTORIZED = "vectorized"
UNROLLED = "unrolled"
BLOCK = "gpu_block"
THREAD = "gpu_thread"
LANE = "gpu_lane"
REGISTER = "Register"
# CUDA's limit on each block loop but the innermost. Halide does not check it.
MOST_BLOCKS_IN_Y_OR_Z = 65535


@dataclass(frozen=True)
class Split:
    """As `schedule.Split`, with a constant factor, and the names that a scheduling call would use."""

    kind: str
    old: str
    outer: str
    inner: str
    factor: int = 0
    tail: str = ""

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.kind, self.old, self.outer, self.inner


@dataclass(frozen=True)
class Footprint:
    """One coordinate of a stencil: (the sum of each variable times its factor + low to high) / divisor."""

    terms: tuple[tuple[str, int], ...]
    low: int = 0
    high: int = 0
    divisor: int = 1
    is_clamped: bool = False


@dataclass(frozen=True)
class Read:
    """The calls to one Func that differ only by constant offsets."""

    source: str
    # None for one that is not linear.
    coordinates: tuple[Footprint | None, ...]
    count: int = 1

    @property
    def variables(self) -> list[set[str]]:
        """Those that move each coordinate."""
        return [
            {name for name, factor in footprint.terms if factor} if footprint else set()
            for footprint in self.coordinates
        ]

    @property
    def dense(self) -> dict[str, int]:
        """The variables that move a coordinate in steps of one, each with that coordinate's position."""
        linear = ((at, footprint) for at, footprint in enumerate(self.coordinates) if footprint)
        return {name: at for at, own in linear for name, factor in own.terms if factor == own.divisor}


@dataclass(frozen=True)
class Work:
    """What a stage computes."""

    pure: tuple[str, ...]
    reduction: tuple[Loop, ...] = ()
    reads: tuple[Read, ...] = ()
    # It reads its own value only where it writes it, as a sum or a histogram does.
    accumulates: bool = False
    operations: int = 0
    # The variables that choose among its expressions, as a channel does in `mux`.
    cases: tuple[str, ...] = ()
    order: Order = Order.ANY
    # The pure variables that its `where` clause depends on.
    masked_by: tuple[str, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return (*(loop.name for loop in self.reduction), *self.pure)

    @property
    def loads(self) -> int:
        return sum(read.count for read in self.reads)


@dataclass(frozen=True)
class Nest:
    """One stage's loops."""

    work: Work
    splits: tuple[Split, ...]
    # Innermost first.
    loops: tuple[ScheduledLoop, ...]
    compute_with: Level | None = None
    prefetches: tuple[Prefetch, ...] = ()
    atomic: bool = False
    allows_races: bool = False

    @classmethod
    def plain(cls, work: Work) -> "Nest":
        return cls(work, (), tuple(ScheduledLoop(name, SERIAL, "Auto") for name in work.variables))

    @property
    def names(self) -> list[str]:
        return [loop.name for loop in self.loops]

    def of_kind(self, *kinds: str) -> list[str]:
        return [loop.name for loop in self.loops if loop.kind in kinds]


@dataclass(frozen=True)
class Wrapper:
    """What `in` or `clone_in` makes. With no consumers, it is for all."""

    of: str
    consumers: tuple[str, ...]
    is_clone: bool = False


@dataclass(frozen=True)
class RFactor:
    """What `rfactor` makes of an update. `split` is of a reduction variable, and the part `kept` becomes `var`."""

    of: str
    stage: int
    split: Split
    kept: str
    var: str


@dataclass(frozen=True)
class FastPath:
    """A specialization with the same loops, for calls in which these inputs' and outputs' rows are whole vectors."""

    lanes: int
    funcs: tuple[str, ...]


@dataclass(frozen=True)
class Node:
    """One Func."""

    name: str
    args: tuple[Loop, ...]
    nests: tuple[Nest, ...]
    bits: int = 32
    is_output: bool = False
    is_input: bool = False
    # Its schedule holds something that a tree can't, such as a specialization. It stays as the generator made it.
    is_kept: bool = False
    wrapper: Wrapper | None = None
    factored: RFactor | None = None
    is_extern: bool = False
    # One for each element of a Tuple.
    types: tuple[str, ...] = ("float32",)
    # None is inline, or for storage wherever it is computed.
    compute: Level | None = None
    store: Level | None = None
    hoist: Level | None = None
    memory: str = "Auto"
    # Innermost first.
    storage: tuple[StorageDimension, ...] = ()
    bounds: tuple[Bound, ...] = ()
    # These two are for a root Func. The first is the most for a thread of its kernels; 0 leaves Halide's limit.
    registers: int = 0
    fast_path: FastPath | None = None

    def with_nest(self, stage: int, nest: Nest) -> "Node":
        return replace(self, nests=(*self.nests[:stage], nest, *self.nests[stage + 1 :]))

    def with_innermost(self, name: str) -> "Node":
        """Stored with that argument innermost."""
        return replace(self, storage=tuple(sorted(self.storage, key=lambda dimension: dimension.name != name)))

    def inlined(self) -> "Node":
        """With no schedule at all."""
        nests, storage = tuple(Nest.plain(nest.work) for nest in self.nests), plain_storage(self.args)
        return replace(
            self,
            nests=nests,
            is_kept=False,
            compute=None,
            store=None,
            hoist=None,
            memory="Auto",
            storage=storage,
            bounds=(),
            registers=0,
            fast_path=None,
        )

    @property
    def swept(self) -> set[str]:
        """The arguments that a scan or a histogram runs over. All of each is computed, however little is needed."""
        names = {arg.name for arg in self.args}
        return {name for nest in self.nests if nest.work.reduction for name in names.difference(nest.work.pure)}

    @property
    def needs_storage(self) -> bool:
        """Inline, a scan or a histogram would be done whole for each value that is read of it."""
        return self.factored is not None or any(len(nest.work.pure) < len(self.args) for nest in self.nests)

    @property
    def is_masked_load(self) -> bool:
        """A default value, and an update of one step that loads another where a condition holds."""
        work = self.nests[-1].work
        return bool(work.masked_by) and not work.accumulates and all(loop.extent == 1 for loop in work.reduction)

    @property
    def made_from(self) -> tuple[str, ...]:
        if self.wrapper:
            return (self.wrapper.of, *self.wrapper.consumers)
        return (self.factored.of,) if self.factored else ()


def plain_storage(args: Iterable[Loop]) -> tuple[StorageDimension, ...]:
    return tuple(StorageDimension(arg.name, "", "", "") for arg in args)


@dataclass(frozen=True)
class Use:
    consumer: str
    stage: int
    read: Read


@dataclass(frozen=True)
class Tree:
    # The pipeline's own Funcs, and then those that the schedule makes, each after what it is made from.
    nodes: tuple[Node, ...]

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self.by_name[name]

    @property
    def roots(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.compute == ROOT)

    def with_nodes(self, nodes: Iterable[Node]) -> "Tree":
        changed = {node.name: node for node in nodes}
        tree = Tree(tuple((by_name := self.by_name | changed).values()))
        vars(tree)["by_name"] = by_name
        if all(name in self.by_name and _calls(self[name]) == _calls(node) for name, node in changed.items()):
            vars(tree)["uses"] = self.uses
        return tree

    def without(self, names: Iterable[str]) -> "Tree":
        """Nor with what is made from them."""
        gone = set(names)
        for node in self.nodes:
            gone |= {node.name} if gone.intersection(node.made_from) else set()
        return Tree(tuple(node for node in self.nodes if node.name not in gone))

    @cached_property
    def uses(self) -> dict[str, list[Use]]:
        """Of each Func by others, once wrappers have taken the place of what they wrap."""
        uses: dict[str, list[Use]] = {node.name: [] for node in self.nodes}
        for node in self.nodes:
            for stage, nest in enumerate(node.nests):
                for read in nest.work.reads:
                    if read.source in uses:
                        uses[self._called(node, read.source)].append(Use(node.name, stage, read))
        return uses

    @cached_property
    def consumers_first(self) -> tuple[Node, ...]:
        graph = {name: dict.fromkeys(use.consumer for use in uses) for name, uses in self.uses.items()}
        return tuple(self[name] for name in graphlib.TopologicalSorter(graph).static_order())

    def is_pointwise(self, name: str) -> bool:
        """Whether every call to it is at its own coordinates."""
        own = tuple(Footprint(((arg.name, 1),)) for arg in self[name].args)
        return all(use.read.coordinates == own for use in self.uses[name])

    def along_rows(self, read: Read) -> set[str]:
        """The reader's variables that go along rows in memory, if the plain Funcs on the way there are inline."""
        return read.variables[self._row_axes.get(read.source, 0)] if read.coordinates else set()

    @cached_property
    def _row_axes(self) -> dict[str, int]:
        axes: dict[str, int] = {}
        for node in (node for node in reversed(self.consumers_first) if len(node.nests) == 1 and node.args):
            names = [{arg.name} for arg in node.args]
            reads = (read for read in node.nests[0].work.reads if len(read.coordinates) == len(names))
            moving = [read.variables[axes.get(read.source, 0)] for read in reads]
            if moving and moving[0] in names and all(other == moving[0] for other in moving):
                axes[node.name] = names.index(moving[0])
        return axes

    def shares_loops(self, name: str) -> bool:
        levels = ((node.name, nest.compute_with) for node in self.nodes for nest in node.nests)
        return any(name in (follower, level.func) for follower, level in levels if level)

    def wrappers_of(self, name: str) -> Iterator[tuple[Node, Wrapper]]:
        return iter(self._wrappers.get(name, ()))

    @cached_property
    def _wrappers(self) -> dict[str, list[tuple[Node, Wrapper]]]:
        found = defaultdict(list)
        for node in self.nodes:
            if node.wrapper:
                found[node.wrapper.of].append((node, node.wrapper))
        return found

    def _called(self, consumer: Node, source: str) -> str:
        if consumer.wrapper and consumer.wrapper.of == source:
            return source
        own = (node for node, wrapper in self.wrappers_of(source) if consumer.name in wrapper.consumers)
        general = (node for node, wrapper in self.wrappers_of(source) if not wrapper.consumers)
        stand_in = next(own, None) or next(general, None)
        return self._called(consumer, stand_in.name) if stand_in else source


def _calls(node: Node) -> object:
    return node.wrapper, [nest.work.reads for nest in node.nests]
