"""A variant that is ready for candidates: they can be built, and checked against a reference."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_halide_tune.build.builder import request_for
from pytest_halide_tune.build.candidate import Candidate, Setback
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.generators.front_end import BuildRequest
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.jobs.executor import never
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify import rounding
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.verify.verifier import Reference


@dataclass(frozen=True)
class Case:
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
    # The name of its featurization among the store's objects, if it has one.
    features: str = ""


@dataclass(frozen=True)
class Subject:
    context: RunContext
    tree: SourceTree
    variant: Variant
    # Where the workload differs from the generator's estimates: candidates are scheduled for what is raced.
    estimates: Estimates
    tolerance: Tolerance
    raced: Case
    # Other sizes that every candidate must get right.
    required: tuple[Case, ...] = ()
    # It is an earlier generator on today's workload, so its arguments may be others.
    is_earlier: bool = False

    def attempt(self, recipe: Recipe, give_up: Callable[[], bool] = never) -> Verified | Setback:
        build = self.context.builder.build(
            self.tree, self.variant, recipe, self.context.device.target, self.estimates, give_up
        )
        if isinstance(build, Failure):
            return Setback(recipe, build)
        verification = self.check(build.candidate.code, self.raced, give_up)
        if isinstance(verification, Failure):
            return Setback(recipe, verification)
        for case in self.required:
            if isinstance(failure := self.check(build.candidate.code, case, give_up), Failure):
                return Setback(recipe, replace(failure, message=f"at {case.workload}: {failure.message}"))
        return Verified(build.candidate, verification, build.features)

    def model(self, autoscheduler: str) -> Model | Failure:
        request = BuildRequest(self.variant, self.context.device.target, autoscheduler, {}, self.estimates)
        return self.context.builder.pipelines.model(self.tree, request)

    def key(self, recipe: Recipe) -> str:
        """Stands for the pipeline that the recipe would be given."""
        request = request_for(self.variant, recipe, self.context.device.target)
        return self.context.builder.pipelines.key(self.tree, request)

    def check(self, code: Code, case: Case, give_up: Callable[[], bool] = never) -> Verification | Failure:
        result = self.run(code, case, give_up)
        if isinstance(result, Verification) and result.adapted and not self.is_earlier:
            return Failure(FailureKind.MISFIT, f"its arguments are not the workload's: {result.adapted}")
        if isinstance(result, Verification) and result.wrong:
            return replace(result.wrong, message=f"{result.wrong.message} The reference is {case.reference.origin}.")
        return result

    def run(self, code: Code, case: Case, give_up: Callable[[], bool] = never) -> Verification | Failure:
        """As `check`, but wrong outputs are still a `Verification`."""
        verify = partial(self.context.verifier.verify, code, case.workload, case.reference, give_up=give_up)
        result = verify(self.tolerance)
        if isinstance(result, Verification) and result.wrong and self.tolerance.atol is None:
            with case.lock:
                slack = rounding.measure(self.context, self.tree, self.variant, self.estimates, case.workload)
            if slack:
                result = verify(replace(self.tolerance, slack=slack))
        return result


_HOPELESS_RATIO = 20
_HOPELESS_SECONDS = 0.25


def hopeless(one: Verified, among: Sequence[Verified]) -> bool:
    """So slow that racing it would cost seconds and tell nothing."""
    best = min(other.verification.seconds for other in among)
    return one.verification.seconds > max(_HOPELESS_RATIO * best, _HOPELESS_SECONDS)
