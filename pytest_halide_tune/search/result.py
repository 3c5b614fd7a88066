"""What a search gives."""

from dataclasses import dataclass, field

from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.verify.prepared_variant import Verified


@dataclass(frozen=True)
class SearchResult:
    # The tuned candidate, then the best of each other autoscheduler.
    finalists: tuple[Verified, ...] = ()
    # The autoschedulers' own answers and the incumbents, as far as they were correct.
    correct: tuple[Recipe, ...] = ()
    failed_candidates: tuple[FailedCandidate, ...] = ()
    # Seconds of search, each with the best call's seconds by then.
    progress: tuple[tuple[float, float], ...] = ()
    notes: tuple[str, ...] = ()
    stats: SearchStats = field(default_factory=SearchStats)
    # Its keys in the database and in the cache.
    task: str = ""
    cache_key: object = None
