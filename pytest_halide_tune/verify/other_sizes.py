"""Autoschedulers may assume the estimated size. This finds out whether the winner did."""

from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.ir.signature import Estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload import sizing


@dataclass(frozen=True)
class SizeFailure:
    """Where tuned fails and manual does not. Empty when no such size was found."""

    finding: str = ""


def find_size_failure(cases: CaseFactory, prepared: PreparedVariant, manual: Code, tuned: Code) -> SizeFailure:
    shape, cache = prepared.raced.workload.shape, prepared.context.store.cache
    key = [manual, tuned, shape, prepared.tolerance, prepared.context.device_kind]
    if (found := cache.get(SizeFailure, key)) is None:
        prepared.context.say("trying the winner at other sizes")

        def try_size(size: Estimates) -> str:
            try:
                case = cases.at(size, shape, manual_only=True)
            except TuneError:
                return ""  # The pipeline itself does not take this size.
            failure = prepared.check(tuned, case)
            if isinstance(failure, Failure) and not isinstance(prepared.check(manual, case), Failure):
                return f"{case.workload} ({failure})"
            return ""

        found = SizeFailure(next(filter(None, prepared.context.executor.map(try_size, sizing.other_sizes(shape))), ""))
        cache.put(key, found)
    return found
