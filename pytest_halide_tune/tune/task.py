"""What the user asks for one variant."""

from dataclasses import dataclass, field

from pytest_halide_tune.frontend.variant import Configuration, Value, Variant
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import WorkloadSpec


@dataclass(frozen=True)
class Task:
    variant: Variant
    # The variant's parameters together with its preset's.
    params: dict[str, Value] = field(default_factory=dict)
    test: str = ""
    ad_hoc: bool = False
    given: WorkloadSpec = field(default_factory=WorkloadSpec)
    search: SearchSettings = field(default_factory=SearchSettings)
    gate: GateSettings = field(default_factory=GateSettings)
    configuration: Configuration | None = None
    # Profile it even if it has not regressed.
    profile: bool = False
    # The spelling that its baselines have, if that sets other parameters to their defaults.
    stored_as: Variant | None = None
