"""The Funcs that `in` makes."""

from pytest_halide_tune.schedule.tree import Footprint, Nest, Node, Read, Work, Wrapper


def copy_for(node: Node, *consumers: str) -> Node:
    names = tuple(arg.name for arg in node.args)
    work = Work(names, reads=(Read(node.name, tuple(Footprint(((name, 1),)) for name in names)),))
    name, wrapper = f"{node.name}_in_{consumers[0]}", Wrapper(node.name, consumers)
    return Node(name, node.args, (Nest.plain(work),), node.bits, wrapper=wrapper, types=node.types).inlined()
