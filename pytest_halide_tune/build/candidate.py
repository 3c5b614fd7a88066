"""What a build gives."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.store.objects import Code


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    code: Code
    # The autoscheduler's source, or a manual schedule's loop nest. Lines, so that JSON holding it diffs well.
    schedule: tuple[str, ...]


@dataclass(frozen=True)
class Setback:
    """A recipe that gave no candidate worth racing."""

    recipe: Recipe
    failure: Failure


def describe_setback(setback: Setback) -> str:
    return f"{setback.recipe}: " + textwrap.indent(explain(setback.failure), "    ").lstrip()


def list_setbacks(setbacks: Iterable[Setback]) -> str:
    """Probes are left out: they only repeat their autoscheduler's trouble."""
    return "\n".join(describe_setback(one) for one in setbacks if not one.recipe.is_probe)
