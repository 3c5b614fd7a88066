"""Settles a workload's shapes, scalars and strides, by asking the pipeline what it needs."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.frontend import targets
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.constraints import Constraints
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import ArgumentKind, Estimates, Signature, with_estimates
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.workload import default_estimates, layouts, sizing, workload_data
from pytest_halide_tune.workload.workload import describe_shape

# For the two calls that show whether what was assumed will do.
_TRIAL_SECONDS = 10.0
_MOST_QUERIES = 4
_AXES = "Dimension 0 is the last axis, so an array for (x, y, c) is channels by height by width."


@dataclass(frozen=True)
class ShapeInference:
    context: RunContext
    tree: SourceTree
    variant: Variant
    # The generator's own estimates, and a build of it.
    declared: Signature
    code: Code

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints.of(self._model, self.declared) if self._model else Constraints()

    @cached_property
    def _model(self) -> Model | None:
        """Manual's, whose constraints may be stricter than those that it sets under an autoscheduler."""
        return self.context.builder_of(self.variant, self.tree).any_model

    @property
    def about_pointers(self) -> list[str]:
        """For a pipeline that can't be run."""
        arguments = self.context.inspector.declared(self.code).arguments
        names = [
            argument.name for argument in arguments if argument.type == abi.HANDLE and argument.name != "__user_context"
        ]
        cure = "If it needs what they point to, pass that as a buffer or a scalar."
        return [f"These pointers are null in every call: {', '.join(names)}. {cure}"] if names else []

    def cover(self, shape: Signature) -> Signature:
        return self.context.inspector.cover(self._answering, shape)

    def with_outputs(self, before: Signature, estimates: Estimates) -> Signature:
        """The outputs that `estimates` leaves out follow the inputs."""
        shape = with_estimates(before, estimates)
        if not (guesses := sizing.following_outputs(before, estimates)):
            return shape
        guessed = self.constraints.conform(with_estimates(shape, guesses), guesses)
        return self.context.inspector.fit(self._answering, guessed, list(guesses))

    def laid_out(self, shape: Signature) -> Signature:
        """Raises `TuneError` if the generator does not allow its sizes, which a build without checks would not say."""
        self._require_allowed(layouts.complete(shape, self.constraints))
        return self.with_strides(shape)

    def _require_allowed(self, shape: Signature) -> None:
        if breaches := self.constraints.breaches(shape):
            raise TuneError(
                f"The workload, {describe_shape(shape)}, does not fit the generator's constraints: "
                f"{'; '.join(breaches)}. {_AXES} Choose shapes that it takes, with inputs=, estimates=, "
                "--halide-input or --halide-estimates."
            )

    def with_strides(self, shape: Signature) -> Signature:
        # A bounds query is passed on to extern stages, and gives no strides if one of them refuses it.
        has_externs = self._model is not None and any(func.extern_function for func in self._model.funcs)
        can_be_asked = "no_bounds_query" not in self._target and not has_externs
        return layouts.choose(shape, self.constraints, can_be_asked=can_be_asked)

    def assume(
        self, before: Signature, estimates: Estimates, inputs: Mapping[str, Any], seed: int, folder: Path
    ) -> Signature:
        """Fills in what has no estimate, with the first values that the pipeline runs on."""
        following = sizing.following_outputs(before, estimates)
        shape = with_estimates(before, estimates | following)
        missing = [argument.name for argument in shape.arguments if argument.estimate is None]
        given = (replace(buffer, strides=None) for buffer in shape.inputs if buffer.name in inputs)
        self._require_allowed(Signature(tuple(given)))
        self.context.say("choosing a workload")
        refused: list[tuple[Signature, str]] = []
        too_slow: list[list[Any]] = []
        for chosen in default_estimates.candidate_estimates(
            shape, self.context.inspector.declared(self.code).ranges, self.constraints
        ):
            if (regions := [estimate for estimate in chosen.values() if isinstance(estimate, tuple)]) in too_slow:
                continue
            tried = self._as_demanded(with_estimates(shape, chosen), [*missing, *following])
            failure = self._trial(tried, inputs, seed, folder)
            for _ in range(_MOST_QUERIES):
                if failure and (cut := default_estimates.within_the_bound(tried, missing, failure.message)):
                    tried = self._as_demanded(with_estimates(tried, cut), [*missing, *following])
                    failure = self._trial(tried, inputs, seed, folder)
            if failure is None:
                return tried
            too_slow += [regions] * (failure.kind is FailureKind.TIMEOUT and bool(regions))
            refused.append((tried, failure.message if failure.kind is FailureKind.MISFIT else explain(failure)))
        first, why = refused[0]
        lines = [
            f"There is no estimate for {', '.join(missing)}, and nothing that was tried will do. With "
            f"{describe_shape(first)}: {why}",
            default_estimates.how_to_set(
                self.variant.generator, next(argument for argument in first.arguments if argument.name in missing)
            ),
        ]
        if short := [name for name in inputs if f"it needs {name} to cover" in why]:
            lines[1] = f"What was given for {short[0]} may be too small, or in another order. {_AXES}"
        raise TuneError("\n".join([*lines, *self.about_pointers]))

    def _as_demanded(self, shape: Signature, missing: Collection[str]) -> Signature:
        inspector, buffers = self.context.inspector, shape.of_kind(ArgumentKind.INPUT, ArgumentKind.OUTPUT)
        free = [buffer.name for buffer in buffers if buffer.name in missing]
        shape = self.constraints.conform(shape, free)
        outputs = [output.name for output in shape.outputs if output.name in free and output.region]
        if outputs and any(buffer.name not in free for buffer in shape.inputs):
            shape = inspector.fit(self._answering, shape, outputs)
        for _ in range(_MOST_QUERIES if free else 0):
            before, shape = shape, self.constraints.conform(inspector.infer(self._answering, shape, free), free)
            if shape == before:
                break
        return shape

    def _trial(self, shape: Signature, inputs: Mapping[str, Any], seed: int, folder: Path) -> Failure | None:
        try:
            shape = self.laid_out(shape)
            with self.context.executor.claiming():
                workload = workload_data.save(shape, workload_data.fill(shape, inputs, seed), folder)
        except TuneError as error:
            return Failure(FailureKind.MISFIT, str(error))
        seconds = min(_TRIAL_SECONDS, self.context.runner.limits.seconds)
        ran = self._checked and self.context.verifier.reference("a trial", self._checked, workload, seconds)
        shutil.rmtree(workload.folder)
        return ran if isinstance(ran, Failure) else None

    @property
    def _target(self) -> str:
        return self.tree.target_for(self.variant, self.context.device.cpu_target)

    @property
    def _answering(self) -> Code:
        """A build that answers bounds queries."""
        return self.code if self._target == targets.with_checks(self._target) else self._checked or self.code

    @cached_property
    def _checked(self) -> Code | None:
        """For the CPU, with its checks, and soon done."""
        tree = self.tree if self._target == targets.with_checks(self._target) else replace(self.tree, keeps_checks=True)
        builder = VariantBuilder(
            self.context.builder, tree, self.variant, targets.with_checks(self.context.device.cpu_target)
        )
        recipes = [MANUAL, *filter(None, [builder.breadth_first()])]
        builds = map(builder.build, recipes[::-1] if builder.is_unscheduled else recipes)
        return next((result.candidate.code for result in builds if isinstance(result, Build)), None)
