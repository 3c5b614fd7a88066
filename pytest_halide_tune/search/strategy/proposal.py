"""What a strategy and the engine tell each other."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.record import Trial
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.strategy.neighbourhood import Move
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import Verified


class Kind(Enum):
    # These two are *starts*. They are verified before they are timed, and their failures are reported.
    AUTOSCHEDULER = "autoschedulers"
    KNOBS = "knobs"
    # Most edits lose, so one is verified only if it leads.
    EDIT = "edit"
    # Of a member that has no build, or none that times its stages.
    REBUILD = "rebuild"


@dataclass(frozen=True)
class Built:
    code: Code
    seconds: float
    # None for one that can't be edited.
    tree: Tree | None
    # The root Funcs that it can time.
    roots: tuple[str, ...] = ()
    # Set for a start.
    verified: Verified | None = None


@dataclass(eq=False)
class Member:
    """A schedule that the search may build on."""

    recipe: Recipe
    family: str
    # The log of a call's seconds. Until it `is_measured`, that comes from a verification, an earlier run or a sum.
    score: float
    tree: Tree | None = None
    build_seconds: float = 0.0
    built: Built | None = None
    # Each root Func's share of its time. Empty until that is measured.
    shares: dict[str, float] = field(default_factory=dict)
    trials: tuple[Trial, ...] = ()
    is_measured: bool = False
    is_verified: bool = False
    # Set for a start.
    verified: Verified | None = None
    # It is being built again.
    is_building: bool = False


@dataclass(frozen=True, eq=False)
class Proposal:
    kind: Kind
    recipe: Recipe
    family: str
    # An edit's parent, or the member to build again. None for a whole new schedule.
    parent: Member | None = None
    estimate: Estimate | None = None
    # Empty for an edit that joins earlier changes.
    moves: tuple[Move, ...] = ()
    roots: tuple[str, ...] = ()
    # What its parent, or else the leader, took to build.
    usual_seconds: float = math.inf


class Source(Protocol):
    """Of proposals. Times are the seconds of the budget that have been spent."""

    def ask(self, now: float) -> Proposal | None:
        """None if it has nothing until it is told more."""

    def tell(self, proposal: Proposal, result: Built | Failure, now: float) -> None: ...

    def is_overdue(self, proposal: Proposal, now: float) -> bool:
        """Whether to stop building it. Any thread may ask."""
