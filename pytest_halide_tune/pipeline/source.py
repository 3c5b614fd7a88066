"""Writes a schedule as C++ or Python: the body of a function of a Pipeline called `pipeline`."""

import itertools
import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass

from pytest_halide_tune.common.text import c_string
from pytest_halide_tune.pipeline.directives import METHODS, Directive, Schedule, with_kinds
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.printed import identifier

RESERVED = {
    *keyword.kwlist,
    *("pipeline", "target", "check", "hl", "Func", "Var", "RVar", "LoopLevel", "TailStrategy", "MemoryType"),
    *re.findall(
        r"\w+",
        "auto bool case catch char const default delete do double enum explicit export extern false float friend goto "
        "inline int long mutable namespace new operator private protected public register short signed sizeof static "
        "struct switch template this throw true typedef typename union unsigned using virtual void volatile xor",
    ),
}


def variable_name(name: str) -> str:
    """An identifier that can stand alone: it does not start with a digit."""
    return re.sub(r"^(?=\d)", "_", identifier(name))


@dataclass(frozen=True)
class _Language:
    declare: Callable[[str, str, str], str]
    string: Callable[[str], str]
    # Before Halide's names, and between an enumeration and its member.
    prefix: str
    scope: str
    wrapper: str
    list_brackets: tuple[str, str]
    statement: Callable[[str, list[str]], list[str]]


_CPP = _Language(
    lambda kind, name, value: f"{kind} {name} = {value};",
    c_string,
    *("", "::", "in"),
    ("{", "}"),
    lambda subject, calls: [subject, *(f"    {call}" for call in calls[:-1]), f"    {calls[-1]};"],
)
_PYTHON = _Language(
    lambda _, name, value: f"{name} = {value}",
    repr,
    *("hl.", ".", "in_"),
    ("", ""),
    lambda subject, calls: ["(", f"    {subject}", *(f"    {call}" for call in calls), ")"],
)


def as_cpp(schedule: Schedule, model: Model) -> list[str]:
    return _write(schedule, model, _CPP)


def as_python(schedule: Schedule, model: Model) -> list[str]:
    return _write(schedule, model, _PYTHON)


def _write(schedule: Schedule, model: Model, language: _Language) -> list[str]:
    typed = list(with_kinds(schedule, model))
    used = {(kind, arg) for one, kinds in typed for kind, arg in zip(kinds, one.args, strict=True)}
    used |= {("f", name) for one in schedule for name in (one.func, one.consumer) if name}
    names: dict[tuple[str, str], str] = {}
    lines = []

    def declare(kind: str, name: str, value: str) -> None:
        if (kind, name) in used and (kind, name) not in names:
            free = variable_name(name)
            while free in RESERVED or free in names.values():
                free += "_"
            names[kind, name] = free
            lines.append(language.declare({"f": "Func", "v": "Var", "r": "RVar"}[kind], free, value))

    for index, func in enumerate(model.funcs):
        declare("f", func.name, f"pipeline.get_func({index})")
    # The algorithm's own variables go by position, since an unnamed one is named by a counter.
    for func in (one for one in model.funcs if ("f", one.name) in names):
        for index, loop in enumerate(func.args):
            declare("v", loop.name, f"{names['f', func.name]}.args()[{index}]")
        for stage, update in enumerate(func.updates):
            for index, loop in enumerate(update.reduction):
                declare("r", loop.name, f"{names['f', func.name]}.rvars({stage})[{index}]")
    for kind, name in sorted(pair for pair in used if pair[0] in "vr"):
        declare(kind, name, f"{language.prefix}{'RVar' if kind == 'r' else 'Var'}({language.string(name)})")

    def call(one: Directive, kinds: str) -> str:
        scoped = {
            "t": f"{language.prefix}TailStrategy{language.scope}",
            "m": f"{language.prefix}MemoryType{language.scope}",
            "n": "",
        }
        pairs = zip(kinds, one.args, strict=True)
        text = ", ".join(scoped[kind] + arg if kind in scoped else names[kind, arg] for kind, arg in pairs)
        if METHODS[one.method] == "*":
            text = text.join(language.list_brackets)
        elif one.method == "hoist_storage":
            text = f"{language.prefix}LoopLevel({text})"
        return f".{one.method}({text})"

    for (func_name, consumer, stage), group in itertools.groupby(typed, key=lambda pair: pair[0].subject):
        wrapper = f".{language.wrapper}({names['f', consumer]})" if consumer else ""
        subject = names["f", func_name] + wrapper + (f".update({stage - 1})" if stage else "")
        lines += language.statement(subject, [call(*pair) for pair in group])
    return lines
