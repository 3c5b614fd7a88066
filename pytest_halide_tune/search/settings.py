"""What the user asks of a search."""

from dataclasses import dataclass, field

from pytest_halide_tune.build.recipe import Recipe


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
