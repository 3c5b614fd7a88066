"""How far rounding alone moves a pipeline's outputs.

A fused multiply-add in one schedule tips a pixel that another leaves alone, and a long sum depends on its order. To see
by how much, one schedule is built as usual, with strict_float, and in float64. The three share their algorithm, so no
mistake in it can pass for rounding. A threshold turns the least error into any difference, so the places where rounding
decides one are found one by one, with builds that make errors of its size on purpose.
"""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.store.cache import Cache
from pytest_halide_tune.store.objects import Code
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
from pytest_halide_tune.verify.verifier import UNSCHEDULED_SECONDS, Verifier
from pytest_halide_tune.workload.dtypes import Array
from pytest_halide_tune.workload.workload import Workload

# Other schedules, and a GPU's own transcendental functions, stray further than these builds do.
_MARGIN = 4
# Of an integer output's range. An index that rounding tips can land anywhere, and no slack should cover that.
_MOST_SLACK = 1 / 64
# Each gives one set of errors, which may happen to cancel.
SEEDS = (1, 2, 3)
# Of the worst that a sum can do, when there is no float64 build to show what it does.
_UNMEASURED_SHARE = 1 / 32


@dataclass(frozen=True)
class CachedNoise:
    """Empty for builds that did not run, so that each wrong candidate does not wait for them again."""

    by_output: dict[str, Noise]


@dataclass(frozen=True)
class CachedTies:
    by_output: dict[str, Ties]


@dataclass(frozen=True)
class Rounding:
    """Measures one variant on one workload."""

    # For the CPU.
    builder: VariantBuilder
    verifier: Verifier
    cache: Cache
    workload: Workload

    def noise(self, recipe: Recipe) -> dict[str, Noise]:
        if (code := self._usual_code(recipe)) is None:
            return {}
        if cached := self.cache.get(CachedNoise, key := [code, self.workload.digest, self.verifier.limits]):
            return cached.by_output
        wide = self._outputs(recipe, wide=True)
        runs = [self._outputs(recipe), self._outputs(recipe, "-strict_float"), wide]
        noise = {
            output.name: noise_between(
                [run[output.name] for run in runs if run], output.type, self.workload.fan_in(output), bool(wide)
            )
            for output in self.workload.shape.outputs
            if sum(map(bool, runs)) > 1
        }
        self.cache.put(key, CachedNoise(noise))
        return noise

    def ties(self, recipe: Recipe, seed: int) -> dict[str, Ties] | None:
        """None if the recipe gives no build to tell by."""
        if (code := self._usual_code(recipe)) is None:
            return None
        if cached := self.cache.get(CachedTies, key := [code, self.workload.digest, seed]):
            return cached.by_output
        perturbed = partial(self._outputs, recipe, wide=True)
        if not ((up := perturbed(perturbation=seed)) and (down := perturbed(perturbation=-seed))):
            return None
        found = {
            output.name: tied
            for output in self.workload.shape.outputs
            if (tied := ties_between(up[output.name], down[output.name], output.type, self.workload.fan_in(output)))
        }
        self.cache.put(key, CachedTies(found))
        return found

    def _usual_code(self, recipe: Recipe) -> Code | None:
        """None if it does not build, or is known to be too slow to wait for."""
        if isinstance(build := self.builder.build(recipe), Failure):
            return None
        code = build.candidate.code
        return None if self.verifier.overran(code, self.workload, UNSCHEDULED_SECONDS) else code

    def _outputs(
        self, recipe: Recipe, features: str = "", *, wide: bool = False, perturbation: int = 0
    ) -> dict[str, Array]:
        """Empty if it does not build or run."""
        builder = replace(self.builder, target=self.builder.target + features)
        if isinstance(build := builder.build(recipe, wide=wide, perturbation=perturbation), Failure):
            return {}
        workload = replace(self.workload, shape=_widened(self.workload.shape)) if wide else self.workload
        return {} if isinstance(got := self.verifier.outputs(build.candidate.code, workload), Failure) else got


def ties_between(a: Array, b: Array, halide_type: str, fan_in: float) -> Ties:
    """An integer that is off by one is left to the slack."""
    rtol, atol = Tolerance().resolve(halide_type, typical_size(a), fan_in)
    differs = wrong_values(a, b, rtol, atol if halide_type in ROUNDING_UNIT else 1) & np.isfinite(a) & np.isfinite(b)
    if len(places := np.flatnonzero(differs)) > most_ties(a.size):
        return ()
    return tuple((int(place), float(run.flat[place])) for run in (a, b) for place in places)


def _widened(shape: Signature) -> Signature:
    floats = [output for output in shape.outputs if output.type in ROUNDING_UNIT]
    return Signature(
        tuple(replace(argument, type="float64") if argument in floats else argument for argument in shape.arguments)
    )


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


def larger_noise(a: Noise, b: Noise) -> Noise:
    return Noise(max(a.slack, b.slack), max(a.count, b.count), max(a.largest, b.largest))
