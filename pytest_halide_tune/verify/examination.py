"""The checks that are too slow for every candidate of a search, and that each gated one must pass."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.signature import Argument, ArgumentKind, shape_of
from pytest_halide_tune.run.elements import Array
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify import workloads
from pytest_halide_tune.verify.comparison import ROUNDING_UNIT, describe_difference, wrong_values
from pytest_halide_tune.verify.data_kinds import Domain, Kind
from pytest_halide_tune.verify.subject import Subject
from pytest_halide_tune.verify.verification import Verification

_LONG_REDUCTION = 64
# A value may be off by this many times as much as nudging the inputs moves it.
_SPREAD_MARGIN = 4
_OVERFLOW_MARGIN = 16
_SENTINEL = np.float64(1e15)


@dataclass(frozen=True)
class Finding:
    """For one kind of data. Empty if the candidate was right, or the pipeline is undefined there."""

    difference: str = ""


def examine(subject: Subject, code: Code, verification: Verification) -> Failure | None:
    failure = subject.context.verifier.unsteadiness(code, subject.raced.workload, verification)
    return failure or fault_on_other_data(subject, code, verification)


def fault_on_other_data(subject: Subject, code: Code, verification: Verification) -> Failure | None:
    case, model = subject.raced, subject.algorithm
    if case.reference.oracle in (None, code) or not case.seeded:
        return None
    inputs = [one for one in case.workload.shape.arguments if one.name in case.seeded]
    domains = {one: Domain.of(one.type, is_confined=model is None or model.is_confined(one.name)) for one in inputs}
    for kind in _kinds(domains, model):
        subject.context.say(f"verifying on {kind.value}")
        if difference := _OtherData(subject, kind, domains).finding(code, verification).difference:
            return Failure(
                FailureKind.WRONG,
                f"with {kind.value} in {', '.join(case.seeded)}: {difference} The reference is "
                f"{case.reference.origin}. If the pipeline is not meant for such data, give your own with inputs=.",
            )
    return None


def _kinds(domains: Mapping[Argument, Domain], model: Model | None) -> list[Kind]:
    is_wider = any(domain != Domain.of(one.type, is_confined=True) for one, domain in domains.items())
    stages = [stage for func in (model.funcs if model else ()) for stage in func.updates]
    is_long = any((loop.extent or _LONG_REDUCTION) >= _LONG_REDUCTION for stage in stages for loop in stage.reduction)
    return [Kind.SIGNS] * is_wider + [Kind.EXTREMES, Kind.FLAT] + [Kind.HIGHEST, Kind.ZEROS] * is_long


@dataclass(frozen=True)
class _OtherData:
    """Such data is full of ties and cancellations, so a difference counts only if no nudge of it explains that."""

    subject: Subject
    kind: Kind
    domains: Mapping[Argument, Domain]

    def finding(self, code: Code, verification: Verification) -> Finding:
        context, case = self.subject.context, self.subject.raced
        key = [code, case.workload.digest, self.kind, list(self.domains.values()), verification.tolerance]
        key += [context.device.name, context.device.hardware.driver, case.reference.digest]
        # A function may have changed on this data alone, so it is always asked.
        if isinstance(case.reference.oracle, Code) and (cached := context.store.cache.get(Finding, key)):
            return cached
        data = {
            one.name: domain.draw(self.kind, shape_of(one.region or ()), np.random.default_rng([*one.name.encode()]))
            for one, domain in self.domains.items()
        }
        expected = self._expected(data)
        if expected and not isinstance(case.reference.oracle, Code):
            key.append(workloads.digest_of(expected))
        if (found := context.store.cache.get(Finding, key)) is None:
            found = Finding(self._difference(code, verification, data, expected) if expected else "")
            context.store.cache.put(key, found)
        return found

    def _difference(
        self, code: Code, verification: Verification, data: dict[str, Array], expected: dict[str, Array]
    ) -> str:
        with self._workload(data) as workload:
            got = self.subject.context.verifier.outputs(code, workload)
        if isinstance(got, Failure):
            # A requirement that refuses the data is no fault, nor are denormals that take for ever.
            return "" if got.kind in (FailureKind.MISFIT, FailureKind.TIMEOUT) else f"{got}."
        nudged: list[dict[str, Array]] = []
        for output in workload.shape.of_kind(ArgumentKind.OUTPUT):
            ours, theirs = got[output.name], expected[output.name]
            rtol, atol = _tolerances(output, theirs, verification, workload)
            if not (wrong := np.array(wrong_values(ours, theirs, rtol, atol) & _is_defined(theirs))).any():
                continue
            if output.type in ROUNDING_UNIT or output.name in verification.tolerance.noise:
                nudged = nudged or self._nudged(data)
                unexplained = _beyond_spread(
                    ours[wrong], theirs[wrong], [one[output.name][wrong] for one in nudged], atol
                )
                # Two nudges don't reach every way in which a tie of many can fall.
                if unexplained.mean() <= 0.5:
                    continue
                wrong[wrong.copy()] = unexplained
            return describe_difference(output.name, wrong, ours, theirs, rtol, atol)
        return ""

    def _nudged(self, data: dict[str, Array]) -> list[dict[str, Array]]:
        rng = np.random.default_rng(0)
        pairs = {one.name: domain.nudged(data[one.name], rng) for one, domain in self.domains.items()}
        return list(filter(None, (self._expected({name: pair[way] for name, pair in pairs.items()}) for way in (0, 1))))

    def _expected(self, data: dict[str, Array]) -> dict[str, Array]:
        """Empty where the reference refuses the data."""
        oracle, shape = self.subject.raced.reference.oracle, self.subject.raced.workload.shape
        if isinstance(oracle, Code):
            with self._workload(data) as workload:
                found = self.subject.context.verifier.outputs(oracle, workload)
            return {} if isinstance(found, Failure) else found
        assert oracle
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                returned = oracle(data)
        except Exception:
            return {}
        fits = all(returned[one.name].shape == shape_of(one.region or ()) for one in shape.of_kind(ArgumentKind.OUTPUT))
        return returned if fits else {}

    @contextmanager
    def _workload(self, data: dict[str, Array]) -> Iterator[Workload]:
        raced = self.subject.raced.workload
        with self.subject.context.executor.claiming():
            workload = workloads.save(raced.shape, workloads.load(raced) | data, raced.folder)
        try:
            yield workload
        finally:
            shutil.rmtree(workload.folder)


def _is_defined(expected: Array) -> Array:
    """Whether a float overflows on the way to a value near its largest depends on the order of the arithmetic."""
    if expected.dtype.kind != "f":
        return np.ones_like(expected, bool)
    return np.asarray(np.abs(expected) < np.finfo(expected.dtype).max / _OVERFLOW_MARGIN)


def _tolerances(
    output: Argument, expected: Array, verification: Verification, workload: Workload
) -> tuple[float, float]:
    """Looser than on seeded data: equal terms round the same way, and so do all the pixels of a flat region."""
    tolerance, fan_in = verification.tolerance, workload.fan_in(output)
    if output.type not in ROUNDING_UNIT:
        noise = tolerance.noise.get(output.name)
        return replace(tolerance, atol=noise.slack if noise and tolerance.atol is None else tolerance.atol).resolve(
            output.type, 0, 1
        )
    sizes = np.abs(expected)
    rtol, atol = tolerance.resolve(output.type, float(np.max(sizes, where=sizes < _SENTINEL, initial=0)), fan_in)
    return max(rtol, min(fan_in * ROUNDING_UNIT[output.type], 1)), atol


def _beyond_spread(got: Array, expected: Array, nudged: list[Array], atol: float) -> Array:
    centre = expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        spread = np.max([np.zeros_like(centre), *(np.abs(one - centre) for one in nudged)], axis=0)
        return np.asarray(np.isfinite(spread) & ~(np.abs(got - centre) <= atol + _SPREAD_MARGIN * spread))
