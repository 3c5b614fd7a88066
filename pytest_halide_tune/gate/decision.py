"""What the gate finds. Plain values, since they travel between processes."""

from dataclasses import dataclass, field
from enum import Enum
from statistics import median

from pytest_halide_tune.compile.candidate import Candidate, FailedCandidate
from pytest_halide_tune.devices.device import Hardware
from pytest_halide_tune.devices.sensor_readings import SensorReadings
from pytest_halide_tune.gate.baselines import Conditions
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.measure.log_ratios import median_of
from pytest_halide_tune.measure.race import Timing, Transfers
from pytest_halide_tune.verify.verification import Placement


class Role(Enum):
    MANUAL = "manual"
    TUNED = "tuned"
    CONTENDER = "contender"
    # For a generator with no manual schedule: the autoscheduler's that its file or its library names.
    SHIPPED = "shipped"
    EARLIER_MANUAL = "earlier-manual"
    EARLIER_TUNED = "earlier-tuned"


GATED = (Role.MANUAL, Role.TUNED)
EARLIER_OF = {Role.MANUAL: Role.EARLIER_MANUAL, Role.TUNED: Role.EARLIER_TUNED}


class Origin(Enum):
    """Where the earlier code came from."""

    STORE = "store"
    REVISION = "revision"
    REBUILT = "rebuilt"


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
        return self.candidate.recipe.scheduler if self.role is Role.CONTENDER else self.role.value

    @property
    def samples(self) -> tuple[tuple[float, ...], ...]:
        return tuple(timing.samples for timing in self.timings)

    @property
    def seconds(self) -> float:
        return median_of(self.samples)

    @property
    def device_and_launch(self) -> tuple[float, float] | None:
        """The device's own time for a call, and the host's to launch it, where events told them apart."""
        pairs = [
            (timing.device, timing.launch)
            for timing in self.timings
            if timing.device is not None and timing.launch is not None
        ]
        return (median(device for device, _ in pairs), median(launch for _, launch in pairs)) if pairs else None

    @property
    def first_call(self) -> float:
        return median(timing.first_call for timing in self.timings)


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
    # Whether the earlier code gave today's outputs. None if it did not run.
    same_outputs: bool | None = None


@dataclass
class Remarks:
    """Problems fail the test, warnings go to pytest's warnings, and notes go under the summary."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Decision:
    """The final race of one variant, and its verdicts."""

    conditions: Conditions
    rows: tuple[Row, ...]
    judgements: dict[Role, Judgement]
    # The standard's time over tuned's, and whether that clears the user's floor.
    speedup: Ratio | None
    floor: Verdict | None
    transfers: Transfers | None
    failed_candidates: tuple[FailedCandidate, ...]
    remarks: Remarks
    # The device of the final race, and on CUDA its state.
    hardware: Hardware
    sensor_readings: SensorReadings | None

    def row(self, role: Role) -> Row | None:
        return next((row for row in self.rows if row.role is role), None)

    @property
    def standard(self) -> Row | None:
        """What tuned's speedup is over."""
        return self.row(Role.SHIPPED) or self.row(Role.MANUAL)
