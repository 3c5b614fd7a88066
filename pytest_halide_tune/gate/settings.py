"""What the user asks of the gate."""

from dataclasses import dataclass

from pytest_halide_tune.gate.decision import GATED
from pytest_halide_tune.gate.obsolete import Orphan
from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD


@dataclass(frozen=True)
class GateSettings:
    threshold: float = DEFAULT_THRESHOLD
    min_speedup: float | None = None
    strict: bool = False
    update: bool = False
    # A git revision to take the earlier code from, in place of the store.
    revision: str | None = None
    include_transfers: bool = False
    # After this much racing, an open question is `inconclusive`.
    race_seconds: float = 30.0
    # The same for one that looks like a slowdown, since it would pass if it were given up on.
    suspect_seconds: float = 90.0
    same_outputs: bool = False
    # In percent. None is not gated.
    memory_threshold: float | None = None
    size_threshold: float | None = None
    compile_threshold: float | None = None
    variants_in_run: int = 1
    # This backend's baselines that a variant with none of its own may take over.
    orphans: tuple[Orphan, ...] = ()

    @property
    def questions_in_run(self) -> int:
        """Those that are put to a race, and share one chance of a false alarm."""
        for_each_role = 1 + (self.compile_threshold is not None)
        return self.variants_in_run * (len(GATED) * for_each_role + (self.min_speedup is not None))
