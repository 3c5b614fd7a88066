"""From a tree to the scheduling calls that make it, on a pipeline that has no schedule."""

from collections.abc import Iterator

from pytest_halide_tune.ir.schedule import Bound
from pytest_halide_tune.schedule.directives import FAST_PATH, KEEP, MAX_REGISTERS, Directive, Schedule
from pytest_halide_tune.schedule.tree import (
    BLOCK,
    LANE,
    OUTERMOST,
    PARALLEL,
    ROOT,
    THREAD,
    UNROLLED,
    VECTORIZED,
    Nest,
    Node,
    Split,
    Tree,
)

Call = tuple[object, ...]

_MARKS = {
    PARALLEL: "parallel",
    VECTORIZED: "vectorize",
    UNROLLED: "unroll",
    BLOCK: "gpu_blocks",
    THREAD: "gpu_threads",
    LANE: "gpu_lanes",
}


def render(tree: Tree) -> Schedule:
    """Funcs are made before anything is scheduled, since a clone or an rfactor would copy the loops so far."""
    calls = [call for node in _clones_first(tree) for call in _making(node)]
    factored = {(node.factored.of, node.factored.stage) for node in tree.nodes if node.factored}
    for node in tree.consumers_first:
        if node.is_kept:
            calls.append((node.name, 0, (KEEP,)))
            continue
        calls += [(node.name, 0, call) for call in func_calls(node)]
        for stage, nest in enumerate(node.nests):
            is_reordered = (node.name, stage) in factored or (stage > 0 and node.factored is not None)
            calls += [(node.name, stage, call) for call in nest_calls(nest, is_reordered=is_reordered)]
            if node.fast_path:
                calls.append((node.name, stage, (FAST_PATH, node.fast_path.lanes, *node.fast_path.funcs)))
    return tuple(Directive(func, stage, str(call[0]), tuple(map(str, call[1:]))) for func, stage, call in calls)


def _clones_first(tree: Tree) -> list[Node]:
    """Halide can't clone a Func that already has a wrapper."""

    def is_early(node: Node) -> bool:
        return bool(node.wrapper and node.wrapper.is_clone and not any(tree[name].made_from for name in node.made_from))

    return sorted(tree.nodes, key=lambda node: not is_early(node))


def _making(node: Node) -> Iterator[tuple[str, int, Call]]:
    if wrapper := node.wrapper:
        yield wrapper.of, 0, ("clone_in" if wrapper.is_clone else "in", node.name, *wrapper.consumers)
    elif factored := node.factored:
        yield factored.of, factored.stage, _split_call(factored.split)
        yield factored.of, factored.stage, ("rfactor", node.name, factored.kept, factored.var)


def func_calls(node: Node) -> Iterator[Call]:
    for level, at_root, within in (
        (node.compute, "compute_root", "compute_at"),
        (node.store, "store_root", "store_at"),
        (node.hoist, "hoist_storage_root", "hoist_storage"),
    ):
        if level:
            yield (at_root,) if level == ROOT else (within, level.func, level.loop)
    if node.memory != "Auto":
        yield "store_in", node.memory
    if (order := [dimension.name for dimension in node.storage]) != [arg.name for arg in node.args]:
        yield "reorder_storage", *order
    for dimension in node.storage:
        sizes = {"align_storage": dimension.alignment, "bound_storage": dimension.bound, "fold_storage": dimension.fold}
        yield from ((method, dimension.name, size) for method, size in sizes.items() if size)
    yield from map(_bound_call, dict.fromkeys(node.bounds))
    if node.registers:
        yield MAX_REGISTERS, node.registers


def _bound_call(bound: Bound) -> Call:
    if bound.extent:
        return (
            ("bound", bound.name, bound.min, bound.extent) if bound.min else ("bound_extent", bound.name, bound.extent)
        )
    if bound.remainder:
        return "align_bounds", bound.name, bound.modulus, bound.remainder
    return "align_extent", bound.name, bound.modulus


def nest_calls(nest: Nest, *, is_reordered: bool = False) -> Iterator[Call]:
    """`is_reordered` is for a stage whose loops may not start in the usual order."""
    yield from [("atomic",)] * nest.atomic + [("allow_race_conditions",)] * nest.allows_races
    yield from map(_split_call, nest.splits)
    if len(nest.loops) > 1 and (is_reordered or nest.names != _order_after_splits(nest)):
        yield "reorder", *nest.names
    yield from ((_MARKS[loop.kind], loop.name) for loop in nest.loops if loop.kind in _MARKS)
    for policy in ("Never", "Always"):
        names = [loop.name for loop in nest.loops if loop.partition == policy]
        if names:
            yield (
                ("never_partition_all",)
                if (policy, names) == ("Never", nest.names)
                else (f"{policy.lower()}_partition", *names)
            )
    yield from (
        ("prefetch", prefetch.source, prefetch.at, prefetch.along, prefetch.offset) for prefetch in nest.prefetches
    )
    if level := nest.compute_with:
        if level.stage > 0:
            yield "compute_with_update", level.func, level.stage - 1, level.loop
        else:
            yield "compute_with", level.func, level.loop


def _split_call(split: Split) -> Call:
    if split.kind == "fuse":
        return "fuse", split.inner, split.outer, split.old
    if split.kind == "rename":
        return "rename", split.old, split.outer
    return "split", split.old, split.outer, split.inner, split.factor, split.tail


def _order_after_splits(nest: Nest) -> list[str]:
    order = [*nest.work.variables, OUTERMOST]
    for split in nest.splits:
        if split.kind == "fuse":
            order.remove(split.outer)
            order[order.index(split.inner)] = split.old
        else:
            at = order.index(split.old)
            order[at : at + 1] = [split.inner, split.outer] if split.kind == "split" else [split.outer]
    return order[:-1]
