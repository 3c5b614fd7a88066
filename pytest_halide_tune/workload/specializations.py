"""Tells which of a manual schedule's specializations a workload runs, and which scalars would run others."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pytest_halide_tune.ir.constraints import Constraints
from pytest_halide_tune.ir.expressions import evaluate, names_in, numbers_in
from pytest_halide_tune.ir.model import Func, Model, plain_name
from pytest_halide_tune.ir.schedule import StageSchedule
from pytest_halide_tune.ir.signature import Scalar, Signature
from pytest_halide_tune.workload import layouts

_HEADINGS = {True: "reached", False: "not timed, and verified only if a scalar chooses it", None: "can't be told"}
_MOST_LISTED = 6
_LONGEST = 160


def describe(model: Model, shape: Signature) -> str:
    """Empty if there are none."""
    values = _values(model, shape)
    found: dict[bool | None, dict[str, list[str]]] = {state: {} for state in _HEADINGS}
    for func in (*model.funcs, *model.wrappers):
        for stage in func.stages:
            for condition, state in _states(stage.schedule, values, True):
                found[state].setdefault(condition, []).append(plain_name(func.name))
    lines = []
    for state, conditions in found.items():
        for condition, funcs in list(conditions.items())[:_MOST_LISTED]:
            text = condition if len(condition) <= _LONGEST else f"{condition[:_LONGEST]}..."
            lines.append(f"  {_HEADINGS[state]}: {', '.join(dict.fromkeys(funcs))} if {text}")
        lines += [f"  and {len(conditions) - _MOST_LISTED} more"] * (len(conditions) > _MOST_LISTED)
    return "\n".join(["The manual schedule's specializations, on this workload:", *lines]) if lines else ""


def as_reached(model: Model, shape: Signature) -> Model:
    """Each stage with the loops that the workload reaches, and no specializations. What can't be told is not taken."""
    values = _values(model, shape)

    def reached(schedule: StageSchedule) -> StageSchedule:
        taken = (branch for branch in schedule.specializations if evaluate(branch.condition, values))
        loops = next((reached(branch.schedule) for branch in taken), replace(schedule, specializations=()))
        # A race may be harmless only under its condition.
        return schedule if loops.allows_races else loops

    def plain(func: Func) -> Func:
        return replace(func, stages=tuple(replace(stage, schedule=reached(stage.schedule)) for stage in func.stages))

    return replace(model, funcs=tuple(map(plain, model.funcs)), wrappers=tuple(map(plain, model.wrappers)))


def _values(model: Model, shape: Signature) -> Mapping[str, Scalar]:
    constraints = Constraints.of(model, shape)
    return constraints.values(layouts.complete(shape, constraints))


def conditions(model: Model) -> list[str]:
    stages = (stage for func in (*model.funcs, *model.wrappers) for stage in func.stages)
    return list(dict.fromkeys(text for stage in stages for text, _ in _states(stage.schedule, {}, True)))


def other_branches(model: Model, shape: Signature, scalar: str) -> Iterator[Scalar]:
    """For each condition on a scalar, a value near one of the condition's numbers that gives the other answer."""
    if not (texts := [text for text in conditions(model) if scalar in names_in(text)]):
        return
    values = _values(model, shape)
    for text in texts:
        if (now := evaluate(text, values)) is not None:
            near = (number + step for number in (*numbers_in(text), 0) for step in (1, 0, -1))
            flipping = (value for value in near if evaluate(text, {**values, scalar: value}) == (not now))
            yield from itertools.islice(flipping, 1)


def _states(
    schedule: StageSchedule, values: Mapping[str, Scalar], is_open: bool | None
) -> Iterator[tuple[str, bool | None]]:
    """The first whose condition holds is taken. None is not known."""
    for specialization in schedule.specializations:
        if specialization.failure:
            continue
        holds = None if (value := evaluate(specialization.condition, values)) is None else bool(value)
        state = False if False in (is_open, holds) else is_open and holds
        yield specialization.condition, state
        if state is not False:
            yield from _states(specialization.schedule, values, state)
        is_open = False if holds or is_open is False else None if holds is None else is_open
