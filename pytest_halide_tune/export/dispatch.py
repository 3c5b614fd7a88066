"""Plans the C functions that choose a variant by its parameters, and then its schedule. Pure functions."""

import ctypes
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import c_string
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.export.routes import FALLBACK, Bound, Route
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.frontend.variant import Configuration, Value
from pytest_halide_tune.ir.expressions import as_c
from pytest_halide_tune.ir.signature import Argument, ArgumentKind
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.schedule.parsing import identifier
from pytest_halide_tune.schedule.printing import RESERVED, variable_name
from pytest_halide_tune.workload import dtypes

NAME = "halide_tuned"
PREFIX = "tuned_"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "handle64": "void *"}
_C_TYPES |= {"float16": "uint16_t", "bfloat16": "uint16_t"}
_UNSET: dict[str, Value] = {"bool": False, "int": 0, "float": 0.0, "text": ""}
_PARAMETER_TYPES = {"bool": "bool ", "int": "int64_t ", "float": "double ", "text": "const char *"}


@dataclass(frozen=True)
class Shipped:
    """One object of the library."""

    candidate: Candidate
    # manual, tuned or general.
    role: str
    # Where its own checks refuse a call, it says nothing, and the next route is tried.
    declines: bool = False

    def __str__(self) -> str:
        return f"tuned ({self.candidate.recipe})" if self.role == "tuned" else self.role


@dataclass(frozen=True)
class Routing:
    """A variant's code for one kind of machine."""

    machine: Machine
    # The first is the fallback.
    schedules: tuple[Shipped, ...]
    routes: tuple[Route, ...]
    # The fallback has no checks, and is given nothing but bounds queries, if it answers those.
    refuses: bool = False
    answers_queries: bool = True

    @property
    def lines(self) -> list[str]:
        last = "refused" if self.refuses else self.schedules[FALLBACK]
        rest = f"{'any other call' if self.routes else 'every call'}: {last}"
        return [*(f"{route.serves}: {self.schedules[route.schedule]}" for route in self.routes), rest]


@dataclass(frozen=True)
class Member:
    """One variant, as a dispatcher sees it."""

    name: str
    path: str
    configuration: Configuration
    # In the order of the compiled function, handles included.
    arguments: tuple[Argument, ...]
    # In order of preference.
    routings: tuple[Routing, ...]

    def needs_alignment(self, argument: Argument) -> bool:
        """Nothing constrains where Inductor's inputs start, so only a fast path, which tests it, has wide loads."""
        return argument.kind is ArgumentKind.OUTPUT or not self.path.endswith(f".halide/{inductor.FILE_NAME}")

    @property
    def routings_for_its_library(self) -> list[Routing]:
        """The callers of a CMake library copy buffers to and from only the kinds of device that it was built for."""
        function = self.configuration.function
        return [routing for routing in self.routings if function and routing.machine.backend in ("cpu", *function.gpus)]


@dataclass(frozen=True)
class Parameter:
    name: str
    c_name: str
    # bool, int, float, text; or ints or floats for a list.
    kind: str

    @property
    def declaration(self) -> str:
        if self.kind in _PARAMETER_TYPES:
            return f"{_PARAMETER_TYPES[self.kind]}{self.c_name}"
        return f"const {_PARAMETER_TYPES[self.kind[:-1]]}*{self.c_name}, size_t {self.c_name}_count"

    @property
    def passed_on(self) -> str:
        return self.c_name if self.kind in _PARAMETER_TYPES else f"{self.c_name}, {self.c_name}_count"

    def value_in(self, member: Member) -> Value | tuple[float, ...]:
        value = member.configuration.typed.get(self.name, "")
        if self.kind in _PARAMETER_TYPES:
            return value or _UNSET[self.kind]
        return tuple(map(int if self.kind == "ints" else float, filter(None, str(value).split(","))))

    def literal(self, value: Value | tuple[float, ...]) -> str:
        if not isinstance(value, tuple):
            return _literal(value)
        array = f"(const {_PARAMETER_TYPES[self.kind[:-1]]}[]){{{', '.join(map(_literal, value))}}}" if value else "0"
        return f"{array}, {len(value)}"

    def test(self, value: Value | tuple[float, ...], *, single: bool) -> str:
        """`single` compares floats at single precision, so that 0.1f finds the variant for 0.1."""

        def equal(variable: str, constant: Value) -> str:
            cast = "(float)" * (single and isinstance(constant, float))
            return f"{cast}{variable} == {cast}{_literal(constant)}"

        if isinstance(value, str):
            return f"{self.c_name} && !strcmp({self.c_name}, {c_string(value)})"
        if not isinstance(value, tuple):
            return equal(self.c_name, value)
        tests = (equal(f"{self.c_name}[{index}]", item) for index, item in enumerate(value))
        return " && ".join([f"{self.c_name}_count == {len(value)}", *[self.c_name] * bool(value), *tests])


@dataclass(frozen=True)
class Slot:
    """An argument of the dispatcher. Variants may differ in which they take."""

    name: str
    c_name: str
    # buffer, or a scalar's Halide type.
    type: str

    @property
    def c_type(self) -> str:
        return "struct halide_buffer_t *" if self.type == "buffer" else _C_TYPES.get(self.type, f"{self.type}_t")

    @property
    def declaration(self) -> str:
        return f"{self.c_type}{' ' * (not self.c_type.endswith('*'))}{self.c_name}"

    def from_argv(self, index: int) -> str:
        return f"({self.c_type})argv[{index}]" if self.type == "buffer" else f"*({self.c_type} *)argv[{index}]"

    def reading(self, bound: Bound) -> str:
        return self.c_name if bound.what == "value" else f"{self.c_name}->dim[{bound.dimension}].{bound.what}"

    def test(self, bound: Bound, argument: Argument, backend: str) -> str:
        if bound.what == "alignment":
            element = abi.Type.named(argument.type)
            code, bits = element.code, element.bits
            return f"halide_tuned_is_usable({self.c_name}, {code}, {bits}, {bound.low}, {_literal(backend == 'cpu')})"
        if bound.what == "value":
            stored = dtypes.to_storage(np.array([bound.low], dtypes.numpy_type(self.type)), self.type)
            value = (stored.view(np.uint16) if "float16" in self.type else stored).item()
            return f"{self.c_name} == {f'UINT64_C({value})' if self.type == 'uint64' else _literal(value)}"
        measured = self.reading(bound)
        if bound.what == "elements":
            measured = " * ".join(
                ["1.0", *(f"{self.c_name}->dim[{index}].extent" for index in range(argument.dimensions))]
            )
        if bound.low == bound.high:
            return f"{measured} == {bound.low}"
        return f"{measured} >= {bound.low}" + f" && {measured} <= {bound.high}" * (bound.high != math.inf)


@dataclass(frozen=True)
class Dispatcher:
    generator: str
    function: str
    parameters: tuple[Parameter, ...]
    slots: tuple[Slot, ...]
    members: tuple[Member, ...]

    def symbol(self, member: Member) -> str:
        return f"{self.function}_variant_{self._numbers[member.name]}"

    def target_symbol(self, member: Member, routing: Routing) -> str:
        return f"{self.symbol(member)}_target_{member.routings.index(routing)}"

    def schedule_symbol(self, member: Member, routing: Routing, schedule: int) -> str:
        return f"{self.target_symbol(member, routing)}_schedule_{schedule}"

    def objects(self) -> Iterator[tuple[str, Shipped]]:
        for member in self.members:
            for routing in member.routings:
                for number, shipped in enumerate(routing.schedules):
                    yield self.schedule_symbol(member, routing, number), shipped

    def buffers_of(self, member: Member) -> list[tuple[Argument, Slot]]:
        return [pair for pair in zip(member.arguments, self.slots_of(member), strict=True) if pair[1].type == "buffer"]

    def condition(self, member: Member, routing: Routing, route: Route) -> str:
        named = {
            argument.name: (slot, argument)
            for argument, slot in zip(member.arguments, self.slots_of(member), strict=True)
        }
        tests = [
            slot.test(bound, argument, routing.machine.backend)
            for bound in route.bounds
            for slot, argument in [named[bound.argument]]
        ]
        for condition in route.unless:
            variables = {name: named[bound.argument][0].reading(bound) for name, bound in condition.variables}
            tests.append(f"!{as_c(condition.text, variables)}")
        return " && ".join(tests) or "true"

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {member.name: number for number, member in enumerate(self.members)}

    def slots_of(self, member: Member) -> list[Slot]:
        by_key = {(slot.name, slot.type): slot for slot in self.slots}
        return [by_key[_slot_key(argument)] for argument in member.arguments]

    def finder(self) -> list[str]:
        """The body of a function that returns a member's number. It is a tree, with a level for each parameter."""
        return list(self._branch(self.members, 0))

    def _branch(self, members: Sequence[Member], depth: int) -> Iterator[str]:
        indent = "    " * (depth + 1)
        if depth == len(self.parameters):
            yield f"{indent}return {self._numbers[members[0].name]};"
            return
        parameter = self.parameters[depth]
        values = list(dict.fromkeys(map(parameter.value_in, members)))
        single = len(set(map(_as_single, values))) == len(values)
        for value in values:
            yield f"{indent}if ({parameter.test(value, single=single)}) {{"
            yield from self._branch([member for member in members if parameter.value_in(member) == value], depth + 1)
            yield f"{indent}}}"
        if not depth:
            yield f"{indent}return -1;"


def dispatchers(members: Sequence[Member]) -> list[Dispatcher]:
    groups: dict[tuple[str, str], list[Member]] = {}
    for member in members:
        groups.setdefault((member.path, member.configuration.generator), []).append(member)
    planned = [_dispatcher(generator, group) for (_, generator), group in groups.items()]
    owners: dict[str, Dispatcher] = {}
    for dispatcher in planned:
        for name in (dispatcher.function, f"{dispatcher.function}_exists", *map(dispatcher.symbol, dispatcher.members)):
            if (other := owners.setdefault(name, dispatcher)) is not dispatcher:
                raise TuneError(
                    f"{other.members[0].name} and {dispatcher.members[0].name} would both be the C function {name}. "
                    "Rename one, or export them apart."
                )
    return planned


def _dispatcher(generator: str, members: list[Member]) -> Dispatcher:
    taken: set[str] = set()

    def c_name(name: str) -> str:
        free = variable_name(name.strip("_"))
        while {free, f"{free}_count"} & (taken | RESERVED | {"strcmp"}):
            free += "_"
        taken.update([free, f"{free}_count"])
        return free

    names = dict.fromkeys(name for member in members for name in member.configuration.values)
    parameters = tuple(Parameter(name, c_name(name), _kind(name, members)) for name in names)
    # Inputs first, as in each variant, whichever variant has which.
    arguments = sorted(
        (argument for member in members for argument in member.arguments),
        key=lambda argument: argument.kind is ArgumentKind.OUTPUT,
    )
    slots = tuple(Slot(name, c_name(name), kind) for name, kind in dict.fromkeys(map(_slot_key, arguments)))
    return Dispatcher(generator, PREFIX + identifier(generator), parameters, slots, tuple(members))


def _slot_key(argument: Argument) -> tuple[str, str]:
    return argument.name, argument.type if argument.kind is ArgumentKind.SCALAR else "buffer"


def _kind(name: str, members: Sequence[Member]) -> str:
    """A list reaches a generator as text with commas, so that is what marks one."""
    values = [member.configuration.typed[name] for member in members if name in member.configuration.values]
    if not isinstance(values[0], str):
        return type(values[0]).__name__
    words = [word.strip() for value in values if value for word in str(value).split(",")]
    if not any("," in str(value) for value in values) or not all(re.fullmatch(_NUMBER, word) for word in words):
        return "text"
    return "ints" if all(re.fullmatch(r"[-+]?\d+", word) for word in words) else "floats"


def _literal(value: Value) -> str:
    if isinstance(value, str):
        return c_string(value)
    if not math.isfinite(value):
        return f"({0.0 if math.isnan(value) else math.copysign(1, value)} / 0.0)"
    return str(value).lower() if isinstance(value, bool | float) else f"INT64_C({value})"


def _as_single(value: Value | tuple[float, ...]) -> object:
    if isinstance(value, tuple):
        return tuple(map(_as_single, value))
    return ctypes.c_float(value).value if isinstance(value, float) else value
