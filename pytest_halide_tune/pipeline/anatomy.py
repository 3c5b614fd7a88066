"""A pipeline's Funcs, as much as editing a schedule needs to know of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_halide_tune.pipeline import fingerprint


@dataclass(frozen=True)
class Loop:
    name: str
    # At the estimated size. None when it depends on an input.
    extent: int | None = None


@dataclass(frozen=True)
class Update:
    # The positions of the arguments that it leaves pure.
    pure: tuple[int, ...]
    reduction: tuple[Loop, ...]


@dataclass(frozen=True)
class Func:
    name: str
    args: tuple[Loop, ...]
    updates: tuple[Update, ...]
    # Of its narrowest value.
    bits: int
    is_output: bool
    callers: tuple[str, ...]
    # How many calls to other Funcs its definitions hold. A wrapper of an input has none.
    calls: int
    # Every call to it is at its own coordinates, so inlining it repeats no work within a caller.
    pointwise: bool


@dataclass(frozen=True)
class Anatomy:
    # Producers first, numbered as by Pipeline::get_func.
    funcs: tuple[Func, ...]
    # The fingerprint of all their definitions.
    algorithm: str

    def named(self, name: str) -> Func:
        return next(func for func in self.funcs if func.name == name)

    @property
    def pointwise(self) -> tuple[str, ...]:
        return tuple(func.name for func in self.funcs if func.pointwise)


@dataclass(frozen=True)
class Definition:
    """One stage, as Halide prints it."""

    coordinates: tuple[str, ...]
    values: str
    rvars: tuple[str, ...] = ()


@dataclass(frozen=True)
class Printed:
    """What a front end tells of one Func."""

    name: str
    bits: int
    is_output: bool
    definitions: tuple[Definition, ...]


def read(printed: Sequence[Printed], loop_nest: str) -> Anatomy:
    """`loop_nest` is with the outputs bound to their estimates and the other Funcs at the root. It gives extents."""
    bodies = {
        one.name: " ".join(f"{' '.join(stage.coordinates)} {stage.values}" for stage in one.definitions)
        for one in printed
    }
    sites = {
        (caller.name, callee.name): count
        for index, callee in enumerate(printed)
        for caller in printed[index + 1 :]
        if (count := _occurrences(f"{callee.name}(", bodies[caller.name]))
    }
    nests = list(_nests(loop_nest))
    funcs = []
    for one in printed:
        args, *updates = (stage.coordinates for stage in one.definitions)
        callers = tuple(caller for caller, callee in sites if callee == one.name)
        own_call = f"{one.name}({', '.join(args)})"
        nest = next((nest for nest in nests if nest[0] == plain_name(one.name)), None)
        stages = nests.pop(nests.index(nest))[1] if nest else []
        stages += [[]] * len(one.definitions)
        extents = {loop.name: loop.extent for loop in stages[0]}
        funcs.append(
            Func(
                name=one.name,
                args=tuple(Loop(name, extents.get(plain_name(name))) for name in args),
                updates=tuple(map(_update, one.definitions[1:], [args] * len(updates), stages[1:])),
                bits=one.bits,
                is_output=one.is_output,
                callers=callers,
                calls=sum(count for (caller, _), count in sites.items() if caller == one.name),
                pointwise=not (updates or one.is_output or is_input_wrapper(one.name))
                and all(_occurrences(own_call, bodies[caller]) == sites[caller, one.name] for caller in callers),
            )
        )
    return Anatomy(tuple(funcs), fingerprint.of(" ".join(f"{name} {body}" for name, body in bodies.items())))


def is_input_wrapper(name: str) -> bool:
    return plain_name(name).endswith("_im")


def _occurrences(call: str, text: str) -> int:
    return len(re.findall(rf"(?<![\w$.]){re.escape(call)}", text))


def plain_name(name: str) -> str:
    """As a loop nest prints it."""
    return name.partition("$")[0]


def _update(definition: Definition, args: tuple[str, ...], loops: list[Loop]) -> Update:
    pure = tuple(index for index, name in enumerate(args) if definition.coordinates[index] == name)
    # Reduction variables all print as their domain's name, so they go by position. A loop of one trip is not printed.
    printed = [loop.extent for loop in reversed(loops) if loop.name not in map(plain_name, args)]
    extents = printed if len(printed) == len(definition.rvars) else [None] * len(definition.rvars)
    return Update(pure, tuple(map(Loop, definition.rvars, extents)))


def _nests(loop_nest: str) -> Iterator[tuple[str, list[list[Loop]]]]:
    """Each produced Func's name, with the loops of each of its stages, outermost first."""
    for name, body in re.findall(r"^ *produce (.+):\n((?: *(?:for .*|.*\) = \.\.\.)\n)*)", loop_nest, re.MULTILINE):
        stages = [
            [
                Loop(var, int(high) - int(low) + 1 if low else None)
                for var, low, high in re.findall(r"for (\S+?)(?: in \[(-?\d+), (-?\d+)\])?:", stage)
            ]
            for stage in body.split("= ...")[:-1]
        ]
        yield name, stages
