"""Leaves to manual the calls that it specializes for, where no winner was raced against that. Pure functions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_halide_tune.export.routes import FALLBACK, Bound, Condition, Route
from pytest_halide_tune.ir import expressions
from pytest_halide_tune.ir.constraints import Constraints
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import ArgumentKind, Signature
from pytest_halide_tune.workload import default_estimates, specializations


def keep_specializations(
    model: Model, routes: Sequence[Route], won: Sequence[tuple[int, Signature]]
) -> tuple[tuple[Route, ...], list[str]]:
    """`won` has each winner's number and a shape that it won at. Also gives the conditions that can't be tested."""
    constraints, untestable = Constraints.of(model, won[0][1]), dict[str, None]()
    variables = dict(_variables(constraints, won[0][1]))

    def unreached(schedule: int) -> Iterator[Condition]:
        typed = [
            Signature(tuple(map(default_estimates.as_typed, shape.arguments)))
            for number, shape in won
            if number == schedule
        ]
        for text in specializations.conditions(model):
            holds = [expressions.evaluate(text, constraints.values(shape)) for shape in typed]
            if any(holds):
                continue
            if None in holds or expressions.as_c(text, dict.fromkeys(variables, "")) is None:
                untestable[text] = None
            else:
                yield Condition(text, tuple((name, variables[name]) for name in sorted(expressions.names_in(text))))

    def guarded(route: Route) -> Route:
        unless = () if route.schedule == FALLBACK else tuple(unreached(route.schedule))
        return replace(
            route, unless=unless, serves=route.serves + "".join(f", unless {condition.text}" for condition in unless)
        )

    return tuple(map(guarded, routes)), list(untestable)


def _variables(constraints: Constraints, shape: Signature) -> Iterator[tuple[str, Bound]]:
    for argument in shape.arguments:
        if argument.kind is ArgumentKind.SCALAR and "float16" not in argument.type:
            yield argument.name, Bound(argument.name, "value", 0, 0, 0)
        for index in range(argument.dimensions):
            for what in ("min", "extent", "stride"):
                yield constraints.variable(argument, what, index), Bound(argument.name, what, index, 0, 0)
