"""Carries a schedule over to a pipeline that is much like its own: another variant, size or algorithm."""

import math
from dataclasses import replace

from pytest_halide_tune.schedule.tree import ROOT, SERIAL, Nest, Node, Tree
from pytest_halide_tune.search.space import loops, repair, rfactor
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.machine import Machine

_ENOUGH_TILES = 8


def shared_funcs(old: Tree, blank: Tree) -> set[str]:
    """Those that both pipelines have, with the same variables, and that can be rescheduled."""
    factored = {node.factored.of for node in old.nodes if node.factored}
    return {
        node.name
        for node in blank.nodes
        if (other := old.by_name.get(node.name)) and not (node.made_from or node.is_kept or other.is_kept)
        if _form(node, node.name in factored) == _form(other, node.name in factored)
    }


def _form(node: Node, is_factored: bool) -> object:
    variables = [nest.work.variables for nest in node.nests]
    return [arg.name for arg in node.args], node.is_output, len(variables) if is_factored else variables


def transferred(old: Tree, base: Tree, blank: Tree, machine: Machine) -> Estimate | None:
    """`base` is a schedule of the pipeline `blank`. It stays for the Funcs that `old` lacks. None if they clash."""
    taken = shared_funcs(old, blank)
    tree = base.without(node.name for node in base.nodes if taken.intersection(node.made_from) and not node.is_kept)
    tree = tree.with_nodes(replace(blank[node.name], bounds=node.bounds) for node in tree.nodes if node.name in taken)
    for node in old.nodes:
        if node.made_from and taken.issuperset(node.made_from) and node.name not in tree.by_name:
            tree = tree.with_nodes(_remade(node, tree))
            taken |= {node.name} & tree.by_name.keys()
    tree = tree.with_nodes(_scheduled_as(node, old[node.name]) for node in tree.nodes if node.name in taken)
    return repair.repaired(tree, Estimate(old, machine))


def _remade(node: Node, tree: Tree) -> tuple[Node, ...]:
    if wrapper := node.wrapper:
        source = tree[wrapper.of]
        args = tuple(replace(new, name=arg.name) for arg, new in zip(node.args, source.args, strict=True))
        return (replace(node, args=args, nests=source.nests if wrapper.is_clone else node.nests),)
    assert node.factored
    split, total = node.factored.split, tree[node.factored.of]
    loop = next((loop for loop in total.nests[-1].work.reduction if loop.name == split.old), None)
    if loop is None or not rfactor.is_open(tree, total):
        return ()
    return rfactor.factored(total, loop, split.factor, keeps_inner=node.factored.kept == split.inner)


def _scheduled_as(node: Node, old: Node) -> Node:
    """A bound that the old algorithm's sizes allowed may be wrong for this one, so only its own are kept."""
    pairs = list(zip(node.nests, old.nests, strict=True))
    if any(new.work.variables != was.work.variables for new, was in pairs):
        return replace(node, compute=ROOT)
    nests = tuple(replace(was, work=new.work) for new, was in pairs)
    if old.compute == ROOT:
        nests = tuple(_shrunk(nest, node, old) for nest in nests)
    bounds = (*(bound for bound in node.bounds if bound.min), *(bound for bound in old.bounds if not bound.min))
    return replace(
        old, args=node.args, nests=nests, bits=node.bits, types=node.types, bounds=bounds, factored=node.factored
    )


def _shrunk(nest: Nest, node: Node, old: Node) -> Nest:
    """Along a variable that is shorter now, tiles shrink if too few would be left."""
    for new, was in zip(node.args, old.args, strict=True):
        index = next(
            (at for at, split in enumerate(nest.splits) if (split.kind, split.old) == ("split", new.name)), None
        )
        if index is None or not (new.extent and was.extent) or new.extent >= was.extent:
            continue
        split, inner = nest.splits[index], loops.inner_loop(nest, index)
        if inner is None or inner.kind == SERIAL:
            step = next(
                (other.factor for other in nest.splits[index + 1 :] if other.old == split.inner and other.factor), 1
            )
            tiles = min(math.ceil(was.extent / split.factor), _ENOUGH_TILES)
            factor = min(split.factor, max(new.extent // tiles // step, 1) * step)
            nest = loops.with_split(nest, index, replace(split, factor=factor))
    return nest
