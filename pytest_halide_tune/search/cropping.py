"""Lets a slow pipeline be screened on part of its output, for as long as that ranks schedules as the whole does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.pipeline.signature import ArgumentKind, Signature, Span, with_estimates
from pytest_halide_tune.run.screen import Entry, Pace
from pytest_halide_tune.run.workload import Workload
from pytest_halide_tune.search.screening import HASTY, Screened, screen
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.subject import Subject

_ENOUGH_SECONDS = 0.02
# A part keeps room for large tiles, and for each core to have several tasks.
_LEAST_EXTENT, _LEAST_FOR_A_CORE = 512, 64
# A part may take this much more than its share of the time.
_OVERHEAD = 1.35
# As a log ratio: a gain on the part that is worth confirming on the whole.
_WORTH_CONFIRMING = 0.15
_GLANCE = Pace(0, 2, eliminates=False, is_hasty=False)


class Screener:
    def __init__(self, subject: Subject, transfers: bool) -> None:
        self.part: Workload | None = None
        self._subject = subject
        self._transfers = transfers
        # The last leader that was timed on the whole, and its score.
        self._confirmed: tuple[Code, float] | None = None

    def screen(self, entries: Sequence[Entry], pace: Pace = HASTY) -> dict[Code, Screened | Failure]:
        found = screen(self._subject, entries, self._transfers, pace, self.part)
        if self.part and isinstance(found[entries[0].code], Failure):
            self.part = None
            return self.screen(entries, pace)
        return found

    def start(self, leader: Code, seconds: float) -> None:
        """`seconds` is for a call on the whole."""
        self.part = self._find_part(leader, seconds)

    def follow(self, leader: Code, score: float) -> None:
        if self._confirmed is None:
            self._confirmed = (leader, score)
        elif self.part and (claimed := self._confirmed[1] - score) > _WORTH_CONFIRMING:
            whole = screen(self._subject, [Entry(leader), Entry(self._confirmed[0])], self._transfers, _GLANCE)
            earlier = whole[self._confirmed[0]]
            self._confirmed = (leader, score)
            if isinstance(earlier, Failure) or earlier.log_ratio < claimed / 2:
                self.part = None

    def _find_part(self, code: Code, seconds: float) -> Workload | None:
        """A pipeline with a histogram or a scan in it costs nearly as much for a part, and is ranked wrongly by one."""
        device, whole = self._subject.context.device, self._subject.raced.workload
        if device.is_gpu or whole.filled:
            return None
        least = max(_LEAST_EXTENT, _LEAST_FOR_A_CORE * device.hardware.parallelism)
        for shape, share in parts_of(whole.shape, _ENOUGH_SECONDS / seconds, least):
            part = replace(whole, shape=shape)
            found = screen(self._subject, [Entry(code)], self._transfers, _GLANCE, part)[code]
            if isinstance(found, Screened) and found.anchor_seconds < _OVERHEAD * share * seconds:
                return part
        return None


def parts_of(shape: Signature, wanted: float, least: int) -> Iterator[tuple[Signature, float]]:
    """The outputs cut short along one axis, outermost first, each with the share that is left."""
    outputs = shape.of_kind(ArgumentKind.OUTPUT)
    region, *others = {one.region or () for one in outputs}
    for axis, span in () if others else reversed(list(enumerate(region))):
        extent = least * max(1, math.ceil(wanted * span.extent / least))
        if 2 * extent <= span.extent:
            cut = (*region[:axis], Span(span.min, extent), *region[axis + 1 :])
            yield with_estimates(shape, {one.name: cut for one in outputs}), extent / span.extent
