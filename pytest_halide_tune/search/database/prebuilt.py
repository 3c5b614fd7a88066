"""Lets a search use what --halide-compile-only built on a machine that could not ask the device for its limits."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings


@dataclass(frozen=True)
class Prebuilt:
    target: str
    recipes: tuple[Recipe, ...]
    # Stands for the pipeline that they were built from.
    pipeline: str


def record(builder: VariantBuilder, device: Device, recipes: Sequence[Recipe]) -> None:
    if recipes:
        entry = Prebuilt(device.target, tuple(recipes), builder.key(recipes[0]))
        builder.shared.store.cache.put([builder.variant, device.backend], entry, slot=entry.target)


def substitute(
    builder: VariantBuilder, device: Device, settings: SearchSettings, planned: Sequence[Recipe]
) -> tuple[list[Recipe], list[str]]:
    """Each recipe gives way to a built one that differs only in the device's limits. Also gives notes for the user."""
    stored = builder.shared.store.cache.entries(Prebuilt, [builder.variant, device.backend])
    entries = [
        entry
        for entry in stored
        if entry.pipeline == dataclasses.replace(builder, target=entry.target).key(entry.recipes[0])
    ]
    built = [recipe for entry in entries if entry.target == device.target for recipe in entry.recipes]
    if entries and not built:
        return list(planned), [f"What --halide-compile-only built was not used: it is for {entries[0].target}."]
    machine = plan.machine_params(device)

    def essence(recipe: Recipe) -> Recipe:
        given = settings.params.get(recipe.scheduler, {})
        return replace(recipe, params={k: v for k, v in recipe.params.items() if k not in machine or k in given})

    used = [next((other for other in built if essence(other) == essence(recipe)), recipe) for recipe in planned]
    if used == list(planned):
        return used, []
    return used, [
        "The builds of --halide-compile-only were used, but they were scheduled without this device's limits. "
        f"To have them scheduled for it, build with {plan.machine_option(device)}"
    ]
