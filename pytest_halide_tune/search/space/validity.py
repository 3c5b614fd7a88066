"""Refuses, before anything is compiled, a tree that would not build, launch or be worth the wait."""

import functools

from pytest_halide_tune.schedule.tree import ROOT, UNROLLED, VECTORIZED, Node
from pytest_halide_tune.search.space import kernels
from pytest_halide_tune.search.space.estimate import Estimate

_STACK_BYTES = 256 * 1024
_HEAP_BYTES = 2**30
_MOST_UNROLLED = 64
# A convolution's accumulators, for each of its taps.
_MOST_UNROLLED_ON_A_GPU = 256
_MOST_LANES = 256
_MOST_GPU_LANES = 16
_CODE_GROWTH = 2.6
_SMALL_CODE = 1200


def faults(estimate: Estimate) -> set[tuple[str, str]]:
    """Each is a Func and what is wrong with it. A tree that Halide has built may have some: the sizes are guesses."""
    is_gpu = estimate.machine.gpu
    found = set(kernels.faults(estimate)) if is_gpu else set()
    for node in (node for node in estimate.tree.nodes if node.compute is not None):
        if estimate.size_in_bytes(node.name) > (_STACK_BYTES if node.memory == "Stack" else _HEAP_BYTES):
            found.add((node.name, "too much memory"))
        if _loads_what_is_masked(estimate, node):
            found.add((node.name, "a copy of what a mask keeps from being read"))
        if node.memory == "Stack" and node.compute == ROOT:
            found.add((node.name, "a stack that grows with the image"))
        for stage, nest in enumerate(node.nests):
            most = _MOST_UNROLLED_ON_A_GPU if is_gpu and nest.work.reduction else _MOST_UNROLLED
            if estimate.extent_of(node.name, stage, UNROLLED) > most:
                found.add((node.name, "too much unrolled"))
            spans = estimate.spans(node.name, stage)
            whole = [
                spans[name].variables[0] for name in nest.of_kind(UNROLLED, VECTORIZED) if not spans[name].is_fixed
            ]
            if any(not estimate.is_fixed(node.name, variable) for variable in whole):
                found.add((node.name, "a loop that is not constant"))
            lanes = estimate.extent_of(node.name, stage, VECTORIZED)
            if lanes > (_MOST_GPU_LANES if is_gpu else _MOST_LANES) or (is_gpu and lanes & (lanes - 1)):
                found.add((node.name, "vectors that the target lacks"))
    return found


def _loads_what_is_masked(estimate: Estimate, node: Node) -> bool:
    """The caller of an Inductor kernel need not have any memory there."""
    tree = estimate.tree
    is_a_copy = node.wrapper is not None and tree[node.wrapper.of].is_input
    return is_a_copy and any(tree[use.consumer].is_masked_load for use in tree.uses[node.name])


def is_valid(child: Estimate, parent: Estimate) -> bool:
    """Large code is slow to build and seldom fast, so it has to be reached in steps."""
    return child.code_size <= max(_SMALL_CODE, _CODE_GROWTH * parent.code_size) and _flaws(child) <= _flaws(parent)


@functools.lru_cache(maxsize=8)  # A parent's are asked for with each child's.
def _flaws(estimate: Estimate) -> set[tuple[str, str]]:
    return faults(estimate).union(kernels.inefficiencies(estimate) if estimate.machine.gpu else ())
