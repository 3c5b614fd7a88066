"""What the database holds of a search."""

from dataclasses import dataclass, field

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.tree import Tree


@dataclass(frozen=True)
class Trial:
    """One change that was tried, whatever came of it."""

    family: str
    kind: str
    funcs: tuple[str, ...]
    # The log of the time before it over the time after. None if it did not build or run.
    gain: float | None


@dataclass(frozen=True)
class Measurement:
    """What came of one candidate."""

    recipe: Recipe
    # Its line of descent. Keeping the best of several lets an unpolished idea outlive a polished one.
    family: str
    # Of a call. None if it failed.
    seconds: float | None = None
    failure: Failure | None = None
    build_seconds: float = 0.0
    # Each root Func's share of its time, if that was measured.
    shares: dict[str, float] = field(default_factory=dict)
    # The changes that made it of its parent.
    trials: tuple[Trial, ...] = ()


@dataclass
class SearchStats:
    """Where a search's effort went."""

    # Edited schedules: those tried, those of them that were timed, that failed, and that took too long to build.
    tried: int = 0
    timed: int = 0
    failed: int = 0
    stopped: int = 0
    # The seconds until there was a correct schedule that is not manual. None if none came before the edits.
    first_answer: float | None = None
    # Of the whole machine, by activity.
    seconds: dict[str, float] = field(default_factory=dict)

    def spend(self, activity: str, seconds: float) -> None:
        self.seconds[activity] = self.seconds.get(activity, 0.0) + seconds


@dataclass
class SearchRecord:
    """How far one task's search has got."""

    # A digest of the seed and the planned recipes, and what was spent on them. Another plan gets a new budget.
    plan: str = ""
    seconds: float = 0.0
    stats: SearchStats = field(default_factory=SearchStats)
    # The recipe that the last finished search chose.
    chosen: Recipe | None = None
    # Seconds of search, each with the best call's seconds by then.
    progress: list[tuple[float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class TransferRecord:
    """What a finished search leaves for the next of its generator."""

    # Where the winner began, and what it became.
    origin: Recipe
    tree: Tree
    device: str
    # Of a call of the best start.
    seconds: float
    # Whether an autoscheduler's own answer was near the winner, or led to the winner.
    autoschedulers_paid: bool
    saw_manual: bool
    # Those of its search, and of the like searches before it.
    edits: int
