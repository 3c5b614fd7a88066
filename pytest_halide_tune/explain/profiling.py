"""Profiles today's candidate, and the earlier one in the same processes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.explain.profiled_build import ProfiledBuild
from pytest_halide_tune.explain.stages import Profile, ProfiledCode, profile_of
from pytest_halide_tune.measure.profiler import ProfileJob, typical
from pytest_halide_tune.measure.stage_timer import Stages
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant

# How long to profile: (processes, seconds in each).
_BRIEF = (1, 0.5)
_THOROUGH = (3, 0.8)
# A slowdown under this ratio needs the thorough profile to be placed.
_PLAIN_TO_SEE = 1.5
# No further process is started once calls, which may be long, have taken this.
_MOST_SECONDS = 3.0
_TODAY = "today's code"
_EARLIER = "the earlier code"


@dataclass(frozen=True)
class Entrant:
    # From the race.
    seconds: float
    # The object that was raced, if it launches kernels.
    with_kernels: Code | None
    profiled: ProfiledBuild | None

    @property
    def code(self) -> Code | None:
        return self.with_kernels or (self.profiled.code if self.profiled else None)


def profile(prepared: PreparedVariant, today: Entrant, earlier: Entrant | None, gaps: tuple[str, ...]) -> Profile:
    entrants = {_TODAY: today} | ({_EARLIER: earlier} if earlier else {})
    is_slight = earlier and earlier.code and today.seconds < _PLAIN_TO_SEE * earlier.seconds
    measured: dict[str, Stages] = {}
    for by_kernel in (True, False):
        codes = {
            label: entrant.code
            for label, entrant in entrants.items()
            if entrant.code and bool(entrant.with_kernels) == by_kernel
        }
        found = _measure(prepared, codes, by_kernel, *(_THOROUGH if is_slight else _BRIEF)) if codes else {}
        if isinstance(found, Failure):
            gaps = (*gaps, f"Profiling {' and '.join(codes)} failed: {found}")
        else:
            measured |= found
    sides = {
        label: ProfiledCode(
            entrant.seconds,
            entrant.profiled.outline if entrant.profiled else None,
            measured.get(label),
            bool(entrant.with_kernels),
        )
        for label, entrant in entrants.items()
    }
    return profile_of(sides[_TODAY], sides.get(_EARLIER), gaps)


def _measure(
    prepared: PreparedVariant, codes: Mapping[str, Code], by_kernel: bool, processes: int, seconds: float
) -> dict[str, Stages] | Failure:
    context, runner = prepared.context, prepared.context.runner
    first, workload = next(iter(codes.values())), prepared.raced.workload
    job = ProfileJob(runner.linker, context.device.backend, first, workload, codes, by_kernel, seconds)
    limits = replace(runner.limits, seconds=seconds + 2 * len(codes) * runner.limits.seconds)
    start, turns = context.executor.clock(), list[dict[str, Stages]]()
    for _ in range(processes):
        try:
            found = runner.run(job, limits)
        except TuneError as error:
            found = Failure(FailureKind.RUN, str(error))
        if isinstance(found, Failure):
            return found
        turns += found
        if context.executor.clock() - start > _MOST_SECONDS:
            break
    return {label: typical([turn[label] for turn in turns], by_kernel=by_kernel) for label in codes}
