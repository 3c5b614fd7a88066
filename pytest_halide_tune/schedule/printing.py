"""Writes a schedule as C++ or Python: the body of a function of a Pipeline called `pipeline`."""

import itertools
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pytest_halide_tune.common import templates
from pytest_halide_tune.common.text import c_string
from pytest_halide_tune.ir.model import Model, is_unnamed
from pytest_halide_tune.schedule.directives import (
    FAST_PATH,
    KEEP,
    MAX_REGISTERS,
    Directive,
    Schedule,
    register_limits,
    with_kinds,
)
from pytest_halide_tune.schedule.parsing import identifier

RESERVED = {
    *keyword.kwlist,
    *re.findall(
        r"\w+",
        # The names that the written code uses, and then C++'s keywords.
        "pipeline target check inputs aligned hl Func Var RVar LoopLevel TailStrategy MemoryType Partition "
        "auto bool case catch char const default delete do double enum explicit export extern false float friend goto "
        "inline int long mutable namespace new operator private protected public register short signed sizeof static "
        "struct switch template this throw true typedef typename union unsigned using virtual void volatile xor",
    ),
}


_LONGEST_LINE = 90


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
    comment: str
    suffix: str
    list_brackets: tuple[str, str]
    func_list: tuple[str, str]
    statement: Callable[[str, list[str]], list[str]]


_CPP = _Language(
    lambda kind, name, value: f"{kind} {name} = {value};",
    c_string,
    *("", "::", "in", "//", "h"),
    ("{", "}"),
    ("std::vector<Func>{", "}"),
    lambda subject, calls: [subject, *(f"    {call}" for call in calls[:-1]), f"    {calls[-1]};"],
)
_PYTHON = _Language(
    lambda _, name, value: f"{name} = {value}",
    repr,
    *("hl.", ".", "in_", "#", "py"),
    ("", ""),
    ("[", "]"),
    lambda subject, calls: ["(", f"    {subject}", *(f"    {call}" for call in calls), ")"],
)


def as_cpp(schedule: Schedule, model: Model) -> list[str]:
    return _write(schedule, model, _CPP)


def as_python(schedule: Schedule, model: Model) -> list[str]:
    return _write(schedule, model, _PYTHON)


def to_paste(schedule: Schedule, model: Model, args: Mapping[str, Sequence[str]], *, is_python: bool) -> list[str]:
    """For people. `args` has each Func's variables, and one with no name is written by its place among those."""
    return _write(schedule, model, _PYTHON if is_python else _CPP, args)


def _write(
    schedule: Schedule, model: Model, language: _Language, args: Mapping[str, Sequence[str]] | None = None
) -> list[str]:
    typed = list(with_kinds(schedule, model))
    used = {(kind, arg) for call, kinds in typed for kind, arg in zip(kinds, call.args, strict=True)}
    used |= {("f", call.func) for call in schedule}
    used -= {("v", name) for own in (args or {}).values() for name in own if is_unnamed(name)}
    names: dict[tuple[str, str], str] = {}
    lines, limits = [], register_limits(schedule)
    if any(call.method == FAST_PATH for call in schedule):
        lines += templates.render("schedule", f"aligned.{language.suffix}").splitlines()

    def declare(kind: str, name: str, value: str) -> None:
        if (kind, name) in used and (kind, name) not in names:
            free = variable_name(name)
            while free in RESERVED or free in names.values():
                free += "_"
            names[kind, name] = free
            lines.append(language.declare({"f": "Func", "v": "Var", "r": "RVar"}[kind], free, value))

    def names_for(call: Directive) -> Mapping[tuple[str, str], str]:
        own = enumerate(args.get(call.owner, ()) if args else ())
        return {("v", name): f"{names['f', call.owner]}.args()[{place}]" for place, name in own} | names

    for index, func in enumerate(model.funcs):
        declare("f", func.name, f"pipeline.get_func({index})")
    # The algorithm's own variables go by position, since an unnamed one is named by a counter.
    for func in (func for func in model.funcs if ("f", func.name) in names):
        for index, loop in enumerate(func.args):
            declare("v", loop.name, f"{names['f', func.name]}.args()[{index}]")
        for stage, update in enumerate(func.updates):
            for index, loop in enumerate(update.reduction):
                declare("r", loop.name, f"{names['f', func.name]}.rvars({stage})[{index}]")
    for kind, name in sorted(pair for pair in used if pair[0] in "vr"):
        declare(kind, name, f"{language.prefix}{'RVar' if kind == 'r' else 'Var'}({language.string(name)})")

    for (func_name, stage, made), group in itertools.groupby(typed, key=lambda pair: (*pair[0].subject, pair[0].makes)):
        subject = names["f", func_name] + (f".update({stage - 1})" if stage else "")
        calls = [
            _call(call, kinds, names_for(call), language)
            for call, kinds in group
            if call.method not in (KEEP, MAX_REGISTERS)
        ]
        if limit := limits.pop(func_name, 0):
            lines.append(
                f"{language.comment} To give {subject} its registers, run with HL_CUDA_JIT_MAX_REGISTERS={limit}."
            )
        if made:
            used.add(("f", made))
            declare("f", made, subject + calls[0])
        elif calls and args and len(line := subject + "".join(calls)) <= _LONGEST_LINE:
            lines.append(line + ";" * (language is _CPP))
        elif calls:
            lines += language.statement(subject, calls)
        else:
            lines.append(f"{language.comment} {subject} keeps the schedule that the generator gives it.")
    return lines


def _call(call: Directive, kinds: str, names: Mapping[tuple[str, str], str], language: _Language) -> str:
    scoped = {
        "t": f"{language.prefix}TailStrategy{language.scope}",
        "m": f"{language.prefix}MemoryType{language.scope}",
    }
    words = [
        arg if kind == "n" else scoped[kind] + arg if kind in scoped else names[kind, arg]
        for kind, arg in zip(kinds, call.args, strict=True)
        if kind != "d"
    ]
    method, text = call.method, ", ".join(words)
    if call.makes and len(words) > 1 and method != "rfactor":
        text = text.join(language.func_list)
    elif method in ("reorder", "reorder_storage"):
        text = text.join(language.list_brackets)
    elif method == FAST_PATH:
        method, text = "specialize", f"aligned({words[0]}, {', '.join(words[1:]).join(language.func_list)})"
    elif method == "hoist_storage":
        text = f"{language.prefix}LoopLevel({text})"
    elif method == "compute_with_update":
        method, text = "compute_with", "{}.update({}), {}".format(*words)
    elif method in ("never_partition", "always_partition"):
        policy = f"{language.prefix}Partition{language.scope}{method.partition('_')[0].title()}"
        return "".join(f".partition({word}, {policy})" for word in words)
    return f".{language.wrapper if method == 'in' else method}({text})"
