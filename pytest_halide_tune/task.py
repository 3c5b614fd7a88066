"""What the user asks for one variant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD
from pytest_halide_tune.generators.variant import Configuration, Value, Variant
from pytest_halide_tune.recipe import Recipe
from pytest_halide_tune.run.comparison import Tolerance


@dataclass(frozen=True)
class SearchSettings:
    # Those asked for that suit the device. Empty gates manual alone.
    autoschedulers: tuple[str, ...] = ()
    params: dict[str, dict[str, str]] = field(default_factory=dict)
    # Named by the generator's presets.
    recipes: tuple[Recipe, ...] = ()
    # The name of the store's retrained weights, if there are any.
    weights: str = ""
    probes: int = 8
    edits: int = 16
    budget: float = 40.0
    seed: int = 0


@dataclass(frozen=True)
class TrainingSettings:
    batches: int = 2
    # In each batch, for each variant.
    probes: int = 32
    beam: bool = True
    after_each_batch: bool = True
    epochs: int = 200
    rates: tuple[float, ...] = (0.001, 0.01)
    repeats: int = 2
    # The folder of Halide's retraining programs. None is the wheel's.
    programs: Path | None = None
    imports: tuple[Path, ...] = ()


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
    variants_in_run: int = 1


@dataclass(frozen=True)
class Given:
    """What the user says of the workload and of its right answer, in their own form."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    estimates: Mapping[str, Any] = field(default_factory=dict)
    sizes: Sequence[Mapping[str, Any]] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)


@dataclass(frozen=True)
class Task:
    variant: Variant
    # The variant's parameters together with its preset's.
    params: dict[str, Value] = field(default_factory=dict)
    test: str = ""
    ad_hoc: bool = False
    given: Given = field(default_factory=Given)
    search: SearchSettings = field(default_factory=SearchSettings)
    gate: GateSettings = field(default_factory=GateSettings)
    configuration: Configuration | None = None
