"""Lets a slow pipeline be screened on part of its output, for as long as that ranks schedules as the whole does."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.measure.screen import Entry, MeasureOptions, ScreenResult
from pytest_halide_tune.search.engine.cropping import parts_of
from pytest_halide_tune.search.engine.screening import QUICK, screen
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload.workload import Workload

_ENOUGH_SECONDS = 0.012
# A part may take this much more than its share of the time.
_OVERHEAD = 1.5
# As a log ratio: a gain on the part that is worth confirming on the whole.
_WORTH_CONFIRMING = 0.15
_GLANCE = MeasureOptions(0, 3)


class Screener:
    def __init__(self, prepared: PreparedVariant, transfers: bool) -> None:
        self.part: Workload | None = None
        self._prepared = prepared
        self._transfers = transfers
        # The last leader that was timed on the whole, and its score.
        self._confirmed: tuple[Code, float] | None = None

    def screen(self, entries: Sequence[Entry], options: MeasureOptions = QUICK) -> dict[Code, ScreenResult | Failure]:
        found = screen(self._prepared, entries, self._transfers, options, self.part)
        misfits = [entry for entry in entries if _is_a_misfit(found[entry.code])] if self.part else []
        if not misfits:
            return found
        # Tiles that are larger than the part can be ranked only on the whole.
        whole = screen(self._prepared, [entries[0], *misfits], self._transfers, options)
        if entries[0] in misfits or any(
            isinstance(result, ScreenResult) and result.log_ratio < -result.error for result in whole.values()
        ):
            self.part = None
        if entries[0] in misfits:
            return whole
        return found | {entry.code: _without_stages(whole[entry.code]) for entry in misfits}

    def follow(self, leader: Code, score: float) -> None:
        """`score` is the log of a call's seconds on the whole, as far as the search believes."""
        if self._confirmed is None:
            self._confirmed = (leader, score)
            self.part = self._find_part(leader, math.exp(score))
        elif self.part and (claimed := self._confirmed[1] - score) > _WORTH_CONFIRMING:
            whole = screen(self._prepared, [Entry(leader), Entry(self._confirmed[0])], self._transfers, _GLANCE)
            earlier = whole[self._confirmed[0]]
            self._confirmed = (leader, score)
            if isinstance(earlier, Failure) or earlier.log_ratio < claimed / 2:
                self.part = None

    def _find_part(self, code: Code, seconds: float) -> Workload | None:
        """A pipeline with a histogram or a scan in it costs nearly as much for a part, and is ranked wrongly by one."""
        device, whole = self._prepared.context.device, self._prepared.raced.workload
        target = self._prepared.tree.target_for(self._prepared.variant, device.target)
        # Without its checks, a pipeline whose output has a fixed size would write past a part.
        if device.is_gpu or whole.filled or "no_asserts" in target:
            return None
        for shape, share in parts_of(whole.shape, _ENOUGH_SECONDS / seconds, device.hardware.parallelism):
            part = replace(whole, shape=shape)
            found = screen(self._prepared, [Entry(code)], self._transfers, _GLANCE, part)[code]
            if isinstance(found, ScreenResult) and found.anchor_seconds < _OVERHEAD * share * seconds:
                return part
        return None


def _is_a_misfit(result: ScreenResult | Failure) -> bool:
    return isinstance(result, Failure) and result.kind is FailureKind.MISFIT


def _without_stages(result: ScreenResult | Failure) -> ScreenResult | Failure:
    """Their seconds can't be compared with those on the part."""
    return replace(result, stages=()) if isinstance(result, ScreenResult) else result
