"""What came of tuning one variant. Plain values, since they travel between processes."""

import math
from dataclasses import dataclass, field, replace

from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.ptx import Resources
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.explain.roofline import Roofline
from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.frontend.variant import Value, Variant
from pytest_halide_tune.gate.baselines import Costs
from pytest_halide_tune.gate.costs import CostChange
from pytest_halide_tune.gate.decision import Decision, Role
from pytest_halide_tune.measure.race import Timing
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.tune.kernel_use import KernelUse

# pytest-benchmark takes a few hundred bytes for each while it writes its JSON.
_SAMPLES_IN_A_RUN = 500_000
_LEAST_IN_A_PROCESS = 10


@dataclass(frozen=True)
class Outcome(Decision):
    variant: Variant
    params: dict[str, Value]
    device: DeviceKind
    # The version that built today's candidates.
    halide: str
    # Seconds of search, each with the best call's seconds by then.
    progress: tuple[tuple[float, float], ...] = ()
    # The key of its search in the database. Empty if there was none.
    search: str = ""
    # The roles whose baseline this run wrote.
    recorded: tuple[Role, ...] = ()
    # The variants that are gone, and that it was taken to carry on from.
    predecessors: tuple[Variant, ...] = ()
    costs: dict[Role, Costs] = field(default_factory=dict)
    cost_changes: dict[Role, tuple[CostChange, ...]] = field(default_factory=dict)
    # Of the roles that regressed, or of both on request.
    profiles: dict[Role, Profile] = field(default_factory=dict)
    limit: Roofline | None = None
    # If tuned began as manual: a sentence, and then the code that makes the changes.
    advice: tuple[str, ...] = ()
    # On CUDA with ptxas.
    kernels: dict[Role, tuple[KernelUse, ...]] = field(default_factory=dict)

    def thinned(self, variants_in_run: int) -> "Outcome":
        """With no more than its share of the samples that a run keeps. Those that paired up still do."""
        timings, share = [timing for row in self.rows for timing in row.timings], _SAMPLES_IN_A_RUN // variants_in_run
        if sum(len(timing.samples) + len(timing.wall) for timing in timings) <= share:
            return self
        most = max(_LEAST_IN_A_PROCESS, share // sum(1 + bool(timing.wall) for timing in timings))

        def thin(timing: Timing) -> Timing:
            step = math.ceil(len(timing.samples) / most)
            return replace(timing, samples=timing.samples[::step], wall=timing.wall[::step])

        return replace(self, rows=tuple(replace(row, timings=tuple(map(thin, row.timings))) for row in self.rows))


@dataclass(frozen=True)
class Built:
    recipe: Recipe
    # None unless ptxas has assembled it.
    resources: Resources | None


@dataclass(frozen=True)
class Compilation:
    """What came of --halide-compile-only."""

    built: tuple[Built, ...]
    failed_candidates: tuple[FailedCandidate, ...]
