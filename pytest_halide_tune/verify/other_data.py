"""Holds a candidate to an oracle on one variation of the workload."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.ir.signature import Argument, with_estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.comparison import ROUNDING_UNIT, Tolerance, describe_difference, wrong_values
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.verify.verification import Verification
from pytest_halide_tune.verify.verifier import Oracle
from pytest_halide_tune.workload import workload_data
from pytest_halide_tune.workload.dtypes import Array
from pytest_halide_tune.workload.variations import DataKind, Domain, Variation
from pytest_halide_tune.workload.workload import Workload

# A value may be off by this many times as much as nudging the inputs moves it.
_SPREAD_MARGIN = 4
_OVERFLOW_MARGIN = 16
_SENTINEL = np.float64(1e15)


@dataclass(frozen=True)
class Finding:
    """Empty if the candidate was right, or the pipeline is undefined there."""

    difference: str = ""
    # The oracle does not take the data, or ignores some of it.
    is_refused: bool = False


@dataclass(frozen=True)
class OtherData:
    """Such data is full of ties and cancellations, so a difference counts only if no nudge of it explains that."""

    prepared: PreparedVariant
    code: Code
    verification: Verification
    variation: Variation
    oracle: Oracle

    def finding(self) -> Finding:
        cache, is_code = self.prepared.context.store.cache, isinstance(self.oracle, Code)
        key = [*self._key(), self.oracle if is_code else None]
        # A function may have changed on this data alone, so it is always asked.
        if is_code and (cached := cache.get(Finding, key)):
            return cached
        data = self.variation.draw()
        expected = self._expected(data)
        if expected and not is_code:
            if self.variation.scalars and self._ignores_the_scalars(data, expected):
                return Finding(is_refused=True)
            key.append(workload_data.digest_of(expected))
        if (found := cache.get(Finding, key)) is None:
            found = Finding(self._difference(data, expected) if expected else "", not expected)
            cache.put(key, found)
        return found

    def nondeterminism(self) -> Failure | None:
        context, key = self.prepared.context, [*self._key(), "repeated"]
        if (found := context.store.cache.get(Finding, key)) is None:
            context.say(f"looking for data races, on test data with {self.variation}")
            with self._workload(self.variation.draw()) as workload:
                failure = context.verifier.nondeterminism(self.code, workload, self.verification)
            found = Finding(failure.message if failure and failure.kind is FailureKind.WRONG else "")
            context.store.cache.put(key, found)
        return Failure(FailureKind.WRONG, f"with {self.variation}: {found.difference}") if found.difference else None

    def _key(self) -> list[object]:
        device, variation = self.prepared.context.device, self.variation
        data = [self.prepared.raced.workload.digest, str(variation), list(variation.domains.values())]
        return [self.code, *data, self.verification.tolerance, device.name, device.hardware.driver]

    def _ignores_the_scalars(self, data: dict[str, Array], expected: dict[str, Array]) -> bool:
        """A function may have the estimates written into it."""
        for name in self.variation.scalars:
            others = {other: value for other, value in self.variation.scalars.items() if other != name}
            without = replace(self, variation=replace(self.variation, scalars=others))._expected(data)
            if workload_data.digest_of(without) == workload_data.digest_of(expected):
                return True
        return False

    def _difference(self, data: dict[str, Array], expected: dict[str, Array]) -> str:
        with self._workload(data) as workload:
            got = self.prepared.context.verifier.outputs(self.code, workload)
        if isinstance(got, Failure):
            # A requirement that refuses the data is no fault, nor are denormals that take for ever.
            return "" if got.kind in (FailureKind.MISFIT, FailureKind.TIMEOUT) else f"{got}."
        nudged: list[dict[str, Array]] = []
        for output in workload.shape.outputs:
            ours, theirs = got[output.name], expected[output.name]
            rtol, atol = _tolerances(output, theirs, self.verification.tolerance, workload)
            if self.variation.kind is DataKind.NANS and (wrong := np.array(np.isnan(ours) != np.isnan(theirs))).any():
                return describe_difference(output.name, wrong, ours, theirs, rtol, atol)
            if not (wrong := np.array(wrong_values(ours, theirs, rtol, atol) & _is_defined(theirs))).any():
                continue
            if output.type in ROUNDING_UNIT or output.name in self.verification.tolerance.noise:
                nudged = nudged or self._nudged(data)
                unexplained = _beyond_spread(
                    ours[wrong], theirs[wrong], [outputs[output.name][wrong] for outputs in nudged], atol
                )
                # Two nudges don't reach every way in which a tie of many can fall.
                if unexplained.mean() <= 0.5:
                    continue
                wrong[wrong.copy()] = unexplained
            return describe_difference(output.name, wrong, ours, theirs, rtol, atol)
        return ""

    def _nudged(self, data: dict[str, Array]) -> list[dict[str, Array]]:
        variation, raced = self.variation, self.prepared.raced.workload
        if variation.scalars:  # They may put a threshold on a value of the user's own inputs.
            own = workload_data.load(raced)
            others = [buffer for buffer in raced.shape.inputs if buffer.name not in data]
            spanned = {
                argument: Domain(argument.type, own[argument.name].min().item(), own[argument.name].max().item())
                for argument in others
            }
            variation, data = replace(variation, domains={**variation.domains, **spanned}), own | data
        return list(filter(None, map(self._expected, variation.nudged(data))))

    def _expected(self, data: dict[str, Array]) -> dict[str, Array]:
        """Empty where the reference refuses the data."""
        oracle, shape = self.oracle, self.prepared.raced.workload.shape
        if isinstance(oracle, Code):
            with self._workload(data) as workload:
                found = self.prepared.context.verifier.outputs(oracle, workload)
            return {} if isinstance(found, Failure) else found
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                returned = oracle({**data, **self.variation.scalars})
        except Exception:
            return {}
        fits = all(returned[output.name].shape == output.array_shape for output in shape.outputs)
        return returned if fits else {}

    @contextmanager
    def _workload(self, data: dict[str, Array]) -> Iterator[Workload]:
        raced = self.prepared.raced.workload
        shape = with_estimates(raced.shape, dict(self.variation.scalars))
        with self.prepared.context.executor.claiming():
            workload = workload_data.save(shape, workload_data.load(raced) | data, raced.folder)
        try:
            yield workload
        finally:
            shutil.rmtree(workload.folder)


def _is_defined(expected: Array) -> Array:
    """Whether a float overflows on the way to a value near its largest depends on the order of the arithmetic."""
    if expected.dtype.kind != "f":
        return np.ones_like(expected, bool)
    return np.asarray(np.abs(expected) < np.finfo(expected.dtype).max / _OVERFLOW_MARGIN)


def _tolerances(output: Argument, expected: Array, tolerance: Tolerance, workload: Workload) -> tuple[float, float]:
    """Looser than on seeded data: equal terms round the same way, and so do all the pixels of a flat region."""
    if output.type not in ROUNDING_UNIT:
        noise = tolerance.noise.get(output.name)
        rtol, atol = tolerance.resolve(output.type, 0, 1)
        return rtol, noise.slack if noise and tolerance.atol is None else atol
    sizes, fan_in = np.abs(expected), workload.fan_in(output)
    rtol, atol = tolerance.resolve(output.type, float(np.max(sizes, where=sizes < _SENTINEL, initial=0)), fan_in)
    return max(rtol, min(fan_in * ROUNDING_UNIT[output.type], 1)), atol


def _beyond_spread(got: Array, expected: Array, nudged: list[Array], atol: float) -> Array:
    centre = expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        spread = np.max([np.zeros_like(centre), *(np.abs(values - centre) for values in nudged)], axis=0)
        return np.asarray(np.isfinite(spread) & ~(np.abs(got - centre) <= atol + _SPREAD_MARGIN * spread))
