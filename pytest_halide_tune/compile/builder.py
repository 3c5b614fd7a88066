"""What a build gives, and what all of a run's builds share."""

from dataclasses import dataclass

from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.externs import Externs
from pytest_halide_tune.compile.pipelines import Pipelines
from pytest_halide_tune.executor.local.executor import Executor, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.store.store import Store

# For the jobs that every candidate depends on, which --halide-build-timeout is not about.
_SHARED_JOB_SECONDS = 300


@dataclass(frozen=True)
class Build:
    candidate: Candidate
    # The name of its featurization among the store's objects, if it has one.
    features: str = ""
    # Its schedule, unless that is the generator's own, or can't be lifted.
    tree: Tree | None = None
    # How long it took to make, and the processor's time for compiling alone.
    seconds: float = 0.0
    compile_seconds: float = 0.0
    # Of a profiled build that was rescheduled.
    model: Model | None = None
    # How its schedule changes the order of a reduction that must keep it. Then it is never to be chosen.
    reordering: str = ""


class Builder:
    def __init__(self, store: Store, executor: Executor, limits: Limits) -> None:
        self.store, self.executor, self.limits = store, executor, limits
        self.shared_limits = Limits(max(_SHARED_JOB_SECONDS, limits.seconds), usable_memory())
        self.pipelines = Pipelines(store, executor, limits, self.shared_limits)
        self.externs = Externs(store, executor)

    def forget(self) -> None:
        """Between tasks, since a test may change what a generator reads or calls."""
        self.pipelines.forget()
        self.externs.forget()

    def has(self, code: Code) -> bool:
        return self.store.objects.intact(code.pipeline, code.runtime)
