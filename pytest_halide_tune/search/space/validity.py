"""Refuses, before anything is compiled, a tree that would not build, launch or be worth the wait."""

import itertools
import math
from collections import Counter, defaultdict

from pytest_halide_tune.schedule.tree import BLOCK, MOST_BLOCKS_IN_Y_OR_Z, ROOT, THREAD, UNROLLED, VECTORIZED
from pytest_halide_tune.search.space.estimate import Estimate

# What every card takes. Halide never asks for more shared memory.
_THREADS = 1024
_THREADS_IN_Z = 64
_SHARED_BYTES = 48 * 1024
_PRIVATE_BYTES = 1024
_STACK_BYTES = 256 * 1024
_HEAP_BYTES = 2**30
_MOST_UNROLLED = 64
_MOST_LANES = 256
_MOST_GPU_LANES = 16
_CODE_GROWTH = 2.6
_SMALL_CODE = 1200


def faults(estimate: Estimate) -> set[tuple[str, str]]:
    """Each is a Func and what is wrong with it. A tree that Halide has built may have some: the sizes are guesses."""
    found, shared = set(), Counter[str]()
    shapes: dict[str, list[list[int]]] = defaultdict(list)
    placement, is_gpu = estimate.placement, estimate.machine.gpu
    for node in (node for node in estimate.tree.nodes if node.compute is not None):
        path = placement.paths[node.name]
        depth, size = placement.gpu_depth(node.name, path[-1]), estimate.size_in_bytes(node.name)
        kernel = next((level.func for level in path if placement.kind(level) == BLOCK), node.name)
        shared[kernel] += size if depth == BLOCK else 0
        if size > (_PRIVATE_BYTES if depth == THREAD else _STACK_BYTES if node.memory == "Stack" else _HEAP_BYTES):
            found.add((node.name, "too much memory"))
        if depth == THREAD and any(
            footprint is None for use in estimate.tree.uses[node.name] for footprint in use.read.coordinates
        ):
            found.add((node.name, "a size that depends on data"))
        if node.memory == "Stack" and node.compute == ROOT:
            found.add((node.name, "a stack that grows with the image"))
        for stage, nest in enumerate(node.nests):
            shapes[kernel].append(estimate.threads(node.name, stage))
            if estimate.extent_of(node.name, stage, UNROLLED) > _MOST_UNROLLED:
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
            if len(nest.of_kind(BLOCK)) > 3 or len(shapes[kernel][-1]) > 3:
                found.add((node.name, "too many dimensions"))
            if any(spans[name].extent > MOST_BLOCKS_IN_Y_OR_Z for name in nest.of_kind(BLOCK)[1:]):
                found.add((node.name, "too many blocks along y or z"))
    for kernel, some in shapes.items():
        block = [max(counts) for counts in itertools.zip_longest(*some, fillvalue=1)]
        if math.prod(block) > _THREADS or math.prod(block[2:]) > _THREADS_IN_Z:
            found.add((kernel, "too many threads"))
        if shared[kernel] > _SHARED_BYTES:
            found.add((kernel, "too much shared memory"))
    return found


def is_valid(child: Estimate, parent: Estimate) -> bool:
    """Large code is slow to build and seldom fast, so it has to be reached in steps."""
    return child.code_size <= max(_SMALL_CODE, _CODE_GROWTH * parent.code_size) and faults(child) <= faults(parent)
