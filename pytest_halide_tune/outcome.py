"""What came of tuning one variant. Plain values, since they travel between processes."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum

from pytest_halide_tune.build.ptx import Resources
from pytest_halide_tune.candidate import Candidate, Setback
from pytest_halide_tune.devices.device import Hardware
from pytest_halide_tune.devices.readout import Readout
from pytest_halide_tune.gate.statistics import Ratio, median_of
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.generators.variant import Value, Variant
from pytest_halide_tune.recipe import Recipe
from pytest_halide_tune.run.race import Timing, Transfers
from pytest_halide_tune.run.verification import Placement
from pytest_halide_tune.store.baselines import Conditions, DeviceKind

# pytest-benchmark takes a few hundred bytes for each while it writes its JSON.
_SAMPLES_IN_A_RUN = 500_000
_LEAST_IN_A_PROCESS = 10


class Role(Enum):
    MANUAL = "manual"
    TUNED = "tuned"
    CONTENDER = "contender"
    EARLIER_MANUAL = "earlier-manual"
    EARLIER_TUNED = "earlier-tuned"


GATED = (Role.MANUAL, Role.TUNED)
EARLIER_OF = {Role.MANUAL: Role.EARLIER_MANUAL, Role.TUNED: Role.EARLIER_TUNED}


class Origin(Enum):
    """Where the earlier code, or its time, came from."""

    STORE = "store"
    REVISION = "revision"
    REBUILT = "rebuilt"
    SAMPLES = "samples"


@dataclass(frozen=True)
class Row:
    """One candidate in the final race."""

    role: Role
    candidate: Candidate
    placement: Placement
    # One for each process that it was raced in.
    timings: tuple[Timing, ...] = ()

    @property
    def label(self) -> str:
        return self.candidate.recipe.schedule if self.role is Role.CONTENDER else self.role.value

    @property
    def samples(self) -> tuple[tuple[float, ...], ...]:
        return tuple(timing.samples for timing in self.timings)

    @property
    def seconds(self) -> float:
        return median_of(self.samples)

    @property
    def first_call(self) -> float:
        return median_of([[timing.first_call for timing in self.timings]])


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    threshold: float
    origin: Origin | None = None
    earlier: Candidate | None = None
    earlier_seconds: float | None = None
    # Today's time over the earlier one.
    ratio: Ratio | None = None
    processes: int = 0
    same_code: bool = False
    # Why it is incomparable.
    obstacle: str = ""


@dataclass
class Remarks:
    """Problems fail the test, warnings go to pytest's warnings, and notes go under the summary."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    variant: Variant
    params: dict[str, Value]
    device: DeviceKind
    conditions: Conditions
    rows: tuple[Row, ...]
    judgements: dict[Role, Judgement]
    # Manual's time over tuned's, and whether that clears the user's floor.
    speedup: Ratio | None
    floor: Verdict | None
    transfers: Transfers | None
    setbacks: tuple[Setback, ...]
    remarks: Remarks
    # The lane of the final race, and on CUDA its state.
    hardware: Hardware
    readout: Readout | None
    # Seconds of search, each with the best time by then over the autoschedulers' best.
    progress: tuple[tuple[float, float], ...] = ()
    # The roles whose baseline this run wrote.
    recorded: tuple[Role, ...] = ()

    def row(self, role: Role) -> Row | None:
        return next((row for row in self.rows if row.role is role), None)

    def thinned(self, variants_in_run: int) -> "Outcome":
        """With no more than its share of the samples that a run keeps. Those that paired up still do."""
        timings, share = [timing for row in self.rows for timing in row.timings], _SAMPLES_IN_A_RUN // variants_in_run
        if sum(len(one.samples) + len(one.wall) for one in timings) <= share:
            return self
        most = max(_LEAST_IN_A_PROCESS, share // sum(1 + bool(one.wall) for one in timings))

        def thin(timing: Timing) -> Timing:
            step = math.ceil(len(timing.samples) / most)
            return replace(timing, samples=timing.samples[::step], wall=timing.wall[::step])

        return replace(self, rows=tuple(replace(row, timings=tuple(map(thin, row.timings))) for row in self.rows))


@dataclass(frozen=True)
class Built:
    recipe: Recipe
    # None unless ptxas has assembled it.
    resources: Resources | None


@dataclass(frozen=True)
class Compilation:
    """What came of --halide-compile-only."""

    built: tuple[Built, ...]
    setbacks: tuple[Setback, ...]
