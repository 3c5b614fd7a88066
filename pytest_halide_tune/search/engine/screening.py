"""Times many candidates briefly, each against one anchor, so that times from different moments can be compared."""

import math
import statistics
from collections.abc import Sequence

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.measure.elimination import Times, noise_of, trimmed_log_ratio
from pytest_halide_tune.measure.screen import Entry, MeasureOptions, ScreenResult
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import Workload

# For a search's edits; for those that are all wanted, however slow; for the last few; and for small differences.
QUICK = MeasureOptions(0.08, 5, -0.012, is_quick=True)
THOROUGH = MeasureOptions(0.07, 3, 0.34)
FINAL = MeasureOptions(0.6, 5, 0.04)
PRECISE = MeasureOptions(0.5, 6)
# The more share a process, the colder each one's code is when its turn comes.
_MOST_IN_A_PROCESS = 24
_ANCHOR = "anchor"


def screen(
    prepared: PreparedVariant,
    entries: Sequence[Entry],
    transfers: bool,
    options: MeasureOptions,
    workload: Workload | None = None,
) -> dict[Code, ScreenResult | Failure]:
    """The first is the anchor. The work is shared among the like devices."""
    context = prepared.context
    distinct: dict[Code, Entry] = {}
    for entry in entries:
        distinct.setdefault(entry.code, entry)
    anchor, *others = distinct.values()
    processes = max(min(len(context.device.pool), len(others)), -(-len(others) // _MOST_IN_A_PROCESS), 1)

    def run(part: Sequence[Entry]) -> dict[Code, ScreenResult | Failure]:
        everyone = {_ANCHOR: anchor} | {str(index): entry for index, entry in enumerate(part)}
        left, times, failures = dict(everyone), dict[str, Times](), dict[str, Failure]()
        while _ANCHOR not in times:
            result = context.measurer.screen(left, options, workload or prepared.raced.workload, transfers)
            if not isinstance(result, Failure):
                times, failures = times | result.times, failures | result.failures
            elif result.stage not in left:
                raise TuneError(f"The race could not be run: {result}")
            elif result.stage == _ANCHOR:
                return {entry.code: Failure(result.kind, result.message) for entry in everyone.values()}
            else:
                failures[result.stage] = Failure(result.kind, result.message)
            left = {label: entry for label, entry in left.items() if label not in times | failures}
        return {
            entry.code: failures.get(label) or _against(times[label], times[_ANCHOR], noise_of(times.values()))
            for label, entry in everyone.items()
        }

    parts = context.executor.map(
        run, [others[start::processes] for start in range(processes)], workers=len(context.device.pool)
    )
    return {code: result for part in parts for code, result in part.items()}


def _against(times: Times, anchor: Times, noise: float) -> ScreenResult:
    seconds = statistics.median(anchor.samples)
    if not times.samples:
        return ScreenResult(math.log(times.first_call / seconds), seconds)
    found = trimmed_log_ratio(times.samples, anchor.samples, noise)
    return ScreenResult(found.value, seconds, tuple(filter(None, times.stages)), found.standard_error)
