"""What the user asks of a search."""

from dataclasses import dataclass, field

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend.variant import Value

NO_LIMIT = 10**9
_MANY_EDITS = 1000


@dataclass(frozen=True)
class SearchSettings:
    # Those asked for that suit the device. Empty gates manual alone.
    autoschedulers: tuple[str, ...] = ()
    params: dict[str, dict[str, str]] = field(default_factory=dict)
    # Named by the generator's presets.
    recipes: tuple[Recipe, ...] = ()
    # What ships today, for a generator with no manual schedule: one of those, exactly as it is named.
    shipped: Recipe | None = None
    # The name of the store's retrained weights, if there are any.
    weights: str = ""
    probes: int = 8
    # The user named their number, so all are tried, whatever the first ones come to.
    tries_all_probes: bool = False
    edits: int = NO_LIMIT
    budget: float = 40.0
    # The budget has been scaled by how much the variant is used.
    is_weighed: bool = False
    seed: int = 0
    from_scratch: bool = False
    # Generator parameters that only choose a schedule, each with the values to try.
    knobs: dict[str, tuple[Value, ...]] = field(default_factory=dict)

    @property
    def searches(self) -> bool:
        return bool(self.autoschedulers or self.knobs)

    @property
    def fills_the_budget(self) -> bool:
        """Whether the edits could use it all."""
        return self.edits > _MANY_EDITS

    @property
    def drops_probes(self) -> bool:
        """Whether autoschedulers that do badly get fewer."""
        return bool(self.edits) and not self.tries_all_probes

    @property
    def uses_manual(self) -> bool:
        """With no edits, tuned is an autoscheduler's answer."""
        return not self.from_scratch and bool(self.knobs or (self.autoschedulers and self.edits))
