"""Which recipes a search tries, and in what order. Pure functions."""

from pytest_halide_tune.build.recipe import AUTOSCHEDULERS, SEED, Autoscheduler, Recipe, autoscheduler_named
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.task import SearchSettings

_SEEDS_PER_RUN = 100_000


def recipes(settings: SearchSettings, device: Device) -> list[Recipe]:
    """Each autoscheduler's own answer, cheapest first; then the presets' recipes; then the probes."""
    asked = {
        one.name: _for_device(one, device) | settings.params.get(one.name, {})
        for one in AUTOSCHEDULERS
        if one.name in settings.autoschedulers
    }
    planned = [Recipe(name, params) for name, params in asked.items()]
    planned += [
        Recipe(one.schedule, asked[one.schedule] | one.params) for one in settings.recipes if one.schedule in asked
    ]
    for name, params in asked.items():
        if probe := autoscheduler_named(name).probe:
            # From 1, since Halide takes a seed of 0 to mean the clock.
            seeds = range(settings.seed * _SEEDS_PER_RUN + 1, settings.seed * _SEEDS_PER_RUN + 1 + settings.probes)
            planned += [Recipe(name, params | probe | {SEED: str(seed)}) for seed in seeds]
    return [recipe for index, recipe in enumerate(planned) if recipe not in planned[:index]]


def _for_device(autoscheduler: Autoscheduler, device: Device) -> dict[str, str]:
    if autoscheduler.name == "Mullapudi2016" and device.is_gpu:
        # On a GPU its `parallelism` counts threads, not SMs, and its default suits.
        return {"experimental_gpu_schedule": "1"}
    return {"parallelism": str(device.hardware.parallelism)}


def cheaper(recipe: Recipe) -> Recipe | None:
    """What to try when a beam search runs out of time or memory."""
    autoscheduler = autoscheduler_named(recipe.schedule)
    if not autoscheduler.probe or recipe.params.get("beam_size") == "1":
        return None
    greedy = {name: value for name, value in autoscheduler.probe.items() if name != "random_dropout"}
    return Recipe(recipe.schedule, recipe.params | greedy)
