"""Autoschedulers may assume the estimated size. This finds out whether the winner did."""

from dataclasses import dataclass

from pytest_halide_tune.candidate import Code
from pytest_halide_tune.failure import Failure, TuneError
from pytest_halide_tune.run import sizing
from pytest_halide_tune.search.subject import Subject
from pytest_halide_tune.search.trials import Trials
from pytest_halide_tune.signature import Estimates


@dataclass(frozen=True)
class Brittleness:
    """Where tuned fails and manual does not. Empty when no such size was found."""

    finding: str = ""


def brittleness(trials: Trials, subject: Subject, manual: Code, tuned: Code) -> Brittleness:
    shape, cache = subject.raced.workload.shape, subject.rig.store.cache
    key = [manual, tuned, shape, subject.tolerance, subject.rig.device_kind]
    if (found := cache.get(Brittleness, key)) is None:
        subject.rig.say("trying the winner at other sizes")

        def try_size(size: Estimates) -> str:
            try:
                trial = trials.at(size, shape, manual_only=True)
            except TuneError:
                return ""  # The pipeline itself does not take this size.
            failure = subject.check(tuned, trial)
            if isinstance(failure, Failure) and not isinstance(subject.check(manual, trial), Failure):
                return f"{trial.workload} ({failure})"
            return ""

        found = Brittleness(next(filter(None, subject.rig.executor.map(try_size, sizing.other_sizes(shape))), ""))
        cache.put(key, found)
    return found
