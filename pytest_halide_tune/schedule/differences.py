"""What tells two trees of one pipeline apart, in pieces that can each be made or undone alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

from pytest_halide_tune.schedule.tree import Nest, Node, Tree


class Aspect(Enum):
    # It is made, dropped, inlined, or moved with new loops.
    WHOLE = "whole"
    PLACE = "place"
    MEMORY = "memory"
    LAYOUT = "layout"
    REGISTERS = "registers"
    FAST_PATH = "fast path"
    # Of one stage: which loops it has, in what order, and of what kind.
    LOOPS = "loops"
    FACTOR = "factor"
    TAIL = "tail"
    PARTITION = "partition"
    FUSION = "fusion"
    PREFETCH = "prefetch"


_OF_A_FUNC = {
    Aspect.PLACE: ("compute", "store", "hoist"),
    Aspect.MEMORY: ("memory",),
    Aspect.LAYOUT: ("storage", "bounds"),
    Aspect.REGISTERS: ("registers",),
    Aspect.FAST_PATH: ("fast_path",),
}
_OF_A_STAGE = {Aspect.FUSION: "compute_with", Aspect.PREFETCH: "prefetches"}
_OF_A_SPLIT = {Aspect.FACTOR: "factor", Aspect.TAIL: "tail"}


@dataclass(frozen=True)
class Difference:
    func: str
    aspect: Aspect
    stage: int = 0
    # The key of a split.
    split: tuple[str, ...] = ()


def differences(before: Tree, after: Tree) -> list[Difference]:
    found = []
    for name in before.by_name | after.by_name:
        old, new = before.by_name.get(name), after.by_name.get(name)
        if old is None or new is None or _is_remade(old, new):
            found.append(Difference(name, Aspect.WHOLE))
        elif old != new:
            found += _within(old, new)
    return found


def _is_remade(old: Node, new: Node) -> bool:
    if [nest.work.variables for nest in old.nests] != [nest.work.variables for nest in new.nests]:
        return True
    if (old.factored, old.is_kept) != (new.factored, new.is_kept):
        return True
    has_other_loops = list(map(_shape, old.nests)) != list(map(_shape, new.nests))
    return old.compute != new.compute and (has_other_loops or None in (old.compute, new.compute))


def _shape(nest: Nest) -> object:
    loops = [(loop.name, loop.kind) for loop in nest.loops]
    return [split.key for split in nest.splits], loops, nest.atomic, nest.allows_races


def _within(old: Node, new: Node) -> Iterator[Difference]:
    for aspect, fields in _OF_A_FUNC.items():
        if any(getattr(old, field) != getattr(new, field) for field in fields):
            yield Difference(old.name, aspect)
    for stage, (a, b) in enumerate(zip(old.nests, new.nests, strict=True)):
        if _shape(a) != _shape(b):
            yield Difference(old.name, Aspect.LOOPS, stage)
        if {loop.partition for loop in a.loops} != {loop.partition for loop in b.loops}:
            yield Difference(old.name, Aspect.PARTITION, stage)
        for aspect, field in _OF_A_STAGE.items():
            if getattr(a, field) != getattr(b, field):
                yield Difference(old.name, aspect, stage)
        theirs = {split.key: split for split in b.splits}
        for key, split in {split.key: split for split in a.splits if split.key in theirs}.items():
            for aspect, field in _OF_A_SPLIT.items():
                if getattr(split, field) != getattr(theirs[key], field):
                    yield Difference(old.name, aspect, stage, key)


def with_differences(tree: Tree, source: Tree, some: Iterable[Difference]) -> Tree:
    """`tree`, with those aspects as `source` has them. One that no longer applies is passed over."""
    some = list(some)
    whole = {difference.func for difference in some if difference.aspect is Aspect.WHOLE}
    # An rfactor changes the Func that it is made from, so neither goes without the other.
    for node in (*tree.nodes, *source.nodes) * 2:
        if node.factored and (node.name in tree.by_name) != (node.name in source.by_name):
            pair = {node.name, node.factored.of}
            whole |= pair if pair & whole else set()
    tree = tree.without(whole - source.by_name.keys())
    for node in source.nodes:
        if node.name in whole and all(name in tree.by_name for name in node.made_from):
            tree = tree.with_nodes([node])
    for other in some:
        if other.func not in whole and other.func in tree.by_name:
            tree = tree.with_nodes([_taking(tree[other.func], source[other.func], other)])
    return tree


def _taking(node: Node, source: Node, difference: Difference) -> Node:
    aspect = difference.aspect
    if aspect in _OF_A_FUNC:
        return replace(node, **{field: getattr(source, field) for field in _OF_A_FUNC[aspect]})
    nest, theirs = node.nests[difference.stage], source.nests[difference.stage]
    if nest.work.variables != theirs.work.variables:
        return node
    if aspect in _OF_A_STAGE:
        nest = replace(nest, **{_OF_A_STAGE[aspect]: getattr(theirs, _OF_A_STAGE[aspect])})
    elif aspect in _OF_A_SPLIT:
        field = _OF_A_SPLIT[aspect]
        changed = {field: getattr([split for split in theirs.splits if split.key == difference.split][-1], field)}
        nest = replace(
            nest,
            splits=tuple(
                replace(split, **changed) if split.key == difference.split else split for split in nest.splits
            ),
        )
    elif aspect is Aspect.PARTITION:
        nest = _partitioned_as(nest, theirs)
    else:
        own = {split.key: split for split in nest.splits}
        splits = tuple(own.get(split.key, split) for split in theirs.splits)
        reshaped = replace(
            nest, splits=splits, loops=theirs.loops, atomic=theirs.atomic, allows_races=theirs.allows_races
        )
        nest = _partitioned_as(reshaped, nest)
    return node.with_nest(difference.stage, nest)


def _partitioned_as(nest: Nest, other: Nest) -> Nest:
    policies = {loop.name: loop.partition for loop in other.loops}
    usual = next(iter(policies.values())) if len(set(policies.values())) == 1 else "Auto"
    return replace(nest, loops=tuple(replace(loop, partition=policies.get(loop.name, usual)) for loop in nest.loops))
