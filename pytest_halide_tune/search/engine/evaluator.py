"""Builds, verifies and times what a strategy proposes. Each method blocks, and may be called from any thread."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Candidate, FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.locks import CPU
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.engine.cropped_screening import Screener
from pytest_halide_tune.search.engine.screening import QUICK, THOROUGH
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.space.repair import with_safe_tails
from pytest_halide_tune.search.strategy.batches import Batch, Times
from pytest_halide_tune.search.strategy.knobs import Knobs
from pytest_halide_tune.search.strategy.proposal import Built, Kind, Member, Proposal
from pytest_halide_tune.verify.gpu_limits import exceeded_limit, resources_of
from pytest_halide_tune.verify.prepared_variant import OTHER_ARGUMENTS, PreparedVariant, Verified
from pytest_halide_tune.verify.thorough_checks import fault_on_other_data

# An edit may take this many times as long to build as is usual, and at least the seconds below.
_PATIENCE = 3
_LEAST_SECONDS = 6.0
# On OpenCL, a build includes its first calls.
_LEAST_SECONDS_ON_A_GPU = 20.0
# Where edits could use the whole budget, verifying a start may take this many of the best calls, and the seconds below.
_PATIENT_CALLS = 8
_PATIENT_SECONDS = 4.0
_PATIENT_SECONDS_ON_A_GPU = 12.0


@dataclass
class Evaluator:
    prepared: PreparedVariant
    editor: Editor
    screener: Screener
    settings: SearchSettings
    # None if the search may not use it.
    manual: Verified | None
    incumbents: list[Recipe]
    stats: SearchStats
    # The seconds of a call of the fastest start so far.
    best_call: Callable[[], float] = lambda: math.inf

    @property
    def devices(self) -> int:
        return len(self.prepared.context.device.pool)

    @property
    def times_on_the_cores(self) -> bool:
        return self.prepared.context.device.hardware.lock == CPU

    def build(self, proposal: Proposal, give_up: Callable[[], bool]) -> Built | Failure:
        if proposal.kind in (Kind.EDIT, Kind.REBUILD):
            return self._edit(proposal, give_up)
        with self.spending(proposal.kind.value):
            result = self._start(proposal.recipe, give_up)
            if proposal.kind is Kind.KNOBS:
                self._require_the_same_outputs(proposal.recipe, result)
            return result if isinstance(result, Failure) else self.as_built(result)

    def as_built(self, start: Verified) -> Built:
        """From scratch, one that began as manual competes but is not edited."""
        recipe, build = start.candidate.recipe, self.prepared.builder.build(start.candidate.recipe)
        is_editable = self.settings.autoschedulers and self.settings.edits and (self.manual or not recipe.is_manual)
        tree = self.editor.tree_of(recipe, build) if is_editable else None
        kernels = tree.roots if tree and self._is_gpu else ()
        seconds = build.seconds if isinstance(build, Build) else 0.0
        return Built(start.candidate.code, seconds, tree, kernels if kernels[1:] else (), start)

    def time(self, batch: Batch, seconds: float) -> Times:
        entries, anchor = batch.entries, batch.anchor
        with self.spending("timing", in_parallel=False):
            if not batch.children:
                return self.screener.screen(entries, THOROUGH)
            if anchor.is_measured:
                self.screener.follow(entries[0].code, anchor.score)
            return self.screener.screen(entries, replace(QUICK, seconds_each=seconds / len(entries)))

    def verify(self, member: Member) -> Failure | None:
        assert member.built
        with self.spending("verifying"):
            result = self.prepared.verified(Build(Candidate(member.recipe, member.built.code, ())))
        return result.failure if isinstance(result, FailedCandidate) else None

    @contextmanager
    def spending(self, activity: str, *, in_parallel: bool = True) -> Iterator[None]:
        """Work that runs beside the builders counts as one builder's share of the machine."""
        executor = self.prepared.context.executor
        start = executor.own_clock()
        yield
        self.stats.spend(activity, (executor.own_clock() - start) / (executor.workers if in_parallel else 1))

    @property
    def _is_gpu(self) -> bool:
        return self.prepared.context.device.is_gpu

    def _edit(self, proposal: Proposal, give_up: Callable[[], bool]) -> Built | Failure:
        executor = self.prepared.context.executor
        patience = max(_PATIENCE * proposal.usual_seconds, _LEAST_SECONDS_ON_A_GPU if self._is_gpu else _LEAST_SECONDS)
        end = executor.own_clock() + patience
        with self.spending("compiling"):
            build = self._loadable(proposal, lambda: give_up() or executor.own_clock() > end)
        if not isinstance(build, Failure):
            tree = proposal.estimate.tree if proposal.estimate else self.editor.tree_of(proposal.recipe, build)
            return Built(build.candidate.code, build.seconds, tree, proposal.roots)
        if build.kind is FailureKind.BUDGET and not give_up():
            return Failure(FailureKind.TIMEOUT, f"stopped after {patience:.3g} s, far longer than like builds took")
        return build

    def _loadable(self, proposal: Proposal, give_up: Callable[[], bool]) -> Build | Failure:
        context = self.prepared.context
        build = self.prepared.builder.build(
            proposal.recipe, give_up, profiled="roots" if proposal.roots and not self._is_gpu else ""
        )
        if isinstance(build, Failure):
            return build
        if build.reordering:
            return Failure(FailureKind.REORDERED, build.reordering)
        context.runner.link(build.candidate.code)
        # An OpenCL driver compiles in the first call and keeps the result, which need not hold up the device.
        if context.device.backend is Backend.OPENCL:
            result = self.prepared.verified(build, give_up)
            return result.failure if isinstance(result, FailedCandidate) else build
        return exceeded_limit(resources_of(context, build.candidate.code, None)) or build

    def _start(self, recipe: Recipe, give_up: Callable[[], bool]) -> Verified | Failure:
        prepared, clock = self.prepared, self.prepared.context.executor.own_clock
        if isinstance(build := prepared.builder.build(recipe, give_up), Failure):
            return build
        is_spared = recipe in (*self.incumbents, self.settings.shipped) or not self.settings.edits
        used = None if is_spared else resources_of(prepared.context, build.candidate.code, prepared.raced.workload)
        if failure := exceeded_limit(used):
            return failure
        spare = _PATIENT_SECONDS_ON_A_GPU if self._is_gpu else _PATIENT_SECONDS
        end = clock() + (spare if self.settings.fills_the_budget and not is_spared else math.inf)

        def is_too_slow() -> bool:
            return clock() > end + _PATIENT_CALLS * self.best_call()

        if isinstance(result := prepared.verified(build, lambda: give_up() or is_too_slow()), Verified):
            return result
        if result.failure.kind is FailureKind.BUDGET and is_too_slow():
            return Failure(FailureKind.BUDGET, "stopped, since it runs far slower than the best so far")
        # Autoschedulers round sizes up, and take the inputs to be large enough.
        is_curable = result.failure.kind is FailureKind.MISFIT and not recipe.is_probe
        for tree in with_safe_tails(build.tree) if build.tree and is_curable else ():
            if isinstance(cured := prepared.attempt(self.editor.recipe(recipe, tree), give_up), Verified):
                return cured
        return result.failure

    def _require_the_same_outputs(self, recipe: Recipe, result: Verified | Failure) -> None:
        prepared, failure = self.prepared, result if isinstance(result, Failure) else None
        models = map(prepared.builder.model, (recipe, MANUAL))
        if self.manual and not isinstance(result, Failure):
            first, second = (model.definitions if isinstance(model, Model) else model for model in models)
            codes = (result.candidate.code, result.verification, self.manual.candidate.code)
            failure = fault_on_other_data(prepared, *codes) if first != second else None
        if failure and (failure.kind is FailureKind.WRONG or OTHER_ARGUMENTS in failure.message):
            setting = Knobs.of(prepared.builder, {}).describe(recipe.knobs)
            raise TuneError(
                f"A knob may only choose a schedule, and this changes the outputs: {setting}. "
                "Take it out of the knobs. To gate each value by itself, use params= or --halide-args.\n"
                f"Against the generator as it is: {failure.message}"
            )
