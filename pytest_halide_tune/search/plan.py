"""Which recipes a search tries, and in what order. Pure functions."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from pytest_halide_tune.common import digest
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS, Autoscheduler, Recipe, autoscheduler_named
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.frontend.interface import SEED
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.search.settings import SearchSettings

_SEEDS_PER_RUN = 100_000
# A beam search's time grows steeply with the number of Funcs. Below this, it may as well decide about them all.
_POINTWISE_TO_BLOW_UP = 8


def recipes(settings: SearchSettings, device: Device, *, inline: bool = False) -> list[Recipe]:
    """Each autoscheduler's own answer, cheapest first; then the presets' recipes; then the probes."""
    asked = {
        autoscheduler.name: one_shot(autoscheduler, settings, device, inline)
        for autoscheduler in AUTOSCHEDULERS
        if autoscheduler.name in settings.autoschedulers
    }
    planned = list(asked.values())
    planned += [
        replace(asked[recipe.scheduler], params=asked[recipe.scheduler].params | recipe.params)
        for recipe in settings.recipes
        if recipe.scheduler in asked
    ]
    for recipe in asked.values():
        planned += probes(recipe, settings.seed, range(settings.probes))
    return distinct(planned)


def one_shot(autoscheduler: Autoscheduler, settings: SearchSettings, device: Device, inline: bool) -> Recipe:
    params = _for_device(autoscheduler, device) | settings.params.get(autoscheduler.name, {})
    if not autoscheduler.probe:
        return Recipe(autoscheduler.name, params)
    return Recipe(autoscheduler.name, params, "" if "weights_path" in params else settings.weights, inline)


def probes(recipe: Recipe, seed: int, numbers: Iterable[int]) -> list[Recipe]:
    probe = autoscheduler_named(recipe.scheduler).probe
    # From 1, since Halide takes a seed of 0 to mean the clock.
    seeds = [seed * _SEEDS_PER_RUN + 1 + number for number in numbers] if probe else []
    return [replace(recipe, params=probe | recipe.params | {"beam_size": "1", SEED: str(seed)}) for seed in seeds]


def probe_number(recipe: Recipe) -> int:
    return (int(recipe.params[SEED]) - 1) % _SEEDS_PER_RUN


def distinct(planned: Sequence[Recipe]) -> list[Recipe]:
    return list({digest.of_values(recipe): recipe for recipe in planned}.values())


def needs_inlining(autoschedulers: Iterable[str], builder: VariantBuilder) -> bool:
    models = (
        builder.model(Recipe(name), builder.estimates) for name in autoschedulers if autoscheduler_named(name).probe
    )
    return any(isinstance(result, Model) and len(result.pointwise) >= _POINTWISE_TO_BLOW_UP for result in models)


def _for_device(autoscheduler: Autoscheduler, device: Device) -> dict[str, str]:
    if autoscheduler.name == "Mullapudi2016" and device.is_gpu:
        # On a GPU its `parallelism` counts threads, not SMs, and its default suits.
        return {"experimental_gpu_schedule": "1"}
    known = {} if device.absent else machine_params(device)
    return {name: value for name, value in known.items() if name in autoscheduler.parameters}


def machine_params(device: Device) -> dict[str, str]:
    hardware = device.hardware
    return {name: str(value) for name, value in {"parallelism": hardware.parallelism, **hardware.limits}.items()}


def machine_option(device: Device) -> str:
    """Gives the autoschedulers, on any machine, what they would be told of this device."""
    params = [
        f"{autoscheduler.name}.{name}={value}"
        for autoscheduler in AUTOSCHEDULERS
        if autoscheduler.suits(gpu=device.is_gpu)
        for name, value in _for_device(autoscheduler, device).items()
        if name in machine_params(device)
    ]
    return f"--halide-autoscheduler-params='{';'.join(params)}'"


def cheaper(recipe: Recipe) -> Recipe | None:
    """What to try when a beam search runs out of time or memory."""
    if recipe.is_manual or recipe.edited or recipe.params.get("beam_size") == "1":
        return None
    if not (autoscheduler := autoscheduler_named(recipe.scheduler)).probe:
        return None
    greedy = {name: value for name, value in autoscheduler.probe.items() if name != "random_dropout"}
    return replace(recipe, params=recipe.params | greedy)


# Of the usual budget. Even a variant that is never called must be gated, and needs an answer.
_LEAST_BUDGET = 0.1


def budget_factors(weights: Mapping[str, float]) -> dict[str, float]:
    """What to multiply each item's budget by. The run's total stays as it was."""
    total = sum(weights.values())
    if not total:
        return dict.fromkeys(weights, 1.0)
    spare = (1 - _LEAST_BUDGET) * len(weights)
    # Rounded, so that a small change of the profile does not start every search again.
    return {key: float(f"{_LEAST_BUDGET + spare * weight / total:.2g}") for key, weight in weights.items()}
