"""What the user asks of a search."""

from dataclasses import dataclass, field

from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.generators.variant import Value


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
    from_scratch: bool = False
    # Generator parameters that only choose a schedule, each with the values to try.
    knobs: dict[str, tuple[Value, ...]] = field(default_factory=dict)

    @property
    def searches(self) -> bool:
        return bool(self.autoschedulers or self.knobs)

    @property
    def uses_manual(self) -> bool:
        """With no edits, tuned is an autoscheduler's answer."""
        return not self.from_scratch and bool(self.knobs or (self.autoschedulers and self.edits))
