"""Shares a stage out among threads, in more tasks or in fewer."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import PARALLEL, SERIAL, Nest, Node
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Estimate


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    if estimate.machine.gpu or PARALLEL in map(estimate.placement.kind, estimate.placement.paths[node.name]):
        return iter(())

    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        tasks, spans = nest.of_kind(PARALLEL), estimate.spans(node.name, stage)
        if not tasks:
            if (shared := layouts.in_parallel(nest, estimate.region(node.name))) != nest:
                yield "in parallel", 4, shared
            return
        yield "not in parallel", 0.2, loops.mark(nest, tasks[-1], SERIAL)
        outside = nest.names[nest.names.index(tasks[0]) + 1 :]
        if outside and not spans[outside[0]].is_reduction:
            yield "one parallel loop", 1, loops.fuse(nest, tasks[0], outside[0])
        if spans[tasks[0]].extent > 16 * estimate.machine.cores:
            yield (
                "larger tasks",
                1,
                layouts.in_larger_tasks(nest, tasks[0], spans[tasks[0]].extent // (8 * estimate.machine.cores)),
            )

    return in_all_stages(node, offers, is_outer=True)
