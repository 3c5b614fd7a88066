"""A schedule as a list of Halide's scheduling calls."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.model import Func, Model, plain_name

# Not one of Halide's: the Func is left with the schedule that the generator gave it.
KEEP = "keep"
# The kinds of each call's arguments: Func, variable, number, tail strategy, memory type, and d for the name of the Func
# that the call makes. A star is any number of the kind before it.
METHODS = {
    "split": "vvvnt",
    "fuse": "vvv",
    "rename": "vv",
    "store_in": "m",
    "prefetch": "fvvn",
    "compute_with_update": "fnv",
    "rfactor": "dvv",
    **dict.fromkeys(("in", "clone_in"), "df*"),
    **dict.fromkeys(("reorder", "reorder_storage", "never_partition", "always_partition"), "v*"),
    **dict.fromkeys(("bound", "align_bounds"), "vnn"),
    **dict.fromkeys(("bound_extent", "align_extent", "bound_storage", "align_storage", "fold_storage"), "vn"),
    **dict.fromkeys(("unroll", "vectorize", "parallel", "gpu_blocks", "gpu_threads", "gpu_lanes"), "v"),
    **dict.fromkeys(("compute_root", "store_root", "hoist_storage_root", "gpu_single_thread"), ""),
    **dict.fromkeys(("never_partition_all", "atomic", "allow_race_conditions", "trace_realizations", KEEP), ""),
    **dict.fromkeys(("compute_at", "store_at", "hoist_storage", "compute_with"), "fv"),
}

# For a front end: the Func's number, the stage, the method, and then each argument after a letter for its kind. A
# reduction variable's letter is r. A Func that a step makes takes the next number.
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

    @property
    def kinds(self) -> str:
        kinds = METHODS[self.method]
        return kinds[:-2].ljust(len(self.args), kinds[-2]) if kinds.endswith("*") else kinds

    @property
    def makes(self) -> str:
        return self.args[0] if self.kinds.startswith("d") else ""

    @property
    def subject(self) -> tuple[str, int]:
        return self.func, self.stage


Schedule = tuple[Directive, ...]


def wrapping(func: str, consumer: str) -> Directive:
    return Directive(func, 0, "in", (f"{func}_in_{consumer}", consumer))


def to_lines(schedule: Schedule, model: Model) -> tuple[str, ...]:
    """As a recipe holds it: every Func with its variables, so that it outlives a renaming, and then the calls."""
    heads = [_join(["func", func.name, *_variables(func)]) for func in model.funcs]
    return (*heads, *(_join([one.method, f"{one.func}.{one.stage}", *one.args]) for one in schedule))


def from_lines(lines: Sequence[str], model: Model) -> Schedule:
    """In the names of today's pipeline. A Func that is gone loses its calls, and a new one stays inline."""
    worded = [shlex.split(line) for line in lines]
    variables = {words[1]: words[2:] for words in worded if words[0] == "func"}
    funcs = {
        old: func
        for old, func in _match(list(variables), model).items()
        if len(variables[old]) == len(_variables(func))
    }
    names = {old: func.name for old, func in funcs.items()}
    renamed = {old: dict(zip(variables[old], _variables(func), strict=True)) for old, func in funcs.items()}
    stages = {old: max(1, len(func.stages)) for old, func in funcs.items()}
    schedule = []
    for one in _parsed(words for words in worded if words[0] != "func"):
        pairs = list(zip(one.kinds, one.args, strict=True))
        gone = [arg for kind, arg in pairs if kind == "f" and arg not in names]
        if one.stage >= stages.get(one.func, 0) or (gone and (one.makes or one.method == "prefetch")):
            continue
        if gone:
            raise UnreplayableError(f"it places {one.func} within {gone[0]}, which the pipeline no longer has")
        if one.makes:
            names[one.makes], renamed[one.makes] = one.makes, renamed[one.func]
            stages[one.makes] = {"in": 1, "rfactor": 2}.get(one.method, stages[one.func])
        meanings = {"f": names, "v": renamed[_owner_of_variables(one)]}
        args = tuple(meanings.get(kind, {}).get(arg, arg) for kind, arg in pairs)
        schedule.append(replace(one, func=names[one.func], args=args))
    return tuple(schedule)


def _parsed(worded: Iterable[list[str]]) -> Iterator[Directive]:
    """Baselines before version 4 wrote a call on a wrapper as one on f.in.g."""
    made = set()
    for method, subject, *args in worded:
        name, stage, *consumer = subject.split(".")
        if consumer:
            if (wrap := wrapping(name, *consumer)) not in made:
                made.add(wrap)
                yield wrap
            name, stage = wrap.makes, "0"
        yield Directive(name, int(stage), method, tuple(args))


def _owner_of_variables(one: Directive) -> str:
    return one.args[0] if one.kinds in ("fv", "fnv") else one.func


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
    reducing = {
        func.name: {stage: {loop.name for loop in one.reduction} for stage, one in enumerate(func.stages)}
        for func in model.funcs
    }
    for one in schedule:
        own = reducing[one.func].setdefault(one.stage, set())
        if one.method in ("split", "fuse", "rename") and one.args[0] in own:
            own.update(one.args[1:3])
        elif one.makes:
            copied = {1: own} if one.method == "rfactor" else reducing[one.func] if one.method == "clone_in" else {}
            reducing[one.makes] = {stage: set(names) for stage, names in copied.items()}
    for one in schedule:
        owner = _owner_of_variables(one)
        rvars = reducing[owner][one.stage] if owner == one.func else set().union(*reducing[owner].values())
        pairs = zip(one.kinds, one.args, strict=True)
        yield one, "".join("r" if kind == "v" and arg in rvars else kind for kind, arg in pairs)


def steps(schedule: Schedule, model: Model) -> tuple[Step, ...]:
    names = [*(func.name for func in model.funcs), *(one.makes for one in schedule if one.makes)]
    number = {name: str(index) for index, name in enumerate(names)}
    return tuple(
        (
            *(number[one.func], str(one.stage), one.method),
            *(kind + (number[arg] if kind == "f" else arg) for kind, arg in zip(kinds, one.args, strict=True)),
        )
        for one, kinds in with_kinds(schedule, model)
        if one.method != KEEP
    )


def kept(schedule: Schedule) -> tuple[str, ...]:
    return tuple(one.func for one in schedule if one.method == KEEP)
