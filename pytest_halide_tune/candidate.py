"""What a build gives."""

from dataclasses import dataclass

from pytest_halide_tune.failure import Failure
from pytest_halide_tune.recipe import Recipe


@dataclass(frozen=True)
class Code:
    """A pipeline and the runtime that it was built for, by their names in the store's objects."""

    pipeline: str
    runtime: str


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
