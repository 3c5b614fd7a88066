"""Autoschedulers may assume the estimated size. This finds out whether the winner did."""

from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify import sizing
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.subject import Subject


@dataclass(frozen=True)
class Brittleness:
    """Where tuned fails and manual does not. Empty when no such size was found."""

    finding: str = ""


def brittleness(cases: CaseFactory, subject: Subject, manual: Code, tuned: Code) -> Brittleness:
    shape, cache = subject.raced.workload.shape, subject.context.store.cache
    key = [manual, tuned, shape, subject.tolerance, subject.context.device_kind]
    if (found := cache.get(Brittleness, key)) is None:
        subject.context.say("trying the winner at other sizes")

        def try_size(size: Estimates) -> str:
            try:
                case = cases.at(size, shape, manual_only=True)
            except TuneError:
                return ""  # The pipeline itself does not take this size.
            failure = subject.check(tuned, case)
            if isinstance(failure, Failure) and not isinstance(subject.check(manual, case), Failure):
                return f"{case.workload} ({failure})"
            return ""

        found = Brittleness(next(filter(None, subject.context.executor.map(try_size, sizing.other_sizes(shape))), ""))
        cache.put(key, found)
    return found
