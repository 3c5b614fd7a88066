"""The outline of one stage's loops, which rules fill in, and the loops that it stands for."""

import math
from dataclasses import dataclass, field

from pytest_halide_tune.schedule.tree import GUARD, PARALLEL, SHIFT, UNROLLED, VECTORIZED, Nest, Node, Work
from pytest_halide_tune.search.space import layouts, loops
from pytest_halide_tune.search.space.estimate import Region
from pytest_halide_tune.search.space.machine import WARP

# Eight warps: NVIDIA advises blocks of 128 to 256 threads, and most of Halide's apps have 32 by 8.
_BLOCK = 256


@dataclass
class LoopStructure:
    node: Node
    stage: int
    # What is computed at a time.
    region: Region
    # It is in no parallel loop or kernel, so it makes its own.
    is_outermost: bool
    # The pure variables, innermost first.
    order: list[str]
    # All of it is one cell of its consumer.
    is_in_registers: bool = False
    # The variable that is vectorised, or on a GPU dealt to the threads of a warp. Empty for none.
    across: str = ""
    lanes: int = 1
    # How many steps of each variable are unrolled. The innermost loop that is left does one *cell*.
    cell: dict[str, int] = field(default_factory=dict)
    # The extents of a task. A variable that is left out has one cell.
    tile: dict[str, int] = field(default_factory=dict)
    # The variables whose loops go inside the reduction's.
    inside: set[str] = field(default_factory=set)
    # Their loops go around the tasks, so that a producer can be computed for one plane at a time.
    planes: set[str] = field(default_factory=set)
    # Its loops along vectors are copied, to keep a boundary condition out of the steady state.
    is_partitioned: bool = True
    # Of a block, if not the usual ones.
    threads: tuple[int, int] | None = None

    @property
    def work(self) -> Work:
        return self.node.nests[self.stage].work

    def step(self, name: str) -> int:
        """A cell's extent."""
        return self.cell.get(name, 1) * (self.lanes if name == self.across else 1)

    def steps(self, name: str) -> int:
        return math.ceil(self.region[name] / self.step(name))


def on_a_cpu(structure: LoopStructure) -> Nest:
    """A pure stage's tiles shift inwards at the edges. Their sizes are then constants, which compile to far less."""
    nest, parts, tasks = Nest.plain(structure.work), dict[str, str](), list[str]()
    for name in structure.order:
        if not structure.is_outermost or structure.tile.get(name, 0) >= structure.region[name]:
            parts[name] = name
            continue
        tasks.append(name)
        # As many tiles, but of one size.
        count = math.ceil(structure.steps(name) / math.ceil(structure.tile.get(name, 1) / structure.step(name)))
        if (
            (size := math.ceil(structure.steps(name) / count) * structure.step(name))
            >= structure.region[name]
            > structure.step(name)
        ):
            parts[name] = tasks.pop()
        elif size > structure.step(name):
            nest, parts[name] = loops.split(nest, name, size, GUARD if structure.stage else SHIFT, "i")
    nest, cell = _with_a_cell(structure, nest, parts)
    inside = [parts[name] for name in parts if name in structure.inside]
    outside = [parts[name] for name in parts if name not in structure.inside]
    shared = [name for name in tasks if name not in structure.planes]
    planes = [name for name in tasks if name in structure.planes]
    for name in (*cell, *inside, *(loop.name for loop in structure.work.reduction), *outside, *shared, *planes):
        nest = loops.move(nest, name, len(nest.loops))
    for name in shared[1:]:
        nest = loops.fuse(nest, shared[0], name)
    if not (structure.stage and structure.is_partitioned):
        nest = loops.partitioned_along(nest, structure.across if structure.is_partitioned else "")
    return loops.mark(nest, shared[0], PARALLEL) if any(structure.steps(name) > 1 for name in shared) else nest


def as_a_kernel(structure: LoopStructure) -> Nest:
    nest, _ = _with_a_cell(structure, Nest.plain(structure.work), {})
    # A variable that one cell covers has nothing to give to threads.
    order = sorted(structure.order, key=lambda name: (name != structure.across, structure.steps(name) == 1))
    for name in order:
        nest = loops.move(nest, name, len(nest.loops))
    threads = structure.threads or _threads_for([structure.steps(name) for name in order])
    return layouts.as_a_kernel(nest, order, structure.region, threads)


def _threads_for(extents: list[int]) -> tuple[int, int] | None:
    """A narrow or a flat Func would leave most of the usual block idle."""
    if not extents[1:]:
        return None
    across = min(WARP, 1 << math.ceil(math.log2(extents[0])))
    down = min(_BLOCK // across, 1 << math.ceil(math.log2(extents[1])))
    return max(across, min(_BLOCK // down, extents[0] // WARP * WARP)), down


def _with_a_cell(structure: LoopStructure, nest: Nest, parts: dict[str, str]) -> tuple[Nest, list[str]]:
    """Also gives the cell's loops, which come first. `parts` has the loop within a tile, for each tiled variable."""
    if not structure.inside:
        nest = layouts.with_a_short_reduction_unrolled(nest)
    cell, tail = list[str](), GUARD if structure.stage else SHIFT
    for name in sorted(
        (name for name in structure.order if structure.step(name) > 1), key=lambda name: name != structure.across
    ):
        is_vectorized = name == structure.across and structure.lanes > 1
        loop, own = parts.get(name, name), list[str]()
        if structure.cell.get(name, 1) > 1:
            nest, loop = loops.split(nest, loop, structure.step(name), tail, "u", UNROLLED)
            own.append(loop)
        if is_vectorized:
            nest, loop = loops.split(nest, loop, structure.lanes, tail, "v", VECTORIZED)
            own.insert(0, loop)
        cell += own
    for position, name in enumerate(cell):
        nest = loops.move(nest, name, position)
    return nest, cell
