"""What the user asks of the gate."""

from dataclasses import dataclass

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
    same_outputs: bool = False
    variants_in_run: int = 1
    # Baselines that a variant with none of its own may take over.
    orphans: tuple[Orphan, ...] = ()
