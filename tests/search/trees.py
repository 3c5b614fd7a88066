"""A small pipeline as a tree: two blurs, of which the first is stored at the root, and a table."""

from dataclasses import replace

from pytest_halide_tune.ir.model import Loop
from pytest_halide_tune.ir.schedule import Level
from pytest_halide_tune.schedule.tree import ROOT, Footprint, Nest, Node, Read, Tree, Work
from pytest_halide_tune.search.space import layouts
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import Machine

CPU, GPU = Machine(False, 256, 2), Machine(True, 128, 80)


def stencil(name, source, across=0, down=0, **fields):
    read = Read(
        source, (Footprint((("x", 1),), -across, across), Footprint((("y", 1),), -down, down)), 1 + 2 * (across + down)
    )
    args = (Loop("x", 1024), Loop("y", 512))
    return Node(name, args, (Nest.plain(Work(("x", "y"), reads=(read,))),), **fields).inlined()


def two_blurs(machine=CPU):
    nodes = [stencil("rows", "image", across=1), stencil("first", "rows", down=1), stencil("wide", "first", across=2)]
    tree = Tree((*nodes, replace(stencil("out", "wide", down=2, is_output=True), compute=ROOT)))
    for name, level in (("out", ROOT), ("wide", Level("out", "x" if machine.gpu else "y")), ("first", ROOT)):
        tree = tree.with_nodes([layouts.placed(Estimate(tree, machine), tree[name], level)])
    return Estimate(tree, machine)
