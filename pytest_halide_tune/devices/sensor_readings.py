"""The state of a GPU during a race. None stands for what the card, its driver or a container does not tell."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PytestProcess:
    """Its own process, which is not to be taken for a stranger on the card."""

    pid: int
    has_context: bool


@dataclass(frozen=True)
class SensorReadings:
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: float | None = None
    # Every reason that was seen.
    throttle_reasons: tuple[str, ...] | None = None
    other_processes: int | None = None
    # Rounds in which the clock had fallen: those taken again, and those kept once the limit was reached.
    rounds_dropped: int = 0
    rounds_slowed: int = 0
