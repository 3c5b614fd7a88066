"""Lets a search use what --halide-compile-only built on a machine that could not ask the device for its limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.context import RunContext


@dataclass(frozen=True)
class Prebuilt:
    target: str
    recipes: tuple[Recipe, ...]
    # Stands for the pipeline that they were built from.
    pipeline: str


def record(context: RunContext, variant: Variant, recipes: Sequence[Recipe]) -> None:
    if recipes:
        entry = Prebuilt(
            context.device.target, tuple(recipes), _pipeline(context, variant, recipes[0], context.device.target)
        )
        context.store.cache.put([variant, context.device.backend], entry, slot=entry.target)


def substitute(
    context: RunContext, variant: Variant, settings: SearchSettings, planned: Sequence[Recipe]
) -> tuple[list[Recipe], list[str]]:
    """Each recipe gives way to a built one that differs only in the device's limits. Also gives notes for the user."""
    stored = context.store.cache.entries(Prebuilt, [variant, context.device.backend])
    entries = [
        entry for entry in stored if entry.pipeline == _pipeline(context, variant, entry.recipes[0], entry.target)
    ]
    built = [recipe for entry in entries if entry.target == context.device.target for recipe in entry.recipes]
    if entries and not built:
        return list(planned), [f"What --halide-compile-only built was not used: it is for {entries[0].target}."]
    machine = plan.machine_params(context.device)

    def essence(recipe: Recipe) -> Recipe:
        given = settings.params.get(recipe.scheduler, {})
        return replace(recipe, params={k: v for k, v in recipe.params.items() if k not in machine or k in given})

    used = [next((other for other in built if essence(other) == essence(recipe)), recipe) for recipe in planned]
    if used == list(planned):
        return used, []
    return used, [
        "The builds of --halide-compile-only were used, but they were scheduled without this device's limits. "
        f"To have them scheduled for it, build with {plan.machine_option(context.device)}"
    ]


def _pipeline(context: RunContext, variant: Variant, recipe: Recipe, target: str) -> str:
    return context.builder.pipelines.key(
        context.tree, context.builder.pipelines.request_for(context.tree, variant, recipe, target)
    )
