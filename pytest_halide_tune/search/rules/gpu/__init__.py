"""Families of whole kernels. Each module has `sketches`, which lists what it could make of one root Func.

The rules take the likeliest of each, and the search moves among the rest, on any schedule.
"""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import ROOT, Node
from pytest_halide_tune.search.rules.gpu import pointwise, products, rows, stencils
from pytest_halide_tune.search.rules.gpu.kernel_sketch import KernelSketch
from pytest_halide_tune.search.space.estimate import Estimate

_FAMILIES = (products, rows, pointwise, stencils)


def sketches(estimate: Estimate, node: Node) -> Iterator[KernelSketch]:
    """Likeliest first, from the first family that has any."""
    tree = estimate.tree
    if estimate.machine.gpu and node.compute == ROOT and not (node.is_kept or tree.shares_loops(node.name)):
        yield from next(filter(None, (family.sketches(estimate, node) for family in _FAMILIES)), ())
