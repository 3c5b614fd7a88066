"""A variant that is ready for candidates: they can be built, and checked against a reference."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Candidate, FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.executor.local.executor import never
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify import rounding
from pytest_halide_tune.verify.comparison import ROUNDING_UNIT, Noise, Ties, Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.verify.verifier import Reference
from pytest_halide_tune.workload.advice import option_for
from pytest_halide_tune.workload.workload import Workload

# For code whose demands are not known: as Halide aligns its own buffers.
ANY_ALIGNMENT = 128
OTHER_ARGUMENTS = "its arguments are not the workload's"


@dataclass(frozen=True)
class Case:
    """A workload with its right answer."""

    workload: Workload
    reference: Reference
    # What is surprising about it, though it may be meant.
    oddities: tuple[str, ...] = ()
    # The inputs whose data is ours, and may be varied.
    seeded: tuple[str, ...] = ()
    # How it came about, where the user did not say.
    notes: tuple[str, ...] = ()
    # The arguments whose values came with the user's reference, which is asked about no others.
    chosen: tuple[str, ...] = ()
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
class PreparedVariant:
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

    def attempt(self, recipe: Recipe, give_up: Callable[[], bool] = never) -> Verified | FailedCandidate:
        build = self.builder.build(recipe, give_up)
        return FailedCandidate(recipe, build) if isinstance(build, Failure) else self.verified(build, give_up)

    @property
    def builder(self) -> VariantBuilder:
        return replace(self.context.builder_of(self.variant, self.tree), estimates=self.estimates)

    def verified(self, build: Build, give_up: Callable[[], bool] = never) -> Verified | FailedCandidate:
        recipe = build.candidate.recipe
        if build.reordering:
            return FailedCandidate(recipe, Failure(FailureKind.REORDERED, build.reordering))
        model = self.builder.model(recipe)
        check = partial(
            self.check,
            build.candidate.code,
            give_up=give_up,
            alignment=model.alignment if isinstance(model, Model) else ANY_ALIGNMENT,
        )
        if isinstance(verification := check(self.raced), Failure):
            return FailedCandidate(recipe, verification)
        for case in self.required:
            if isinstance(failure := check(case), Failure):
                return FailedCandidate(recipe, replace(failure, message=f"at {case.workload}: {failure.message}"))
        return Verified(build.candidate, verification, build.features)

    def blame(self, role: str, failure: Failure, *remarks: str) -> TuneError:
        lines = [f"The {role} schedule fails: {explain(failure)}", *remarks, *self.doubts([failure])]
        return TuneError("\n".join(lines))

    def doubts(self, failures: Iterable[Failure]) -> list[str]:
        """Data that nobody chose may be at fault, and not the schedule."""
        seeded = self.raced.seeded
        if not seeded or all(failure.kind not in (FailureKind.WRONG, FailureKind.CRASH) for failure in failures):
            return []
        cure = option_for("input", self.variant.generator, seeded[-1], "FILE")
        return [
            f"The data in {', '.join(seeded)} was random. If only certain values make sense there, give them: {cure}"
        ]

    def check(
        self, code: Code, case: Case, give_up: Callable[[], bool] = never, alignment: int = ANY_ALIGNMENT
    ) -> Verification | Failure:
        result = self._verify(code, case, give_up, alignment, explains=True)
        if isinstance(result, Failure):
            return result
        if result.adapted and not self.is_earlier:
            return Failure(FailureKind.MISFIT, f"{OTHER_ARGUMENTS}: {result.adapted}")
        faults = [result.out_of_bounds] if result.out_of_bounds else []
        if result.wrong:
            faults.append(f"{result.wrong.message} The reference is {case.reference.origin}.")
        return Failure(FailureKind.WRONG, "\n".join(faults)) if faults else result

    def run(self, code: Code, case: Case) -> Verification | Failure:
        """As `check`, but wrong outputs are still a `Verification`."""
        return self._verify(code, case, never, ANY_ALIGNMENT, explains=False)

    def _verify(
        self, code: Code, case: Case, give_up: Callable[[], bool], alignment: int, *, explains: bool
    ) -> Verification | Failure:
        """Rounding takes builds to measure, so that is done only when it may excuse a difference, or `explains` one."""
        model, outputs = self.builder.any_model, case.workload.shape.outputs
        rounded = [output for output in outputs if model is None or model.rounds(output.name)]
        noise = {argument.name: Noise() for argument in rounded if argument.type not in ROUNDING_UNIT}

        def verify() -> Verification | Failure:
            tolerance = replace(self.tolerance, noise=dict(noise))
            return self.context.verifier.verify(code, case.workload, case.reference, tolerance, alignment, give_up)

        result, recipes, is_measured = verify(), self._orders_of_summing(), False
        while model and rounded and isinstance(result, Verification) and result.wrong and not result.out_of_bounds:
            if (result.is_gross and (is_measured or not explains)) or (recipe := next(recipes, None)) is None:
                break
            with case.lock:
                measured = self._rounding(case.workload).noise(recipe)
            for name in measured.keys() & {argument.name for argument in rounded}:
                noise[name] = rounding.larger_noise(measured[name], noise.get(name, measured[name]))
            result, is_measured = verify(), bool(measured)
        for seed in rounding.SEEDS if rounded else ():
            if not (model and isinstance(result, Verification) and result.is_sparse and not result.out_of_bounds):
                break
            with case.lock:
                ties = self._ties(case.workload, seed)
            if not (tied := ties.keys() & {argument.name for argument in rounded}):
                break
            for name in tied:
                known = noise.get(name, Noise(slack=0))
                noise[name] = replace(known, ties=(*known.ties, *ties[name]))
            result = verify()
        return result

    def _rounding(self, workload: Workload) -> rounding.Rounding:
        context = self.context
        context.say("measuring what rounding does to the outputs")
        return rounding.Rounding(
            replace(self.builder, target=context.device.cpu_target), context.verifier, context.store.cache, workload
        )

    def _ties(self, workload: Workload, seed: int) -> dict[str, Ties]:
        found = (self._rounding(workload).ties(recipe, seed) for recipe in self._orders_of_summing())
        return next((ties for ties in found if ties is not None), {})

    def _orders_of_summing(self) -> Iterator[Recipe]:
        """Manual may add up in a tree, which rounds far less than the plain loop that other schedules keep."""
        yield MANUAL
        yield from filter(None, [self.context.builder_of(self.variant, self.tree, for_cpu=True).breadth_first()])


# A candidate is not raced if a call exceeds both limits of a pair: (times the best, seconds).
_HOPELESS = ((20, 0.25), (4, 1.0))


def is_too_slow_to_race(verified: Verified, among: Sequence[Verified]) -> bool:
    """So slow that racing it would cost seconds and tell nothing."""
    best = min(other.verification.seconds for other in among)
    return any(verified.verification.seconds > max(ratio * best, seconds) for ratio, seconds in _HOPELESS)
