"""What a Func is made from, and how its own variables move through that."""

from collections import deque
from dataclasses import dataclass

from pytest_halide_tune.schedule.tree import Node, Read, Tree, Work

# Rules look no further upstream.
_MOST = 24


@dataclass(frozen=True)
class Producer:
    node: Node
    # For each of its arguments: the consumer's variables that move it.
    moved_by: dict[str, set[str]]
    # Each of its values goes into just one of the consumer's.
    is_private: bool
    # The consumer's variables that are divided on the way, as in upsampling; each with its divisor.
    divisors: dict[str, int]

    @property
    def variables(self) -> set[str]:
        return set().union(*self.moved_by.values())


def feeds(tree: Tree, node: Node, most: int = _MOST) -> list[Producer]:
    """Nearest first, starting with the Func itself."""
    own = {name: {name} for nest in node.nests for name in (*nest.work.variables, *(arg.name for arg in node.args))}
    found, waiting = dict[str, Producer](), deque([Producer(node, own, True, {})])
    while waiting and len(found) < most:
        if (feed := waiting.popleft()).node.name not in found:
            found[feed.node.name] = feed
            reads = ((nest.work, read) for nest in feed.node.nests for read in nest.work.reads)
            waiting += (
                _through(feed, work, read, tree[read.source]) for work, read in reads if read.source in tree.by_name
            )
    return list(found.values())


def _through(feed: Producer, work: Work, read: Read, source: Node) -> Producer:
    def origins(names: set[str]) -> set[str]:
        return {origin for name in names for origin in feed.moved_by.get(name, ())}

    moved_by = {arg.name: origins(names) for arg, names in zip(source.args, read.variables, strict=False)}
    divided = zip(read.coordinates, read.variables, strict=True)
    divisors = {
        name: footprint.divisor
        for footprint, names in divided
        if footprint and footprint.divisor > 1
        for name in origins(names)
    }
    return Producer(source, moved_by, feed.is_private and is_one_to_one(work, read), divisors | feed.divisors)


def is_one_to_one(work: Work, read: Read) -> bool:
    """Whether no two steps of the stage read the same value, going by each coordinate alone."""
    is_plain = all(footprint and footprint.divisor == 1 for footprint in read.coordinates)
    own = [names.intersection(work.variables) for names in read.variables]
    return (
        is_plain
        and read.count == 1
        and sorted(name for names in own for name in names) == sorted(work.variables)
        and all(len(names) <= 1 for names in own)
    )
