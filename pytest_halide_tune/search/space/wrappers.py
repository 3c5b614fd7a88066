"""The Funcs that `in` makes."""

from pytest_halide_tune.pipeline.tree import Nest, Node, Reach, Read, Work, Wrapper


def copy_for(node: Node, consumer: str) -> Node:
    names = tuple(arg.name for arg in node.args)
    work = Work(names, reads=(Read(node.name, tuple(Reach(((name, 1),)) for name in names)),))
    return Node(
        f"{node.name}_in_{consumer}", node.args, (Nest.plain(work),), node.bits, wrapper=Wrapper(node.name, (consumer,))
    ).inlined()
