"""A schedule as a list of Halide's scheduling calls."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.ir.model import Func, Model, plain_name

# These three are not Halide's. The Func is left with the schedule that the generator gave it.
KEEP = "keep"
# Its kernels' PTX gets a limit on registers, in place of the runtime's.
MAX_REGISTERS = "max_registers"
# The stage is specialized for buffers whose rows are whole vectors of so many lanes. It is the stage's last call.
FAST_PATH = "specialize_aligned"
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
    MAX_REGISTERS: "n",
    FAST_PATH: "nf*",
    **dict.fromkeys(("in", "clone_in"), "df*"),
    **dict.fromkeys(("reorder", "reorder_storage", "never_partition", "always_partition"), "v*"),
    **dict.fromkeys(("bound", "align_bounds"), "vnn"),
    **dict.fromkeys(("bound_extent", "align_extent", "bound_storage", "align_storage", "fold_storage"), "vn"),
    **dict.fromkeys(("unroll", "vectorize", "parallel", "gpu_blocks", "gpu_threads", "gpu_lanes"), "v"),
    **dict.fromkeys(("compute_root", "store_root", "hoist_storage_root", "gpu_single_thread"), ""),
    **dict.fromkeys(("never_partition_all", "atomic", "allow_race_conditions", KEEP), ""),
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
    def owner(self) -> str:
        """The Func whose variables it names."""
        return self.args[0] if self.kinds in ("fv", "fnv") else self.func

    @property
    def subject(self) -> tuple[str, int]:
        return self.func, self.stage


Schedule = tuple[Directive, ...]


def wrapping(func: str, consumer: str) -> Directive:
    return Directive(func, 0, "in", (f"{func}_in_{consumer}", consumer))


def to_lines(schedule: Schedule, model: Model) -> tuple[str, ...]:
    """As a recipe holds it: every Func with its variables, so that it outlives a renaming, and then the calls."""
    heads = [_join(["func", func.name, *_variables(func)]) for func in model.funcs]
    return (*heads, *(_join([call.method, f"{call.func}.{call.stage}", *call.args]) for call in schedule))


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
    for call in _parsed(words for words in worded if words[0] != "func"):
        pairs = list(zip(call.kinds, call.args, strict=True))
        gone = [arg for kind, arg in pairs if kind == "f" and arg not in names]
        if call.stage >= stages.get(call.func, 0) or (gone and (call.makes or call.method in ("prefetch", FAST_PATH))):
            continue
        if gone:
            raise UnreplayableError(f"it places {call.func} within {gone[0]}, which the pipeline no longer has")
        if call.makes:
            names[call.makes], renamed[call.makes] = call.makes, renamed[call.func]
            stages[call.makes] = {"in": 1, "rfactor": 2}.get(call.method, stages[call.func])
        meanings = {"f": names, "v": renamed[call.owner]}
        args = tuple(meanings.get(kind, {}).get(arg, arg) for kind, arg in pairs)
        schedule.append(replace(call, func=names[call.func], args=args))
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


def _match(names: list[str], model: Model) -> dict[str, Func]:
    """By name, less the suffix that Halide adds to a repeated one; or by position if some were renamed."""
    unmatched, matched = list(model.funcs), {}
    for name in names:
        if func := next((func for func in unmatched if plain_name(func.name) == plain_name(name)), None):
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
        func.name: {stage: {loop.name for loop in other.reduction} for stage, other in enumerate(func.stages)}
        for func in model.funcs
    }
    for call in schedule:
        own = reducing[call.func].setdefault(call.stage, set())
        if call.method in ("split", "fuse", "rename") and call.args[0] in own:
            own.update(call.args[1:3])
        elif call.makes:
            copied = {1: own} if call.method == "rfactor" else reducing[call.func] if call.method == "clone_in" else {}
            reducing[call.makes] = {stage: set(names) for stage, names in copied.items()}
    for directive in schedule:
        owner = directive.owner
        rvars = reducing[owner][directive.stage] if owner == directive.func else set().union(*reducing[owner].values())
        pairs = zip(directive.kinds, directive.args, strict=True)
        yield directive, "".join("r" if kind == "v" and arg in rvars else kind for kind, arg in pairs)


def steps(schedule: Schedule, model: Model) -> tuple[Step, ...]:
    names = [*(func.name for func in model.funcs), *(call.makes for call in schedule if call.makes)]
    number = {name: str(index) for index, name in enumerate(names)}
    return tuple(
        (
            *(number[call.func], str(call.stage), call.method),
            *(kind + (number[arg] if kind == "f" else arg) for kind, arg in zip(kinds, call.args, strict=True)),
        )
        for call, kinds in with_kinds(schedule, model)
        if call.method not in (KEEP, MAX_REGISTERS)
    )


def register_limits(schedule: Schedule) -> dict[str, int]:
    return {call.func: int(call.args[0]) for call in schedule if call.method == MAX_REGISTERS}


def kept(schedule: Schedule) -> tuple[str, ...]:
    return tuple(call.func for call in schedule if call.method == KEEP)
