"""Whether a schedule keeps the order of the reductions whose result depends on it. Pure functions.

Halide lets an autoscheduler make a minimum that carries its index atomic, and the index is then wrong at a tie.
"""

from collections.abc import Iterable, Iterator, Sequence

from pytest_halide_tune.ir.model import Model, Order, Stage, plain_name
from pytest_halide_tune.ir.schedule import StageSchedule
from pytest_halide_tune.schedule.directives import Schedule

_IN_ORDER = ("for", "unrolled")
# A split, fuse or rename: the variables that it takes and those that it makes, each innermost first.
_Step = tuple[Sequence[str], Sequence[str]]


def has_ordered(model: Model) -> bool:
    return any(_ordered_variables(stage) for func in model.funcs for stage in func.stages)


def reordering(blank: Model, scheduled: Model, replayed: Schedule) -> str:
    """Empty if there is none. `replayed` made `scheduled` of `blank`, unless an autoscheduler did.

    What the generator's own schedule already does to a stage is the user's choice.
    """
    found = [*_by_rfactor(blank, scheduled, replayed), *sorted(_by_loops(scheduled) - _by_loops(blank))]
    return "".join(
        f"it {how} update {update} of {plain_name(name)}, whose result depends on the order of its steps, as it does "
        "at a tie or a NaN"
        for name, update, how in found[:1]
    )


def _by_loops(model: Model) -> set[tuple[str, int, str]]:
    return {
        (func.name, update, how)
        for func in model.funcs
        for update, stage in enumerate(func.updates)
        for how in _loop_faults(_ordered_variables(stage), stage.schedule)
    }


def _loop_faults(variables: list[str], schedule: StageSchedule) -> Iterator[str]:
    steps = (
        ((split.inner, split.outer), [split.old])
        if split.kind == "fuse"
        else ([split.old], (split.inner, split.outer) if split.kind == "split" else [split.outer])
        for split in schedule.splits
    )
    parts = _parts(variables, steps)
    loops = [loop for loop in schedule.loops if loop.name in (parts or ())]
    if any(loop.kind not in _IN_ORDER for loop in loops):
        yield "runs in parallel"
    elif parts != [loop.name for loop in loops]:
        yield "reorders"


def _by_rfactor(blank: Model, scheduled: Model, replayed: Schedule) -> Iterator[tuple[str, int, str]]:
    """Partial results may be taken over runs of consecutive steps. Only a replayed rfactor shows whether they are."""
    after, known = {func.name: func.updates for func in scheduled.funcs}, {func.name for func in blank.funcs}
    for func in blank.funcs:
        for update, (stage, now) in enumerate(zip(func.updates, after.get(func.name, ()), strict=False)):
            is_factored = any(access.is_func and access.source not in known for access in now.accesses)
            if is_factored and (variables := _ordered_variables(stage)):
                subject = func.name, update + 1
                if stage.order is not Order.GROUPING or not _groups_in_order(variables, subject, replayed):
                    yield func.name, update, "factors"


def _groups_in_order(variables: list[str], subject: tuple[str, int], replayed: Schedule) -> bool:
    """Whether the rfactor keeps the outermost variable, and so does any rfactor of its partial results."""
    for call in (call for call in replayed if call.subject == subject):
        if call.method == "split":
            variables = _parts(variables, [(call.args[:1], (call.args[2], call.args[1]))]) or []
        elif call.method == "rfactor":
            again = any(directive.func == call.makes and directive.method == "rfactor" for directive in replayed)
            is_outermost = variables[-1:] == [call.args[1]]
            return is_outermost and (not again or _groups_in_order(variables[:-1], (call.makes, 1), replayed))
        elif call.method in ("fuse", "rename", "reorder"):
            break
    return False


def _ordered_variables(stage: Stage) -> list[str]:
    return [] if stage.order is Order.ANY else [loop.name for loop in stage.reduction if not loop.is_free]


def _parts(variables: list[str], steps: Iterable[_Step]) -> list[str] | None:
    """The loops that these become, in the one order that keeps theirs. None if no order does."""
    parts = list(variables)
    for taken, made in steps:
        if places := [parts.index(name) for name in taken if name in parts]:
            if places != list(range(places[0], places[0] + len(places))):
                return None
            parts[places[0] : places[-1] + 1] = made
    return parts
