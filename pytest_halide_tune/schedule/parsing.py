"""Reads the C++ that autoschedulers print, which is all that a baseline keeps of their answers."""

import re
from collections.abc import Iterator, Sequence

from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.schedule.directives import METHODS, Directive, Schedule, UnreplayableError, wrapping
from pytest_halide_tune.schedule.tree import OUTERMOST

_STATEMENT = re.compile(r"^\s*([\w$]+)((?:\s*\.\w+\([^;]*)?);", re.MULTILINE)
_CALL = re.compile(r"\.(\w+)\(([^()]*)\)")


def parse(source: Sequence[str], model: Model) -> Schedule:
    """Raises `UnreplayableError` for some of what Li2018 and Mullapudi2016 print, mostly on a GPU."""
    schedule = tuple(_calls_in(source, model))
    for call in schedule:
        if call.method not in METHODS or call.method in ("rfactor", "clone_in") or len(call.kinds) != len(call.args):
            raise UnreplayableError(f"it calls {call.method}({', '.join(call.args)})")
    return schedule


def _calls_in(source: Sequence[str], model: Model) -> Iterator[Directive]:
    """Every call, whether or not it can be replayed."""
    funcs = _by_identifier([func.name for func in model.funcs])
    loops = [loop for func in model.funcs for update in func.updates for loop in update.reduction]
    variables = _by_identifier([loop.name for loop in (*loops, *(arg for func in model.funcs for arg in func.args))])
    made = set()
    for subject, chain in _STATEMENT.findall("\n".join(source).replace("Var::outermost()", OUTERMOST)):
        if subject not in funcs:
            raise UnreplayableError(f"it schedules {subject}, which the autoscheduler made itself")
        func, stage = funcs[subject], 0
        for method, text in _CALL.findall(chain):
            words = re.findall(r"[\w$]+", re.sub(r"\w+::", "", text))
            takes_a_func = method == "in" or "f" in METHODS.get(method, "")
            if takes_a_func and (not words or words[0] not in funcs):
                raise UnreplayableError(f"it calls {method}({text})")
            args = [
                funcs[word] if takes_a_func and not i else variables.get(word, word) for i, word in enumerate(words)
            ]
            if method == "update":
                stage = 1 + int(words[0] if words else 0)
            elif method == "in":
                if (wrap := wrapping(func, args[0])) not in made:
                    made.add(wrap)
                    yield wrap
                func = wrap.makes
            elif method == "parallel" and len(args) == 3:  # Li2018's, with a task size.
                yield Directive(func, stage, "split", (args[0], args[0], f"{args[0]}_task", *args[1:]))
                yield Directive(func, stage, method, (args[0],))
            else:
                tail = ["Auto"] if method == "split" and len(args) == 4 else []
                yield Directive(func, stage, method, (*args, *tail))


def _by_identifier(names: Sequence[str]) -> dict[str, str]:
    return {identifier(name): name for name in names} | {name: name for name in names}


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
