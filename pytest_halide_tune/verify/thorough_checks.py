"""The checks that are too slow for every candidate of a search, and that each gated one must pass."""

from collections.abc import Iterator

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Scalar
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.comparison import ROUNDING_UNIT
from pytest_halide_tune.verify.other_data import OtherData
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.verify.second_opinion import plain_code
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.verify.verifier import Oracle
from pytest_halide_tune.workload import layouts, specializations
from pytest_halide_tune.workload.variations import DataKind, Domain, Variation, held_value, other_value

_LONG_REDUCTION = 64
# For each scalar.
_MOST_BRANCHES = 8


def verify_thoroughly(
    prepared: PreparedVariant, code: Code, verification: Verification, standard: Code | None = None
) -> Failure | None:
    failure = prepared.context.verifier.nondeterminism(code, prepared.raced.workload, verification)
    for variation in _Inputs(prepared, code).ties():
        failure = failure or OtherData(prepared, code, verification, variation, code).nondeterminism()
    return failure or fault_on_other_data(prepared, code, verification, standard)


def fault_on_other_data(
    prepared: PreparedVariant, code: Code, verification: Verification, standard: Code | None
) -> Failure | None:
    """A tuned schedule has a `standard`: the code that it would replace, or else a plain build.

    The reference is asked only about data that the user left to us, since it may be meant for no other. The standard
    is the same algorithm, and can be asked about any.
    """
    inputs, reference = _Inputs(prepared, code), prepared.raced.reference
    if found := _first_difference(prepared, code, verification, reference.oracle, inputs.ours()):
        advice = "If the pipeline is not meant for such data, give your own with inputs=."
        return Failure(FailureKind.WRONG, f"{found} The reference is {reference.origin}. {advice}")
    plain = _agreeing_plain_code(prepared) if reference.oracle == code and any(inputs.other_branches()) else None
    if found := _first_difference(prepared, code, verification, plain, inputs.other_branches()):
        return Failure(FailureKind.WRONG, f"{found} The reference is the breadth-first schedule.")
    if found := _first_difference(prepared, code, verification, standard, inputs.any()):
        return Failure(FailureKind.WRONG, f"{found} The reference is the schedule that it would replace.")
    return None


def _agreeing_plain_code(prepared: PreparedVariant) -> Code | None:
    """Judges the other branches of a manual schedule that is its own reference. None where rounding is amplified."""
    plain = plain_code(prepared)
    return plain if plain and isinstance(prepared.check(plain, prepared.raced), Verification) else None


def _first_difference(
    prepared: PreparedVariant,
    code: Code,
    verification: Verification,
    oracle: Oracle | None,
    variations: Iterator[Variation],
) -> str:
    if oracle is None or oracle == code:
        return ""
    for variation in variations:
        prepared.context.say(f"checking the outputs on test data with {variation}")
        finding = OtherData(prepared, code, verification, variation, oracle).finding()
        if finding.difference:
            return f"with {variation}: {finding.difference}"
        # A radius that no longer fits must not hide the other scalars.
        if finding.is_refused and (found := _first_difference(prepared, code, verification, oracle, variation.parts())):
            return found
    return ""


class _Inputs:
    """The ways to vary a workload."""

    def __init__(self, prepared: PreparedVariant, code: Code) -> None:
        case, shape = prepared.raced, prepared.raced.workload.shape
        self._case, self._model = case, prepared.builder.any_model
        self._declared = prepared.context.inspector.declared(code)
        buffers = [buffer for buffer in shape.inputs if not layouts.overlaps(buffer)]
        self._domains = {buffer: Domain.of(buffer.type, is_confined=self._is_confined(buffer)) for buffer in buffers}
        self._seeded = {argument: domain for argument, domain in self._domains.items() if argument.name in case.seeded}
        # Another radius could take code without checks outside its buffers.
        is_checked = "no_asserts" not in self._declared.target
        self._scalars = [
            scalar for scalar in shape.of_kind(ArgumentKind.SCALAR) if is_checked or "float" in scalar.type
        ]

    def ours(self) -> Iterator[Variation]:
        is_wider = any(
            domain != Domain.of(argument.type, is_confined=True) for argument, domain in self._seeded.items()
        )
        kinds = [DataKind.SIGNS] * is_wider + [DataKind.EXTREMES, DataKind.FLAT]
        kinds += [DataKind.HIGHEST, DataKind.ZEROS] * any(
            extent >= _LONG_REDUCTION for extent in _reductions(self._model)
        )
        yield from (Variation(kind, self._seeded) for kind in kinds if self._seeded)
        free = [
            scalar for scalar in self._scalars if scalar.name not in self._case.chosen and not self._is_confined(scalar)
        ]
        if scalars := self._other_scalars(free, 1):
            yield Variation(DataKind.OTHER, self._seeded, scalars)
        yield from self.other_branches()

    def other_branches(self) -> Iterator[Variation]:
        """A scalar that a specialization tests is meant to take other values, whatever it feeds."""
        model, case = self._model, self._case
        for scalar in self._scalars:
            if model and (scalar.name not in case.chosen or isinstance(case.reference.oracle, Code)):
                values = specializations.other_branches(model, case.workload.shape, scalar.name)
                held = (held_value(scalar, self._declared.ranges.get(scalar.name), value) for value in values)
                others = [value for value in dict.fromkeys(held) if value is not None][:_MOST_BRANCHES]
                yield from (Variation(DataKind.OTHER, self._seeded, {scalar.name: value}) for value in others)

    def any(self) -> Iterator[Variation]:
        ways = [scalars for way in (1, -1) if (scalars := self._other_scalars(self._scalars, way))]
        for scalars in ways or [{}] * (self._seeded != self._domains):
            yield Variation(DataKind.OTHER, self._domains, scalars)
        yield from self.ties()
        floats = {argument: domain for argument, domain in self._domains.items() if argument.type in ROUNDING_UNIT}
        if floats and "strict_float" in self._declared.target:
            yield Variation(DataKind.NANS, floats)

    def ties(self) -> Iterator[Variation]:
        """In one input at a time: a tie among keys goes unseen if the labels are all alike too."""
        if self._model is None or _reductions(self._model):
            yield from (Variation(DataKind.TIES, {argument: domain}) for argument, domain in self._domains.items())

    def _is_confined(self, argument: Argument) -> bool:
        return self._model is None or self._model.is_confined(argument.name)

    def _other_scalars(self, scalars: list[Argument], way: int) -> dict[str, Scalar]:
        values = {
            argument: other_value(argument, self._declared.ranges.get(argument.name), way, place)
            for place, argument in enumerate(scalars)
        }
        return {argument.name: value for argument, value in values.items() if value != argument.value}


def _reductions(model: Model | None) -> list[int]:
    stages = [stage for func in (model.funcs if model else ()) for stage in func.updates]
    return [loop.extent or _LONG_REDUCTION for stage in stages for loop in stage.reduction]
