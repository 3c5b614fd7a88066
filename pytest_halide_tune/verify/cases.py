"""Makes workloads, and finds their right answers."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.devices.device import unsupported_type_advice
from pytest_halide_tune.frontend.interface import NO_SCHEDULE
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.ir.signature import ArgumentKind, Estimates, Signature, with_estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Case, PreparedVariant, Verified
from pytest_halide_tune.verify.shape_inference import ShapeInference
from pytest_halide_tune.verify.verification import expected_file
from pytest_halide_tune.verify.verifier import UNSCHEDULED_SECONDS, Reference
from pytest_halide_tune.workload import arrays, default_estimates, dtypes, layouts, sizing, workload_data
from pytest_halide_tune.workload.workload import Workload

# Stand-ins for a manual schedule on the CPU, in order of how often they finish quickly.
_CHEAP_RECIPES = (Recipe("Mullapudi2016"), Recipe("Li2018"), Recipe("Adams2019", {"beam_size": "1"}))


@dataclass(frozen=True)
class WorkloadSpec:
    """What the user says of the workload and of its right answer, in their own form."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    estimates: Mapping[str, Any] = field(default_factory=dict)
    sizes: Sequence[Mapping[str, Any]] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    # Names that were given to a whole run, which this pipeline need not have; and whether another is known to.
    optional: Mapping[str, bool] = field(default_factory=dict)

    def fitted_to(self, signature: Signature) -> tuple["WorkloadSpec", list[str]]:
        own = {name for argument in signature.arguments for name in (argument.name, argument.name.partition(".")[0])}
        lacking = self.optional.keys() - own
        inputs, estimates = (
            {k: v for k, v in values.items() if k not in lacking} for values in (self.inputs, self.estimates)
        )
        notes = [
            f"It has no argument {name}, so that was not set." for name in sorted(lacking) if not self.optional[name]
        ]
        return replace(self, inputs=inputs, estimates=estimates), notes


class SavedWorkload(NamedTuple):
    workload: Workload
    # What the user's reference returns, which may decide the outputs' shapes; and what is odd about those.
    expected: dict[str, dtypes.Array] | None
    oddities: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class CaseFactory:
    """Makes cases for one variant, in a folder that the caller clears away."""

    context: RunContext
    tree: SourceTree
    variant: Variant
    folder: Path
    seed: int
    # The generator's own estimates, and a build of it.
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
        builder, for_cpu = context.builder_of(variant, tree), context.builder_of(variant, tree, for_cpu=True)
        manual = builder.build(MANUAL, patient=patient)
        if isinstance(manual, Failure) and not manual.lacks_manual and needs_manual:
            heading, trouble = "" if manual.kind is FailureKind.GENERATOR else "The manual schedule fails: ", ""
            if context.device.is_gpu and isinstance(on_cpu := for_cpu.build(MANUAL), Build):
                trouble = unsupported_type_advice(context.inspector.signature(on_cpu.candidate.code), context.device)
            raise TuneError(f"{heading}{explain(manual)}{trouble}{_unset(builder, manual)}")
        builds = [manual]
        if isinstance(manual, Failure) or _may_estimate_later(
            builder, context.inspector.signature(manual.candidate.code)
        ):
            for recipe in _stand_ins(for_cpu):
                builds.insert(0, for_cpu.build(recipe))
                if isinstance(builds[0], Build):
                    break
        codes = [build.candidate.code for build in builds if isinstance(build, Build)]
        if not codes:
            assert isinstance(builds[0], Failure)
            if builds[0].kind is FailureKind.GENERATOR and not needs_manual:
                raise TuneError(explain(builds[0]))
            raise TuneError(f"It has no manual schedule, and no autoscheduler takes it: {explain(builds[0])}")
        return cls(context, tree, variant, folder, seed, context.inspector.signature(codes[0]), codes[-1], patient)

    @cached_property
    def shape_inference(self) -> ShapeInference:
        return ShapeInference(self.context, self.tree, self.variant, self.declared, self.code)

    @property
    def builder(self) -> VariantBuilder:
        return self.context.builder_of(self.variant, self.tree)

    @property
    def _for_cpu(self) -> VariantBuilder:
        return self.context.builder_of(self.variant, self.tree, for_cpu=True)

    @property
    def is_waited_for(self) -> bool:
        """On a GPU, a manual schedule that is gated need not mean that there is one for the CPU."""
        return self.patient and self.builder.is_unscheduled

    def prepared(self, given: WorkloadSpec) -> PreparedVariant:
        raced = self.from_given(given)
        required = [self.at(sizing.read_estimates(self.declared, size), raced.workload.shape) for size in given.sizes]
        estimates = sizing.changed_estimates(self.declared, raced.workload.shape)
        return PreparedVariant(
            self.context, self.tree, self.variant, estimates, given.tolerance, raced, tuple(required)
        )

    def from_given(self, given: WorkloadSpec) -> Case:
        workload, expected, oddities, notes = self.workload_from(given)
        ours = (buffer for buffer in workload.shape.inputs if buffer.name not in given.inputs)
        seeded = tuple(argument.name for argument in ours if not layouts.overlaps(argument))
        if expected is None:
            return Case(workload, self.default_reference(workload), seeded=seeded, notes=notes)
        for name, array in expected.items():
            np.save(expected_file(workload.folder, name), array)

        def oracle(varied: Mapping[str, Any]) -> dict[str, dtypes.Array]:
            return self._call_reference(given, workload.shape, workload_data.load(workload) | dict(varied))

        reference = Reference("the test's function", workload_data.digest_of(expected), workload.folder, oracle=oracle)
        return Case(workload, reference, oddities, seeded, notes, tuple(given.inputs))

    def workload_from(self, given: WorkloadSpec) -> SavedWorkload:
        given, notes = given.fitted_to(self.declared)
        inputs, on_files = arrays.read_inputs(self.variant.generator, self.declared, given.inputs)
        notes += on_files
        declared, estimates = self._as_given(given, inputs)
        shape = with_estimates(declared, estimates)
        taken = arrays.outputs_taken_by(given.reference, shape)
        # What a reference returns is the shape of an output that has none.
        outputs_are_open = given.reference is not None and not taken
        needed = shape.of_kind(ArgumentKind.SCALAR, ArgumentKind.INPUT) if outputs_are_open else shape.arguments
        if guessed := [argument.name for argument in needed if argument.estimate is None]:
            shape = self.shape_inference.assume(declared, estimates, inputs, self.seed, self.folder)
            notes.append(default_estimates.describe(self.variant.generator, shape, guessed, estimates))
            estimates |= {name: estimate for name, estimate in shape.estimates.items() if name in guessed}
        elif not estimates and given.reference is None:
            estimates = self.shape_inference.cover(shape).estimates
        if outputs_are_open:
            shape = self.shape_inference.with_strides(with_estimates(declared, estimates))
        else:
            shape = self.shape_inference.laid_out(self.shape_inference.with_outputs(declared, estimates))
        notes += _copies(declared, layouts.complete(shape, self.shape_inference.constraints))
        inputs = workload_data.fill(shape, inputs, self.seed, taken)
        if given.reference is None:
            return SavedWorkload(self._save(shape, inputs), None, (), tuple(notes))
        expected = self._call_reference(given, shape, inputs)
        workload = self._save(
            self.shape_inference.laid_out(sizing.with_expected(declared, estimates, expected)), inputs
        )
        return SavedWorkload(
            workload, expected, sizing.surprising_outputs(declared, workload.shape, estimates), tuple(notes)
        )

    def _as_given(self, given: WorkloadSpec, inputs: Mapping[str, Any]) -> tuple[Signature, Estimates]:
        """The generator's arguments with the strides of the user's arrays; and the sizes and scalars that they set."""
        estimates, arguments = sizing.read_estimates(self.declared, given.estimates), []
        for own, argument in zip(
            self.declared.arguments, with_estimates(self.declared, estimates).arguments, strict=True
        ):
            value, is_scalar = inputs.get(own.name), own.kind is ArgumentKind.SCALAR
            if value is not None:
                estimates[own.name] = value if is_scalar else sizing.region(argument, value.shape)
            arguments.append(own if value is None or is_scalar else replace(own, strides=layouts.strides_of(value)))
        return Signature(tuple(arguments)), estimates

    def _call_reference(self, given: WorkloadSpec, shape: Signature, inputs: dict[str, Any]) -> dict[str, dtypes.Array]:
        assert given.reference is not None
        # Whoever gives cupy arrays has written a reference for them.
        as_given = inputs | {name: value for name, value in given.inputs.items() if arrays.is_cupy(value)}
        with self.context.executor.claiming():
            return arrays.call_reference(given.reference, as_given, shape)

    def at(self, estimates: Estimates, shape: Signature, *, manual_only: bool = False) -> Case:
        """`shape` with other estimates, and seeded data."""
        shape = self.shape_inference.laid_out(self.shape_inference.with_outputs(shape, estimates))
        workload = self._save(shape, workload_data.fill(shape, {}, self.seed))
        return Case(workload, self.default_reference(workload, manual_only=manual_only))

    def default_reference(self, workload: Workload, *, manual_only: bool = False) -> Reference:
        failed_candidates = []
        for recipe in itertools.chain([MANUAL], () if manual_only else _stand_ins(self._for_cpu)):
            result = self._reference_from(recipe, workload)
            if isinstance(result, Reference):
                return result
            failed_candidates.append(f"  {_name(recipe)}: {explain(result)}")
            if recipe == MANUAL and result.kind is FailureKind.MISFIT:
                failed_candidates.append(
                    "    Choose shapes that it takes, with inputs=, estimates= or --halide-estimates."
                )
        heading = f"No CPU build can be run on {workload} to serve as the reference:"
        raise TuneError("\n".join([heading, *failed_candidates, *self.shape_inference.about_pointers]))

    def manual(self, prepared: PreparedVariant) -> Verified | FailedCandidate:
        """The manual candidate, unless the generator has no schedule and is too slow without one."""
        if self.builder.is_unscheduled:
            tried = self._reference_from(MANUAL, prepared.raced.workload)
            if isinstance(tried, Failure) and tried.kind is FailureKind.UNSCHEDULED:
                return FailedCandidate(MANUAL, tried)
        return prepared.attempt(MANUAL)

    def _reference_from(self, recipe: Recipe, workload: Workload) -> Reference | Failure:
        context = self.context
        estimates = sizing.changed_estimates(self.declared, self.declared.as_called_on(workload.shape))
        build = replace(self._for_cpu, estimates=estimates).build(recipe)
        if isinstance(build, Failure):
            return build
        seconds = usual = context.runner.limits.seconds
        if recipe == MANUAL and not self.is_waited_for and self._for_cpu.is_unscheduled:
            seconds = min(usual, UNSCHEDULED_SECONDS)
        made = context.verifier.reference(
            f"the {_name(recipe)} schedule on the CPU", build.candidate.code, workload, seconds
        )
        if isinstance(made, Failure) and made.kind is FailureKind.TIMEOUT and seconds < usual:
            return Failure(FailureKind.UNSCHEDULED, f"fully inlined, a call takes over {seconds / 2:g} s")
        return made

    def _save(self, shape: Signature, inputs: Mapping[str, Any]) -> Workload:
        with self.context.executor.claiming():
            return workload_data.save(shape, inputs, self.folder)


def _copies(wished: Signature, shape: Signature) -> list[str]:
    return [
        f"The generator does not take the strides of the array given for {argument.name}, so that was copied."
        for argument, chosen in zip(wished.arguments, shape.arguments, strict=True)
        if argument.strides not in (None, chosen.strides)
    ]


def _unset(builder: VariantBuilder, failure: Failure) -> str:
    """Halide does not always name the parameter that an argument with no type needs."""
    if failure.kind is not FailureKind.GENERATOR:
        return ""
    unset = [name for name in builder.generator.without_defaults if name not in builder.variant.params]
    return f'\nThese have no value: {", ".join(unset)}. Set them like --halide-args="{unset[0]}=...".' if unset else ""


def _may_estimate_later(builder: VariantBuilder, manual: Signature) -> bool:
    """Some generators set their estimates only under an autoscheduler."""
    return not manual.estimated and builder.key(MANUAL) != builder.key(Recipe(NO_SCHEDULE))


def _stand_ins(builder: VariantBuilder) -> Iterator[Recipe]:
    yield from filter(None, [builder.breadth_first()])
    yield from _CHEAP_RECIPES


def _name(recipe: Recipe) -> str:
    return "breadth-first" if recipe.edited else str(recipe)
