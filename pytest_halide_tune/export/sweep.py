"""Holds code to the fallback's outputs, at shapes that nobody asked for."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export import shapes
from pytest_halide_tune.export.export_input import ExportInput, seeded_case
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.workload.workload import describe_shape


@dataclass(frozen=True)
class Trial:
    # False if the fallback does not run there itself. Then nothing is asked of other code.
    counts: bool
    failure: Failure | None = None

    @property
    def passed(self) -> bool:
        return self.counts and self.failure is None


@dataclass(frozen=True)
class Sweep:
    context: RunContext
    export_input: ExportInput
    # The fallback, built to check its arguments and to answer bounds queries.
    standard: Code

    def around(self, tuned: Signature) -> list[Signature]:
        """`tuned` has its strides."""
        cropped = self._settled([shapes.crop(tuned)])
        found = [
            *self.like(tuned, shapes.sweep(tuned, str(self.export_input.variant))),
            shapes.laid_out_like(tuned, tuned, padded=True),
            *(shape for shape in cropped if _fits_in(shape, tuned)),
        ]
        return [shape for shape in dict.fromkeys(found) if shape != tuned]

    def like(self, tuned: Signature, wishes: Sequence[Signature]) -> list[Signature]:
        return [shapes.laid_out_like(tuned, shape) for shape in self._settled(wishes)]

    def trials(self, code: Code, some: Sequence[Signature]) -> list[Trial]:
        return self.context.executor.map(lambda shape: self._trial(code, shape), some)

    def _settled(self, wishes: Sequence[Signature]) -> list[Signature]:
        return self.context.inspector.nearest_valid(self.standard, wishes)

    def _trial(self, code: Code, shape: Signature) -> Trial:
        context, export_input = self.context, self.export_input
        key = [code, self.standard, describe_shape(shape), export_input.tolerance, context.device_kind]
        if (found := context.store.cache.get(Trial, key)) is None:
            try:
                with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
                    case = seeded_case(context.verifier, self.standard, shape, Path(folder))
                    checked = export_input.prepared(context, case).check(code, case)
                found = Trial(True, replace(checked, stage="") if isinstance(checked, Failure) else None)
            except TuneError:
                found = Trial(False)
            context.store.cache.put(key, found)
        return found


def _fits_in(shape: Signature, tuned: Signature) -> bool:
    return all(
        span.extent <= most.extent
        for argument, other in zip(shape.arguments, tuned.arguments, strict=True)
        for span, most in zip(argument.region or (), other.region or (), strict=True)
    )
