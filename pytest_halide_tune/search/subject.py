"""A variant that is ready for candidates: they can be built, and checked against a reference."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_halide_tune.candidate import Candidate, Code, Setback
from pytest_halide_tune.failure import Failure
from pytest_halide_tune.generators.front_end import Order
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.jobs.executor import never
from pytest_halide_tune.recipe import Recipe
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.run.comparison import Tolerance
from pytest_halide_tune.run.runner import Reference
from pytest_halide_tune.run.verification import Verification
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.schedules.anatomy import Anatomy
from pytest_halide_tune.search import rounding
from pytest_halide_tune.signature import ArgumentKind, Estimates


@dataclass(frozen=True)
class Trial:
    """A workload with its right answer."""

    workload: Workload
    reference: Reference
    # What is surprising about it, though it may be meant.
    oddities: tuple[str, ...] = ()
    # Held while measuring its rounding, which several candidates may ask for at once.
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Verified:
    """A candidate that gave the right answer."""

    candidate: Candidate
    verification: Verification
    sources: Sources
    # The name of its featurization among the store's objects, if it has one.
    features: str = ""


@dataclass(frozen=True)
class Subject:
    rig: Rig
    tree: SourceTree
    variant: Variant
    # Where the workload differs from the generator's estimates: candidates are scheduled for what is raced.
    estimates: Estimates
    tolerance: Tolerance
    raced: Trial
    # Other sizes that every candidate must get right.
    required: tuple[Trial, ...] = ()

    def attempt(self, recipe: Recipe, give_up: Callable[[], bool] = never) -> Verified | Setback:
        build = self.rig.builder.build(self.tree, self.variant, recipe, self.rig.device.target, self.estimates, give_up)
        if isinstance(build, Failure):
            return Setback(recipe, build)
        verification = self.check(build.candidate.code, self.raced, give_up)
        if isinstance(verification, Failure):
            return Setback(recipe, verification)
        for trial in self.required:
            if isinstance(failure := self.check(build.candidate.code, trial, give_up), Failure):
                return Setback(recipe, replace(failure, message=f"at {trial.workload}: {failure.message}"))
        return Verified(build.candidate, verification, build.sources, build.features)

    def anatomy(self, autoscheduler: str) -> Anatomy | Failure:
        outputs = self.raced.workload.shape.of_kind(ArgumentKind.OUTPUT)
        estimates = self.estimates | {one.name: one.region for one in outputs if one.region}
        return self.rig.builder.anatomy(
            self.tree, Order(self.variant, self.rig.device.target, autoscheduler, {}, estimates)
        )

    def check(self, code: Code, trial: Trial, give_up: Callable[[], bool] = never) -> Verification | Failure:
        result = self.run(code, trial, give_up)
        if isinstance(result, Verification) and result.wrong:
            return replace(result.wrong, message=f"{result.wrong.message} The reference is {trial.reference.origin}.")
        return result

    def run(self, code: Code, trial: Trial, give_up: Callable[[], bool] = never) -> Verification | Failure:
        """As `check`, but wrong outputs are still a `Verification`."""
        verify = partial(self.rig.runner.verify, code, trial.workload, trial.reference, give_up=give_up)
        result = verify(self.tolerance)
        if isinstance(result, Verification) and result.wrong and self.tolerance.atol is None:
            with trial.lock:
                slack = rounding.measure(self.rig, self.tree, self.variant, self.estimates, trial.workload)
            if slack:
                result = verify(replace(self.tolerance, slack=slack))
        return result
