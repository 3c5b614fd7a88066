"""A stage that is next to none of the work gets the code that compiles soonest, as a pyramid's small levels do."""

from pytest_halide_tune.search.rules.draft import Draft
from pytest_halide_tune.search.rules.frame import Frame

# Shares of the whole work: below the first it is not worth copies of its loops, and below the second not vectors.
_SMALL, _TINY = 0.01, 0.0005


def shape(draft: Draft, frame: Frame) -> None:
    share = draft.volume(frame.node) * draft.weight[frame.node.name] / draft.whole_load
    if share < _SMALL and not (draft.machine.gpu or frame.is_in_registers or frame.inside):
        frame.cell = {name: count for name, count in frame.cell.items() if count == frame.region[name]}
        frame.is_partitioned = False
        frame.lanes = 1 if share < _TINY else min(frame.lanes, draft.machine.lanes(frame.node))
