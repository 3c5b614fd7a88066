"""How far rounding alone moves a pipeline's outputs.

A fused multiply-add in one schedule tips a pixel that another leaves alone, and a long sum depends on its order. To see
by how much, one schedule is built as usual, with strict_float, and in float64. The three share their algorithm, so no
mistake in it can pass for rounding. A threshold turns the least error into any difference, so the places where rounding
decides one are found one by one, with builds that make errors of its size on purpose.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline.signature import ArgumentKind, Estimates, Signature
from pytest_halide_tune.run.elements import Array
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.verify.comparison import (
    LOOSEST_RTOL,
    ROUNDING_UNIT,
    Noise,
    Ties,
    Tolerance,
    most_ties,
    typical_size,
    wrong_values,
)
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.verifier import UNSCHEDULED_SECONDS

# Other schedules, and a GPU's own transcendental functions, stray further than these builds do.
_MARGIN = 4
# Of an integer output's range. An index that rounding tips can land anywhere, and no slack should cover that.
_MOST_SLACK = 1 / 64
# Each gives one set of errors, which may happen to cancel.
SEEDS = (1, 2, 3)
# Of the worst that a sum can do, when there is no float64 build to show what it does.
_UNMEASURED_SHARE = 1 / 32


@dataclass(frozen=True)
class Measured:
    """Empty for builds that did not run, so that each wrong candidate does not wait for them again."""

    by_output: dict[str, Noise]


@dataclass(frozen=True)
class Tied:
    by_output: dict[str, Ties]


def measure(
    context: RunContext, tree: SourceTree, variant: Variant, recipe: Recipe, estimates: Estimates, workload: Workload
) -> dict[str, Noise]:
    target, builder = context.device.cpu_target, context.builder
    usual = builder.build(tree, variant, recipe, target, estimates)
    if isinstance(usual, Failure) or context.verifier.overran(usual.candidate.code, workload, UNSCHEDULED_SECONDS):
        return {}
    can_widen = builder.pipelines.reader(tree, variant) is not None
    key = [usual.candidate.code, workload.digest, can_widen, context.runner.limits]
    if cached := context.store.cache.get(Measured, key):
        return cached.by_output

    def outputs(build: Build | Failure, shape: Signature) -> dict[str, Array]:
        if isinstance(build, Failure):
            return {}
        got = context.verifier.outputs(build.candidate.code, replace(workload, shape=shape))
        return {} if isinstance(got, Failure) else got

    strict = builder.build(tree, variant, recipe, f"{target}-strict_float", estimates)
    runs = [outputs(usual, workload.shape), outputs(strict, workload.shape), {}]
    if can_widen:
        wide = builder.build(tree, variant, recipe, target, estimates, wide=True)
        runs[-1] = outputs(wide, _widened(workload.shape))
    noise = {
        one.name: noise_between([run[one.name] for run in runs if run], one.type, workload.fan_in(one), bool(runs[-1]))
        for one in workload.shape.of_kind(ArgumentKind.OUTPUT)
        if sum(map(bool, runs)) > 1
    }
    context.store.cache.put(key, Measured(noise))
    return noise


def ties(
    context: RunContext,
    tree: SourceTree,
    variant: Variant,
    recipe: Recipe,
    estimates: Estimates,
    workload: Workload,
    seed: int,
) -> dict[str, Ties] | None:
    """None if the recipe gives no build to tell by."""
    target, builder = context.device.cpu_target, context.builder
    usual = builder.build(tree, variant, recipe, target, estimates)
    if isinstance(usual, Failure) or context.verifier.overran(usual.candidate.code, workload, UNSCHEDULED_SECONDS):
        return None
    if cached := context.store.cache.get(Tied, key := [usual.candidate.code, workload.digest, seed]):
        return cached.by_output
    if builder.pipelines.reader(tree, variant) is None:
        return None
    context.say("finding the values that rounding decides")
    widened, runs = replace(workload, shape=_widened(workload.shape)), []
    for perturbation in (seed, -seed):
        build = builder.build(tree, variant, recipe, target, estimates, wide=True, perturbation=perturbation)
        got = build if isinstance(build, Failure) else context.verifier.outputs(build.candidate.code, widened)
        if isinstance(got, Failure):
            return None
        runs.append(got)
    found = {
        one.name: tied
        for one in workload.shape.of_kind(ArgumentKind.OUTPUT)
        if (tied := ties_between(runs[0][one.name], runs[1][one.name], one.type, workload.fan_in(one)))
    }
    context.store.cache.put(key, Tied(found))
    return found


def ties_between(a: Array, b: Array, halide_type: str, fan_in: float) -> Ties:
    """An integer that is off by one is left to the slack."""
    rtol, atol = Tolerance().resolve(halide_type, typical_size(a), fan_in)
    differs = wrong_values(a, b, rtol, atol if halide_type in ROUNDING_UNIT else 1) & np.isfinite(a) & np.isfinite(b)
    if len(places := np.flatnonzero(differs)) > most_ties(a.size):
        return ()
    return tuple((int(place), float(run.flat[place])) for run in (a, b) for place in places)


def _widened(shape: Signature) -> Signature:
    floats = [one for one in shape.of_kind(ArgumentKind.OUTPUT) if one.type in ROUNDING_UNIT]
    return Signature(tuple(replace(one, type="float64") if one in floats else one for one in shape.arguments))


def noise_between(runs: list[Array], halide_type: str, fan_in: float, has_float64: bool) -> Noise:
    typical, count, largest = typical_size(runs[0]), 0, 0.0
    for a, b in itertools.combinations(runs, 2):
        count = max(count, int(wrong_values(a, b, *Tolerance().resolve(halide_type, typical, fan_in)).sum()))
        with np.errstate(invalid="ignore"):
            steps = np.abs(a.astype(np.float64) - b)
        largest = max(largest, float(np.max(steps, where=np.isfinite(steps), initial=0)))
    if halide_type not in ROUNDING_UNIT:
        most = _MOST_SLACK * (float(runs[0].max()) - float(runs[0].min()))
        return Noise(max(1, int(min(_MARGIN * largest, most))), count, largest)
    worst = fan_in * ROUNDING_UNIT[halide_type]
    slack = min(_MARGIN * largest, worst * typical) if has_float64 else _UNMEASURED_SHARE * worst * typical
    return Noise(min(slack, LOOSEST_RTOL * typical), count, largest)


def louder(a: Noise, b: Noise) -> Noise:
    return Noise(max(a.slack, b.slack), max(a.count, b.count), max(a.largest, b.largest))
