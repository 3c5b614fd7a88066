"""What a search gives."""

from dataclasses import dataclass, field

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.search.record import Tally
from pytest_halide_tune.verify.subject import Verified


@dataclass(frozen=True)
class SearchResult:
    # The tuned candidate, then the best of each other autoscheduler.
    finalists: tuple[Verified, ...] = ()
    # The autoschedulers' own answers and the incumbents, as far as they were correct.
    correct: tuple[Recipe, ...] = ()
    setbacks: tuple[Setback, ...] = ()
    # Seconds of search, each with the best time by then over that of the best start.
    progress: tuple[tuple[float, float], ...] = ()
    notes: tuple[str, ...] = ()
    tally: Tally = field(default_factory=Tally)
