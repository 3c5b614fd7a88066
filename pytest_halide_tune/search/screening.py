"""Times many candidates briefly, each against one anchor, so that times from different moments can be compared."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.run.race import Group
from pytest_halide_tune.run.readings import paired_reading
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.subject import Subject

_SECONDS_EACH = 0.07
# After a few samples, a candidate this much slower than the best takes no more.
_DROP_RATIO = 1.4
# The more share a process, the colder each one's code is when its turn comes.
_MOST_IN_A_HEAT = 24
_ANCHOR = "anchor"


@dataclass(frozen=True)
class Screened:
    # The log of its time over the anchor's, in the rounds that they shared.
    log_ratio: float
    # The anchor's median in that process.
    anchor_seconds: float


def screen(subject: Subject, anchor: Code, codes: Sequence[Code], transfers: bool) -> dict[Code, Screened | Failure]:
    """The work is shared among the like devices. The anchor is in the result too."""
    context = subject.context
    others = [code for code in dict.fromkeys(codes) if code != anchor]
    heats = max(min(len(context.device.pool), len(others)), -(-len(others) // _MOST_IN_A_HEAT), 1)

    def run(part: Sequence[Code]) -> dict[Code, Screened | Failure]:
        entrants = {_ANCHOR: anchor} | {str(index): code for index, code in enumerate(part)}
        results: dict[Code, Screened | Failure] = {}
        while True:
            group = Group(entrants, _SECONDS_EACH * len(entrants), _DROP_RATIO)
            heat = context.runner.heat([group], subject.raced.workload, transfers)
            if not isinstance(heat, Failure):
                break
            if heat.stage not in entrants:
                raise TuneError(f"The race could not be run: {heat}")
            if heat.stage == _ANCHOR:
                return dict.fromkeys(entrants.values(), Failure(heat.kind, heat.message))
            results[entrants.pop(heat.stage)] = Failure(heat.kind, heat.message)
        anchors = heat.timings[_ANCHOR].samples
        for label, code in entrants.items():
            results[code] = Screened(
                paired_reading(heat.timings[label].samples, anchors).value, statistics.median(anchors)
            )
        return results

    parts = context.executor.map(
        run, [others[start::heats] for start in range(heats)], workers=len(context.device.pool)
    )
    return {code: result for part in parts for code, result in part.items()}
