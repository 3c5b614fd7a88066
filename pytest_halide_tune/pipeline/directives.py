"""A schedule as a list of Halide's scheduling calls."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.pipeline.model import Func, Model, plain_name

# The kinds of each call's arguments: Func, variable, number, tail strategy, memory type. * is any number of variables.
METHODS = {
    "split": "vvvnt",
    "fuse": "vvv",
    "reorder": "*",
    "reorder_storage": "*",
    "bound_extent": "vn",
    "store_in": "m",
    **dict.fromkeys(("unroll", "vectorize", "parallel", "gpu_blocks", "gpu_threads"), "v"),
    **dict.fromkeys(("compute_root", "store_root", "gpu_single_thread", "never_partition_all"), ""),
    **dict.fromkeys(("compute_at", "store_at", "hoist_storage", "compute_with"), "fv"),
}

# For a front end: the Func's number, that of the consumer if it is a wrapper or else -1, the stage, the method, and
# then each argument after a letter for its kind. A reduction variable's letter is r.
Step = tuple[str, ...]


class UnreplayableError(Exception):
    """Says why a schedule does not apply to a pipeline."""


@dataclass(frozen=True)
class Directive:
    func: str
    # 0 is the pure definition, and 1 the first update.
    stage: int
    method: str
    args: tuple[str, ...] = ()
    # Set when the call is on func.in(consumer).
    consumer: str = ""

    @property
    def kinds(self) -> str:
        return "v" * len(self.args) if METHODS[self.method] == "*" else METHODS[self.method]

    @property
    def subject(self) -> tuple[str, str, int]:
        return self.func, self.consumer, self.stage


Schedule = tuple[Directive, ...]


def to_lines(schedule: Schedule, model: Model) -> tuple[str, ...]:
    """As a recipe holds it: every Func with its variables, so that it outlives a renaming, and then the calls."""
    heads = [_join(["func", func.name, *_variables(func)]) for func in model.funcs]
    calls = [
        _join([one.method, f"{one.func}.in.{one.consumer}" if one.consumer else f"{one.func}.{one.stage}", *one.args])
        for one in schedule
    ]
    return (*heads, *calls)


def from_lines(lines: Sequence[str], model: Model) -> Schedule:
    """In the names of today's pipeline. A Func that is gone loses its calls, and a new one stays inline."""
    worded = [shlex.split(line) for line in lines]
    variables = {words[1]: words[2:] for words in worded if words[0] == "func"}
    funcs = _match(list(variables), model)
    renamed = {
        old: dict(zip(variables[old], _variables(func), strict=True))
        for old, func in funcs.items()
        if len(variables[old]) == len(_variables(func))
    }
    schedule = []
    for method, subject, *args in (words for words in worded if words[0] != "func"):
        name, stage, *wrapped = subject.split(".")
        one = Directive(name, 0 if wrapped else int(stage), method, tuple(args), *wrapped)
        if any(old not in renamed for old in (name, *wrapped)):
            continue
        if "f" in one.kinds:
            if args[0] not in renamed:
                raise UnreplayableError(f"it places {name} within {args[0]}, which the pipeline no longer has")
            args = [funcs[args[0]].name, renamed[args[0]].get(args[1], args[1])]
        else:
            args = [
                renamed[name].get(arg, arg) if kind == "v" else arg for kind, arg in zip(one.kinds, args, strict=True)
            ]
        consumer = funcs[wrapped[0]].name if wrapped else ""
        schedule.append(replace(one, func=funcs[name].name, args=tuple(args), consumer=consumer))
    return tuple(schedule)


def _match(names: list[str], model: Model) -> dict[str, Func]:
    """By name, less the suffix that Halide adds to a repeated one; or by position if some were renamed."""
    unmatched, matched = list(model.funcs), {}
    for name in names:
        if func := next((one for one in unmatched if plain_name(one.name) == plain_name(name)), None):
            matched[name] = func
            unmatched.remove(func)
    if len(names) == len(model.funcs):
        matched |= dict(zip([name for name in names if name not in matched], unmatched, strict=True))
    return matched


def _variables(func: Func) -> list[str]:
    return [loop.name for loop in (*func.args, *(loop for update in func.updates for loop in update.reduction))]


def _join(words: Iterable[str]) -> str:
    # Only shlex.split reads it, so the dollars in Halide's names need no quotes.
    return " ".join(word if shlex.quote(bare := word.replace("$", "")) == bare else shlex.quote(word) for word in words)


def with_kinds(schedule: Schedule, model: Model) -> Iterator[tuple[Directive, str]]:
    """Each call with the kinds of its arguments, where a part of a reduction variable is one too."""
    reducing = {func.name: set(_variables(func)[len(func.args) :]) for func in model.funcs}
    for one in schedule:
        if one.method in ("split", "fuse") and one.args[0] in reducing[one.func]:
            reducing[one.func].update(one.args[1:3])
    for one in schedule:
        rvars = reducing[one.args[0] if "f" in one.kinds else one.func]
        pairs = zip(one.kinds, one.args, strict=True)
        yield one, "".join("r" if kind == "v" and arg in rvars else kind for kind, arg in pairs)


def steps(schedule: Schedule, model: Model) -> tuple[Step, ...]:
    number = {"": "-1"} | {func.name: str(index) for index, func in enumerate(model.funcs)}
    return tuple(
        (
            *(number[one.func], number[one.consumer], str(one.stage), one.method),
            *(kind + (number[arg] if kind == "f" else arg) for kind, arg in zip(kinds, one.args, strict=True)),
        )
        for one, kinds in with_kinds(schedule, model)
    )
