"""Families of whole root stages. Each module has `sketches`, which lists what it could make of one root Func.

The rules take the likeliest of each, and the search moves among the rest, on any schedule.
"""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import ROOT, Node
from pytest_halide_tune.search.rules.cpu import rows as cpu_rows
from pytest_halide_tune.search.rules.gpu import pointwise, products, rows, scans, siblings, stencils
from pytest_halide_tune.search.rules.kernel_sketch import KernelSketch
from pytest_halide_tune.search.space.estimate import Estimate


def sketches(estimate: Estimate, node: Node) -> Iterator[KernelSketch]:
    """Likeliest first: those that take other kernels in, and then those of the first family that has any."""
    fusing = (siblings, scans) if estimate.machine.gpu else ()
    families = (products, rows, pointwise, stencils) if estimate.machine.gpu else (cpu_rows,)
    if node.compute == ROOT and not (node.is_kept or estimate.tree.shares_loops(node.name)):
        for family in fusing:
            yield from family.sketches(estimate, node)
        yield from next(filter(None, (family.sketches(estimate, node) for family in families)), ())
