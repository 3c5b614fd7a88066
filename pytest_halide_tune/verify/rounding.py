"""How far rounding alone moves a pipeline's integer outputs.

Integers must normally match exactly. But where floats are rounded to pixels, a fused multiply-add in one schedule
tips a value that another leaves alone. Building the reference again with strict_float shows whether this is such a
pipeline; one that is exact under both stays exact.
"""

from dataclasses import dataclass, field

import numpy as np

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline.signature import ArgumentKind, Estimates
from pytest_halide_tune.run.elements import Array, numpy_type
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.verifier import UNSCHEDULED_SECONDS

# Other schedules, and a GPU's own transcendental functions, stray further than strict_float does.
_MARGIN = 4
# Of the outputs' range. An index that rounding tips can land anywhere, and no slack should cover that.
_MOST_SLACK = 1 / 64


@dataclass(frozen=True)
class Slack:
    by_output: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Unmeasurable:
    """In the cache for builds that did not run, so that each wrong candidate does not wait for them again."""


def measure(
    context: RunContext, tree: SourceTree, variant: Variant, estimates: Estimates, workload: Workload
) -> dict[str, int]:
    """The difference to allow in each integer output that depends on rounding."""
    outputs = [one.name for one in workload.shape.of_kind(ArgumentKind.OUTPUT) if numpy_type(one.type).kind in "iu"]
    targets = (context.device.cpu_target, f"{context.device.cpu_target}-strict_float")
    for recipe in (MANUAL, Recipe("Mullapudi2016")) if outputs else ():
        builds = [context.builder.build(tree, variant, recipe, target, estimates) for target in targets]
        codes = [build.candidate.code for build in builds if isinstance(build, Build)]
        if len(codes) < len(targets) or context.verifier.overran(codes[0], workload, UNSCHEDULED_SECONDS):
            continue
        key = [codes, workload.digest]
        if cached := context.store.cache.get(Slack, key):
            return cached.by_output
        if context.store.cache.get(Unmeasurable, [key, context.runner.limits]):
            continue
        usual = context.verifier.outputs(codes[0], workload, outputs)
        if not (usual and (strict := context.verifier.outputs(codes[1], workload, outputs))):
            context.store.cache.put([key, context.runner.limits], Unmeasurable())
        else:
            slack = {name: amount for name in outputs if (amount := slack_between(usual[name], strict[name]))}
            context.store.cache.put(key, Slack(slack))
            return slack
    return {}


def slack_between(usual: Array, strict: Array) -> int:
    differing = usual != strict
    if not differing.any():
        return 0
    largest = np.abs(usual[differing].astype(np.float64) - strict[differing]).max()
    return max(1, int(min(_MARGIN * largest, _MOST_SLACK * (float(usual.max()) - float(usual.min())))))
