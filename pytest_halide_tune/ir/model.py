"""A pipeline as the reader finds it in Halide's IR, whichever language made it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from pytest_halide_tune.ir import fingerprint
from pytest_halide_tune.ir.schedule import FuncSchedule, StageSchedule

_WIDEST_ELEMENT = 8


@dataclass(frozen=True)
class Loop:
    name: str
    # At the estimated sizes. None when it depends on the inputs' values, or on what has no estimate.
    extent: int | None = None
    # The same at every size, so that it can be unrolled.
    is_fixed: bool = False
    # Its steps touch different values, so they may be taken in any order, whatever the stage's `order` says.
    is_free: bool = False

    @property
    def fixed_extent(self) -> int | None:
        return self.extent if self.is_fixed else None


@dataclass(frozen=True)
class Coordinate:
    """(the sum of each variable times its factor + offset) / divisor, perhaps within a clamp."""

    terms: tuple[tuple[str, int], ...]
    offset: int = 0
    divisor: int = 1
    clamped: bool = False
    # How much may be added to the offset, by a remainder or by a small value of another Func.
    spread: int = 0


@dataclass(frozen=True)
class Access:
    # A Func, or else a buffer.
    source: str
    is_func: bool
    # None for one that is not linear, such as a value of another Func.
    coordinates: tuple[Coordinate | None, ...]


class Order(Enum):
    """What a schedule may do to the order of an update's steps, and get the same result up to rounding."""

    ANY = "any"
    # It may take partial results over runs of consecutive steps, if Halide finds the update associative.
    GROUPING = "grouping"
    FIXED = "fixed"


@dataclass(frozen=True)
class Stage:
    """The pure definition, or an update. Expressions are text as Halide prints them."""

    # The positions of the arguments that it leaves pure.
    pure: tuple[int, ...]
    reduction: tuple[Loop, ...] = ()
    coordinates: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    predicate: str = ""
    accesses: tuple[Access, ...] = ()
    schedule: StageSchedule = field(default_factory=StageSchedule)
    # It does arithmetic on floats.
    rounds: bool = False
    # It reads its own value, and only where it writes it, as a sum or a histogram does.
    accumulates: bool = False
    order: Order = Order.ANY
    # The scalar arguments that it reads.
    scalars: tuple[str, ...] = ()
    # The Funcs and arguments whose values it is not defined on all of: they index, or go under a root, or the like.
    confines: tuple[str, ...] = ()
    # Roughly its arithmetic for one value, in additions.
    operations: int = 0
    # The sum of the widths of its operations on loaded values, which no schedule can hoist or spare.
    arithmetic_bits: int = 0
    # From the coordinates on, with all that Halide's own printing leaves out.
    equation: str = ""


@dataclass(frozen=True)
class Func:
    name: str
    args: tuple[Loop, ...]
    # None at all for an extern Func.
    stages: tuple[Stage, ...]
    is_output: bool = False
    # It only stands for an input buffer.
    is_input: bool = False
    types: tuple[str, ...] = ()
    # Of its narrowest value.
    bits: int = 32
    extern_function: str = ""
    extern_inputs: tuple[str, ...] = ()
    schedule: FuncSchedule = field(default_factory=FuncSchedule)

    @property
    def updates(self) -> tuple[Stage, ...]:
        return self.stages[1:]

    @cached_property
    def calls(self) -> tuple[Access, ...]:
        """Its accesses to other Funcs."""
        own = (
            access
            for stage in self.stages
            for access in stage.accesses
            if access.is_func and access.source != self.name
        )
        return (*own, *(Access(name, True, (None,)) for name in self.extern_inputs))


@dataclass(frozen=True)
class Constraint:
    """What a buffer must have in one dimension. Empty is anything."""

    min: str
    extent: str
    stride: str
    min_estimate: int | None = None
    extent_estimate: int | None = None
    # A reduction runs over its extent.
    is_reduced: bool = False


@dataclass(frozen=True)
class Buffer:
    name: str
    alignment: int
    dimensions: tuple[Constraint, ...]


@dataclass(frozen=True)
class Model:
    # Producers first, numbered as by Pipeline::get_func.
    funcs: tuple[Func, ...]
    # The Funcs that the schedule has added, by `in` or `clone_in`.
    wrappers: tuple[Func, ...] = ()
    # The inputs that are read, and the outputs.
    buffers: tuple[Buffer, ...] = ()
    # A digest of what it computes, which no schedule and no name of a Func or variable changes.
    definitions: str = ""

    def named(self, name: str) -> Func:
        return next(func for func in self.funcs if func.name == name)

    def callers(self, func: Func) -> tuple[str, ...]:
        return tuple(dict.fromkeys(caller for caller, _ in self._calls_to[func.name]))

    def is_pointwise(self, func: Func) -> bool:
        """Whether every call to it is at its own coordinates, so that inlining it repeats no work within a caller."""
        if len(func.stages) != 1 or func.is_output or func.is_input:
            return False
        own = tuple(Coordinate(((arg.name, 1),)) for arg in func.args)
        return all(access.coordinates == own for _, access in self._calls_to[func.name])

    @property
    def pointwise(self) -> tuple[str, ...]:
        return tuple(func.name for func in self.funcs if self.is_pointwise(func))

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These, and every Func and argument that their values depend on."""
        found = set(names)
        for func in reversed(self.funcs):
            if func.name in found:
                found |= {access.source for stage in func.stages for access in stage.accesses} | set(func.extern_inputs)
                found.update(*(stage.scalars for stage in func.stages))
        return found

    def is_confined(self, argument: str) -> bool:
        """Whether the pipeline may be undefined where this input is negative or large."""
        confined = (name for func in self.funcs for stage in func.stages for name in stage.confines)
        return argument in self.upstream(confined)

    def rounds(self, output: str) -> bool:
        """Whether rounding goes into an output. One whose Func has another name is taken to depend on everything."""
        own = [func.name for func in self.funcs if func.is_output and plain_name(func.name) == output.partition(".")[0]]
        names = self.upstream(own or [func.name for func in self.funcs])
        return any(stage.rounds for func in self.funcs if func.name in names for stage in func.stages)

    @property
    def alignment(self) -> int:
        """The most that any buffer's address must have, beyond that of its elements."""
        return max((buffer.alignment for buffer in self.buffers if buffer.alignment > _WIDEST_ELEMENT), default=1)

    @property
    def is_scheduled(self) -> bool:
        return not all(
            func.schedule.is_plain and all(stage.schedule.is_plain for stage in func.stages)
            for func in self.funcs
            if not func.extern_function
        )

    @property
    def inlined_copies(self) -> int:
        """How often the most repeated Func would stand in the code if all were inlined. Equal calls count once."""
        copies: dict[str, int] = {}
        for func in reversed(self.funcs):
            by_call = [copies[caller] for caller, _ in self._calls_to[func.name]] or [1]
            is_stored = func.is_output or func.extern_function
            copies[func.name] = 1 if is_stored else max(by_call) if self.is_pointwise(func) else sum(by_call)
        return max(copies.values())

    @cached_property
    def algorithm(self) -> str:
        """The fingerprint of the definitions, as an exported schedule computes it."""
        words = [
            word
            for func in self.funcs
            for word in (func.name, *(text for stage in func.stages for text in (*stage.coordinates, *stage.values)))
        ]
        return fingerprint.of(" ".join(words))

    @cached_property
    def _calls_to(self) -> dict[str, list[tuple[str, Access]]]:
        calls = defaultdict(list)
        for func in self.funcs:
            for access in func.calls:
                calls[access.source].append((func.name, access))
        return calls


def plain_name(name: str) -> str:
    """Without the suffix that Halide adds to a name that is taken."""
    return name.partition("$")[0]


def is_unnamed(variable: str) -> bool:
    """Halide numbers the Vars that are declared with no name."""
    return re.fullmatch(r"v\d+", variable) is not None


def stem(name: str) -> str:
    """Without the last such suffix, as a wrapper of a Func that has one needs."""
    return re.sub(r"\$\d+$", "", name)
