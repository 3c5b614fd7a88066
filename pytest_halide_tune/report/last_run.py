"""What the cache keeps of a run, for the report."""

from dataclasses import dataclass, field

from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.report.uplift import Uplift
from pytest_halide_tune.store.device_kind import DeviceKind

# The key of the runs in the cache.
LAST_RUNS = "last runs"


@dataclass(frozen=True)
class Run:
    """The last run on a kind of device. The cache keeps it for `halide-tune report`."""

    device: DeviceKind
    emulated: bool
    date: str
    entries: tuple[Entry, ...]
    footer: tuple[str, ...] = ()
    uplift: Uplift = field(default_factory=Uplift)
