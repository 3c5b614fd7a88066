"""Reads the C++ that autoschedulers print, and writes the like for an edited schedule."""

import itertools
import re
from collections.abc import Iterator, Sequence

from pytest_halide_tune.schedules.anatomy import Anatomy
from pytest_halide_tune.schedules.directives import METHODS, Directive, Schedule, UnreplayableError, with_kinds

_STATEMENT = re.compile(r"^\s*([\w$]+)((?:\s*\.\w+\([^;]*)?);", re.MULTILINE)
_CALL = re.compile(r"\.(\w+)\(([^()]*)\)")
_OUTERMOST = "__outermost"


def parse(source: Sequence[str], anatomy: Anatomy) -> Schedule:
    """Raises `UnreplayableError` for what Li2018, and Mullapudi2016 on a GPU, print."""
    schedule = tuple(calls_in(source, anatomy))
    for one in schedule:
        if one.method not in METHODS or len(one.kinds) != len(one.args):
            raise UnreplayableError(f"it calls {one.method}({', '.join(one.args)})")
    return schedule


def calls_in(source: Sequence[str], anatomy: Anatomy) -> Iterator[Directive]:
    """Every call, whether or not it can be replayed."""
    funcs = _by_identifier([func.name for func in anatomy.funcs])
    loops = [loop for func in anatomy.funcs for update in func.updates for loop in update.reduction]
    variables = _by_identifier([loop.name for loop in (*loops, *(arg for func in anatomy.funcs for arg in func.args))])
    for identifier, chain in _STATEMENT.findall("\n".join(source).replace("Var::outermost()", _OUTERMOST)):
        if identifier not in funcs:
            raise UnreplayableError(f"it schedules {identifier}, which the autoscheduler made itself")
        stage, consumer = 0, ""
        for method, text in _CALL.findall(chain):
            words = re.findall(r"[\w$]+", re.sub(r"\w+::", "", text))
            takes_a_func = method == "in" or "f" in METHODS.get(method, "")
            if takes_a_func and (not words or words[0] not in funcs):
                raise UnreplayableError(f"it calls {method}({text})")
            args = [funcs[one] if takes_a_func and not i else variables.get(one, one) for i, one in enumerate(words)]
            if method == "update":
                stage = 1 + int(words[0] if words else 0)
            elif method == "in":
                consumer = args[0]
            else:
                tail = ["Auto"] if method == "split" and len(args) == 4 else []
                yield Directive(funcs[identifier], stage, method, (*args, *tail), consumer)


def _by_identifier(names: Sequence[str]) -> dict[str, str]:
    return {_identifier(name): name for name in names} | {name: name for name in names}


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def as_cpp(schedule: Schedule, anatomy: Anatomy) -> list[str]:
    """The body of a function of a Pipeline called `pipeline`, as Halide's own schedule files have it."""
    typed = list(with_kinds(schedule, anatomy))
    used = {(kind, arg) for one, kinds in typed for kind, arg in zip(kinds, one.args, strict=True)}
    used |= {("f", name) for one in schedule for name in (one.func, one.consumer) if name}
    names: dict[tuple[str, str], str] = {}
    lines = []
    for index, func in enumerate(anatomy.funcs):
        if ("f", func.name) in used:
            lines.append(f"Func {_declare(names, 'f', func.name)} = pipeline.get_func({index});")
    for kind, name in sorted(pair for pair in used if pair[0] in "vr"):
        literal = "".join(
            c if re.fullmatch(r"[\w$]", c, re.ASCII) else "".join(f"\\{b:03o}" for b in c.encode()) for c in name
        )
        lines.append(f'{"RVar" if kind == "r" else "Var"} {_declare(names, kind, name)}("{literal}");')
    prefixes = {"t": "TailStrategy::", "m": "MemoryType::", "n": ""}
    for (func_name, consumer, stage), group in itertools.groupby(typed, key=lambda pair: pair[0].subject):
        wrapper = f".in({names['f', consumer]})" if consumer else ""
        lines.append(names["f", func_name] + wrapper + (f".update({stage - 1})" if stage else ""))
        for one, kinds in group:
            pairs = zip(kinds, one.args, strict=True)
            text = ", ".join(prefixes[kind] + arg if kind in prefixes else names[kind, arg] for kind, arg in pairs)
            lines.append(
                f"    .{one.method}({{{text}}})" if METHODS[one.method] == "*" else f"    .{one.method}({text})"
            )
        lines[-1] += ";"
    return lines


def _declare(names: dict[tuple[str, str], str], kind: str, name: str) -> str:
    identifier = re.sub(r"^(?=\d)", "_", _identifier(name))
    while identifier == "pipeline" or identifier in names.values():
        identifier += "_"
    names[kind, name] = identifier
    return identifier
