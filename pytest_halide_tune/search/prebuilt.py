"""Lets a search use what --halide-compile-only built on a machine that could not ask the device for its limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.recipe import Recipe
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.search import plan
from pytest_halide_tune.task import SearchSettings


@dataclass(frozen=True)
class Prebuilt:
    target: str
    recipes: tuple[Recipe, ...]


def record(rig: Rig, variant: Variant, recipes: Sequence[Recipe]) -> None:
    rig.store.cache.put(_key(rig, variant), Prebuilt(rig.device.target, tuple(recipes)), slot=rig.device.target)


def substitute(
    rig: Rig, variant: Variant, settings: SearchSettings, planned: Sequence[Recipe]
) -> tuple[list[Recipe], list[str]]:
    """Each recipe gives way to a built one that differs only in the device's limits. Also gives notes for the user."""
    entries = list(rig.store.cache.entries(Prebuilt, _key(rig, variant)))
    built = [recipe for entry in entries if entry.target == rig.device.target for recipe in entry.recipes]
    if entries and not built:
        return list(planned), [f"What --halide-compile-only built was not used: it is for {entries[0].target}."]
    machine = plan.machine_params(rig.device)

    def essence(recipe: Recipe) -> Recipe:
        given = settings.params.get(recipe.schedule, {})
        return replace(recipe, params={k: v for k, v in recipe.params.items() if k not in machine or k in given})

    used = [next((one for one in built if essence(one) == essence(recipe)), recipe) for recipe in planned]
    if used == list(planned):
        return used, []
    return used, [
        "The builds of --halide-compile-only were used, but they were scheduled without this device's limits. "
        f"To have them scheduled for it, build with {plan.machine_option(rig.device)}"
    ]


def _key(rig: Rig, variant: Variant) -> object:
    return [rig.builder.key(rig.tree, variant.path), variant, rig.device.backend]
