"""A library of a CMake build, under its own function's name, header and signature. Pure functions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.export.dispatch import NAME, Dispatcher, Slot
from pytest_halide_tune.frontend.variant import Function
from pytest_halide_tune.ir.signature import ArgumentKind
from pytest_halide_tune.schedule.parsing import identifier


@dataclass(frozen=True)
class DropIn:
    # CMake's target, which also names the header.
    library: str
    function: Function
    slots: tuple[Slot, ...]
    outputs: tuple[str, ...]
    # The C functions of the variant, and of its fallback.
    symbol: str
    fallback: str

    @property
    def name(self) -> str:
        return self.function.name.split("::")[-1]

    @property
    def namespaces(self) -> list[str]:
        return self.function.name.split("::")[:-1]

    @property
    def guard(self) -> str:
        return identifier(self.library)

    @property
    def signature(self) -> str:
        """With the types that Halide declares, so that a mangled name is the same."""
        return ", ".join("const " * (slot.name == "__user_context") + slot.declaration for slot in self.slots)

    @property
    def pattern(self) -> str:
        """Matches the declaration in Halide's own header, once that has lost its spaces and underscores.

        That calls an output by the Func that was assigned to it, if one was, so any name will do there.
        """
        return self._declaration({})

    @property
    def swaps(self) -> list[str]:
        """Each matches a declaration that has another of the buffers in an output's place."""
        buffers = [slot.name for slot in self.slots if slot.type == "buffer"]
        others = {output: "|".join(_bare(name) for name in buffers if name != output) for output in self.outputs}
        return [self._declaration({output: f"({names})"}) for output, names in others.items() if names]

    def _declaration(self, outputs: dict[str, str]) -> str:
        def argument(slot: Slot) -> str:
            if slot.type == "buffer":
                name = outputs.get(slot.name, "[A-Za-z0-9]*") if slot.name in self.outputs else _bare(slot.name)
                return rf"structhalidebuffert\*{name}buffer"
            c_type = "[^;]*" if slot.type == "handle64" or "float16" in slot.type else _bare(slot.c_type)
            return c_type + _bare(slot.name)

        return rf"int{_bare(self.name)}\({','.join(map(argument, self.slots))}\)"


def _bare(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text)


def drop_ins(dispatchers: Sequence[Dispatcher]) -> list[DropIn]:
    found = []
    for dispatcher in dispatchers:
        for member in dispatcher.members:
            if (function := member.configuration.function) and member.routings_for_its_library:
                slots, symbol = tuple(dispatcher.slots_of(member)), f"{dispatcher.symbol(member)}_drop_in"
                outputs = tuple(argument.name for argument in member.arguments if argument.kind is ArgumentKind.OUTPUT)
                fallback = dispatcher.schedule_symbol(member, member.routings_for_its_library[-1], 0)
                found.append(DropIn(dispatcher.generator, function, slots, outputs, symbol, fallback))
    owners = {dispatcher.function: dispatcher.generator for dispatcher in dispatchers}
    for drop_in in found:
        is_plain = re.fullmatch(
            r"[\w.+-]+ [A-Za-z_]\w*(::[A-Za-z_]\w*)*", f"{drop_in.library} {drop_in.function.name}", re.ASCII
        )
        if not is_plain or drop_in.library in (NAME, "HalideRuntime"):
            raise TuneError(
                f"The library {drop_in.library!r} with the function {drop_in.function.name!r} needs other names."
            )
        if (other := owners.setdefault(drop_in.function.name, drop_in.library)) != drop_in.library:
            raise TuneError(
                f"{other} and {drop_in.library} would both be the function {drop_in.function.name}. Export them apart."
            )
    return found
