"""A short dimension is unrolled if its values share work or memory. Otherwise each is a plane of its own."""

from dataclasses import replace

from pytest_halide_tune.ir.schedule import Bound
from pytest_halide_tune.schedule.tree import ROOT
from pytest_halide_tune.search.rules.loop_structure import LoopStructure
from pytest_halide_tune.search.rules.producers import Producer
from pytest_halide_tune.search.rules.sketch import Sketch
from pytest_halide_tune.search.space.estimate import SHORT_LOOP

# Below it, a plane at a time saves less than the extra parallel loops cost.
_LARGE_BYTES = 16 << 20
_MAIN_SHARE = 0.1


def shape(sketch: Sketch, structure: LoopStructure) -> None:
    stored = [dimension.name for dimension in structure.node.storage]
    for name in structure.order:
        if name == structure.across or not 1 < structure.region[name] <= SHORT_LOOP:
            continue
        is_interleaved = stored.index(name) < stored.index(structure.across)
        is_shared = any(
            structure.across in producer.variables and name not in producer.variables
            for producer in sketch.feeds(structure.node)
        )
        chooses = any(
            name in producer.moved_by.get(case, ())
            for producer in sketch.feeds(structure.node)
            for case in producer.node.nests[0].work.cases
        )
        if chooses and structure.node.is_output:
            # Only then does the compiler know which expression each channel takes.
            structure.node = replace(structure.node, bounds=(Bound(name, "0", str(structure.region[name]), "", ""),))
        # Unrolling is slow to compile, so for this it is kept to a Func whose tasks hold the others.
        mixes = structure.is_outermost and sketch.load[structure.node.name] > _MAIN_SHARE * sketch.whole_load
        mixes = mixes and any(_mixes(producer, name) for producer in sketch.feeds(structure.node))
        if is_interleaved or is_shared or chooses or mixes:
            structure.cell[name] = structure.region[name]
        elif sketch.estimate.size_in_bytes(structure.node.name, ROOT) > _LARGE_BYTES:
            structure.planes.add(name)


def _mixes(feed: Producer, channel: str) -> bool:
    """It reads one Func at its own channel and at a fixed one, such as alpha. A plane would need all between them."""
    reads = [read for nest in feed.node.nests for read in nest.work.reads]
    places = [
        (read.source, at, footprint) for read in reads for at, footprint in enumerate(read.coordinates) if footprint
    ]
    own = {
        (source, at)
        for source, at, footprint in places
        if any(channel in feed.moved_by.get(v, ()) for v, _ in footprint.terms)
    }
    return any((source, at) in own for source, at, footprint in places if not footprint.terms)
