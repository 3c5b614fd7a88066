"""Unrolls a short loop whole, or does several iterations of a long one together."""

from collections.abc import Iterator

from pytest_halide_tune.schedule.tree import (
    GUARD,
    PARALLEL,
    ROOT,
    SERIAL,
    SHIFT,
    THREAD,
    UNROLLED,
    VECTORIZED,
    Nest,
    Node,
)
from pytest_halide_tune.search.mutators.mutation import Mutation, in_all_stages
from pytest_halide_tune.search.space import loops
from pytest_halide_tune.search.space.estimate import Estimate

_LONGEST = 16
_GROUPS = {2: 2.0, 4: 1.5, 8: 0.3}


def options(estimate: Estimate, node: Node) -> Iterator[Mutation]:
    bounded = {bound.name for bound in node.bounds if bound.min and bound.extent}

    def offers(stage: int, nest: Nest) -> Iterator[tuple[str, float, Nest]]:
        spans, seen = estimate.spans(node.name, stage), set()
        for loop in nest.loops:
            span, variable = spans[loop.name], spans[loop.name].variables[0]
            if (node.compute is None and not span.is_reduction) or span.extent == 1:
                continue
            if loop.kind == UNROLLED:
                yield f"roll {variable}", 0.4, loops.mark(nest, loop.name, SERIAL)
            if loop.kind not in (SERIAL, THREAD, PARALLEL) or variable in seen:
                continue
            seen.add(variable)
            is_fixed = span.is_fixed or variable in bounded
            if loop.kind == SERIAL and is_fixed and span.extent <= _LONGEST:
                yield f"unroll {variable}", 3 if span.extent <= 4 else 1, loops.mark(nest, loop.name, UNROLLED)
            for factor, prior in _GROUPS.items():
                if 2 * factor > span.extent and not (node.store and variable in _slid_along(estimate, node)):
                    continue
                if span.is_reduction:
                    unrolled, _ = loops.split(nest, loop.name, factor, GUARD, "u", UNROLLED)
                    yield f"unroll {variable} by {factor}", prior / 3, unrolled
                else:
                    tail = GUARD if stage or (node.is_output and node.compute == ROOT and not span.is_fixed) else SHIFT
                    is_across = any(spans[name].variables[0] == variable for name in nest.of_kind(VECTORIZED))
                    jammed = loops.with_inner(nest, loop.name, factor, tail, UNROLLED)
                    yield f"unroll {variable} by {factor}", prior / 4 if is_across else prior, jammed

    return in_all_stages(node, offers)


def _slid_along(estimate: Estimate, node: Node) -> list[str]:
    """Only a few values of these are new at a time, but that grows when the consumer is unrolled too."""
    now, stored = estimate.region(node.name), estimate.region(node.name, node.store)
    return [name for name in now if stored[name] > now[name]]
