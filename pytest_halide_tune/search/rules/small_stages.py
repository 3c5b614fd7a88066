"""A stage that is next to none of the work gets the code that compiles soonest, as a pyramid's small levels do."""

from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.sketch import Sketch

# A stage with less than this share of the work is not worth partitioning its loops.
_SMALL = 0.01
# With less than this, it is not worth vectorizing.
_TINY = 0.0005


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    share = sketch.volume(structure.node) * sketch.weight[structure.node.name] / sketch.whole_load
    if share < _SMALL and not (sketch.machine.gpu or structure.is_in_registers or structure.inside):
        structure.cell = {name: count for name, count in structure.cell.items() if count == structure.region[name]}
        structure.is_partitioned = False
        structure.lanes = 1 if share < _TINY else min(structure.lanes, sketch.machine.lanes(structure.node))
