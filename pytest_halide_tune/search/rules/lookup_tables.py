"""A Func that reads no image is folded into constants if it can be, and is otherwise a table that is filled once."""

from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, Node
from pytest_halide_tune.search.rules.sketch import Sketch

_MOST_ENTRIES = 1 << 16
# In loads. Anything cheaper is as quick to compute as to look up.
_COSTLY = 8


def locations(sketch: Sketch, node: Node, levels: list[Level | None]) -> list[Level | None]:
    if node.is_input or any(nest.work.reads for nest in node.nests):
        return levels
    reaches = [footprint for use in sketch.tree.uses[node.name] for footprint in use.read.coordinates]
    if len(node.nests) == 1 and all(footprint and not footprint.terms for footprint in reaches):
        return [None]
    is_bounded = all(arg.extent for arg in node.args) and sketch.volume(node) <= _MOST_ENTRIES
    if not is_bounded and None in reaches and None in levels:
        return [None]
    return [ROOT] if is_bounded and sketch.weight[node.name] >= _COSTLY else levels
