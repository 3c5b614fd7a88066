"""Makes workloads, and finds their right answers."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.devices.device import type_trouble
from pytest_halide_tune.generators.sources import SourceTree
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline.signature import ArgumentKind, Estimates, Signature, with_estimates
from pytest_halide_tune.run import elements
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify import arrays, sizing, workloads
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Case, Subject, Verified
from pytest_halide_tune.verify.verification import expected_file
from pytest_halide_tune.verify.verifier import UNSCHEDULED_SECONDS, Reference

# Stand-ins for a manual schedule on the CPU, in order of how often they finish quickly.
_CHEAP_RECIPES = (Recipe("Mullapudi2016"), Recipe("Li2018"), Recipe("Adams2019", {"beam_size": "1"}))
_DATA = (ArgumentKind.SCALAR, ArgumentKind.INPUT)


@dataclass(frozen=True)
class Given:
    """What the user says of the workload and of its right answer, in their own form."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    estimates: Mapping[str, Any] = field(default_factory=dict)
    sizes: Sequence[Mapping[str, Any]] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)


@dataclass(frozen=True)
class CaseFactory:
    """Makes cases for one variant, in a folder that the caller clears away."""

    context: RunContext
    tree: SourceTree
    variant: Variant
    folder: Path
    seed: int
    # The generator's own estimates, and a build that can answer bounds queries.
    declared: Signature
    code: Code
    # A generator with no schedule gets the usual limits, not short ones, since its manual candidate is being gated.
    patient: bool = False

    @classmethod
    def of(
        cls,
        context: RunContext,
        tree: SourceTree,
        variant: Variant,
        folder: Path,
        seed: int,
        *,
        needs_manual: bool = True,
        patient: bool = False,
    ) -> "CaseFactory":
        manual = context.builder.build(tree, variant, MANUAL, context.device.target, patient=patient)
        if isinstance(manual, Failure) and not manual.lacks_manual and needs_manual:
            subject, trouble = "" if manual.kind is FailureKind.GENERATOR else "The manual schedule fails: ", ""
            on_cpu = (
                context.builder.build(tree, variant, MANUAL, context.device.cpu_target)
                if context.device.is_gpu
                else None
            )
            if isinstance(on_cpu, Build):
                trouble = type_trouble(context.runner.signature(on_cpu.candidate.code), context.device)
            raise TuneError(f"{subject}{explain(manual)}{trouble}")
        builds = [manual]
        if isinstance(manual, Failure) or not context.runner.signature(manual.candidate.code).estimated:
            # Some generators set their estimates only under an autoscheduler.
            for recipe in _stand_ins(context, tree, variant):
                builds.insert(0, context.builder.build(tree, variant, recipe, context.device.cpu_target))
                if isinstance(builds[0], Build):
                    break
        codes = [build.candidate.code for build in builds if isinstance(build, Build)]
        if not codes:
            assert isinstance(builds[0], Failure)
            if builds[0].kind is FailureKind.GENERATOR and not needs_manual:
                raise TuneError(explain(builds[0]))
            raise TuneError(f"It has no manual schedule, and no autoscheduler takes it: {explain(builds[0])}")
        return cls(context, tree, variant, folder, seed, context.runner.signature(codes[0]), codes[-1], patient)

    @property
    def is_waited_for(self) -> bool:
        """On a GPU, a manual schedule that is gated need not mean that there is one for the CPU."""
        target = self.context.device.target
        return self.patient and self.context.builder.is_unscheduled(self.tree, self.variant, target)

    def subject(self, given: Given) -> Subject:
        raced = self.from_given(given)
        required = [self.at(sizing.read_estimates(self.declared, size), raced.workload.shape) for size in given.sizes]
        estimates = sizing.changed_estimates(self.declared, raced.workload.shape)
        return Subject(self.context, self.tree, self.variant, estimates, given.tolerance, raced, tuple(required))

    def from_given(self, given: Given) -> Case:
        workload, expected, oddities = self.workload_from(given)
        seeded = tuple(one.name for one in workload.shape.of_kind(ArgumentKind.INPUT) if one.name not in given.inputs)
        if expected is None:
            return Case(workload, self.default_reference(workload), seeded=seeded)
        for name, array in expected.items():
            np.save(expected_file(workload.folder, name), array)

        def oracle(varied: Mapping[str, elements.Array]) -> dict[str, elements.Array]:
            return self._call_reference(given, workload.shape, workloads.load(workload) | dict(varied))

        reference = Reference("the test's function", workloads.digest_of(expected), workload.folder, oracle=oracle)
        return Case(workload, reference, oddities, seeded)

    def workload_from(self, given: Given) -> tuple[Workload, dict[str, elements.Array] | None, tuple[str, ...]]:
        """With what the user's reference returns, which may decide the outputs' shapes, and what is odd about those."""
        estimates = sizing.read_estimates(self.declared, given.estimates)
        inputs = arrays.read_inputs(self.declared, given.inputs)
        for argument in with_estimates(self.declared, estimates).arguments:
            if (value := inputs.get(argument.name)) is not None:
                is_scalar = argument.kind is ArgumentKind.SCALAR
                estimates[argument.name] = value if is_scalar else sizing.region(argument, value.shape)
        shape = with_estimates(self.declared, estimates)
        # Outputs may follow from what the user gave, but are never made up from nothing.
        sizing.require_estimates(shape.of_kind(*_DATA) if estimates else list(shape.arguments))
        if not estimates and given.reference is None:
            shape = self.context.runner.cover(self.code, shape)
            estimates = {one.name: one.region for one in shape.arguments if one.region is not None}
        if taken := arrays.outputs_taken_by(given.reference, shape):
            shape = self._with_outputs(self.declared, estimates)
        inputs = workloads.fill(shape, inputs, self.seed, taken)
        if given.reference is None:
            return self._save(self._with_outputs(self.declared, estimates), inputs), None, ()
        expected = self._call_reference(given, shape, inputs)
        workload = self._save(sizing.with_expected(self.declared, estimates, expected), inputs)
        return workload, expected, sizing.surprising_outputs(self.declared, workload.shape, estimates)

    def _call_reference(self, given: Given, shape: Signature, inputs: dict[str, Any]) -> dict[str, elements.Array]:
        assert given.reference is not None
        # Whoever gives cupy arrays has written a reference for them.
        as_given = inputs | {name: value for name, value in given.inputs.items() if arrays.is_cupy(value)}
        with self.context.executor.claiming():
            return arrays.call_reference(given.reference, as_given, shape)

    def at(self, estimates: Estimates, shape: Signature, *, manual_only: bool = False) -> Case:
        """`shape` with other estimates, and seeded data."""
        workload = self.seeded(self._with_outputs(shape, estimates))
        return Case(workload, self.default_reference(workload, manual_only=manual_only))

    def seeded(self, shape: Signature) -> Workload:
        return self._save(shape, workloads.fill(shape, {}, self.seed))

    def default_reference(self, workload: Workload, *, manual_only: bool = False) -> Reference:
        setbacks = []
        for recipe in itertools.chain(
            [MANUAL], () if manual_only else _stand_ins(self.context, self.tree, self.variant)
        ):
            result = self._reference_from(recipe, workload)
            if isinstance(result, Reference):
                return result
            setbacks.append(f"  {_name(recipe)}: {explain(result)}")
            if recipe == MANUAL and result.kind is FailureKind.MISFIT:
                setbacks.append("    Choose shapes that it takes, with inputs=, estimates= or halide_estimates.")
        raise TuneError("\n".join([f"No CPU build can be run on {workload} to serve as the reference:", *setbacks]))

    def manual(self, subject: Subject) -> Verified | Setback:
        """The manual candidate, unless the generator has no schedule and is too slow without one."""
        if self.context.builder.is_unscheduled(self.tree, self.variant, self.context.device.target):
            tried = self._reference_from(MANUAL, subject.raced.workload)
            if isinstance(tried, Failure) and tried.kind is FailureKind.UNSCHEDULED:
                return Setback(MANUAL, tried)
        return subject.attempt(MANUAL)

    def _reference_from(self, recipe: Recipe, workload: Workload) -> Reference | Failure:
        context, target = self.context, self.context.device.cpu_target
        estimates = sizing.changed_estimates(self.declared, self.declared.as_called_on(workload.shape))
        build = context.builder.build(self.tree, self.variant, recipe, target, estimates)
        if isinstance(build, Failure):
            return build
        seconds = usual = context.runner.limits.seconds
        if (
            recipe == MANUAL
            and not self.is_waited_for
            and context.builder.is_unscheduled(self.tree, self.variant, target)
        ):
            seconds = min(usual, UNSCHEDULED_SECONDS)
        made = context.verifier.reference(
            f"the {_name(recipe)} schedule on the CPU", build.candidate.code, workload, seconds
        )
        if isinstance(made, Failure) and made.kind is FailureKind.TIMEOUT and seconds < usual:
            return Failure(FailureKind.UNSCHEDULED, f"fully inlined, a call takes over {seconds / 2:g} s")
        return made

    def _with_outputs(self, before: Signature, estimates: Estimates) -> Signature:
        shape = with_estimates(before, estimates)
        guesses: Estimates = {
            output.name: guess
            for output in shape.of_kind(ArgumentKind.OUTPUT)
            if output.name not in estimates and (output.region is None or sizing.inputs_differ(before, shape))
            if (guess := sizing.guess_output(output, before, shape))
        }
        shape = with_estimates(shape, guesses)
        sizing.require_estimates(list(shape.arguments))
        return self.context.runner.fit(self.code, shape, list(guesses)) if guesses else shape

    def _save(self, shape: Signature, inputs: Mapping[str, Any]) -> Workload:
        with self.context.executor.claiming():
            return workloads.save(shape, inputs, self.folder)


def _stand_ins(context: RunContext, tree: SourceTree, variant: Variant) -> Iterator[Recipe]:
    yield from filter(None, [context.builder.breadth_first(tree, variant, context.device.cpu_target)])
    yield from _CHEAP_RECIPES


def _name(recipe: Recipe) -> str:
    return "breadth-first" if recipe.edited else str(recipe)
