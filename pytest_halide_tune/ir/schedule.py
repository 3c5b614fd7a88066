"""The schedule that a pipeline has, as the reader finds it. An expression is text as Halide prints it, or empty."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """A loop of another Func. At the root, `func` is empty."""

    func: str
    loop: str
    # -1 is the last.
    stage: int = -1


@dataclass(frozen=True)
class Split:
    # split, fuse or rename. A fuse makes `old` of the other two, and a rename makes `outer` of `old`.
    kind: str
    old: str
    outer: str
    inner: str
    factor: str
    tail: str


@dataclass(frozen=True)
class ScheduledLoop:
    name: str
    # for, parallel, vectorized, unrolled, gpu_block, gpu_thread, gpu_lane or extern.
    kind: str
    partition: str


@dataclass(frozen=True)
class Prefetch:
    source: str
    at: str
    along: str
    offset: str


@dataclass(frozen=True)
class Specialization:
    condition: str
    # The message of specialize_fail.
    failure: str
    schedule: "StageSchedule"


@dataclass(frozen=True)
class StageSchedule:
    splits: tuple[Split, ...] = ()
    # Innermost first, and whether they differ in names or order from those that the definition gives.
    loops: tuple[ScheduledLoop, ...] = ()
    rearranged: bool = False
    prefetches: tuple[Prefetch, ...] = ()
    compute_with: Level | None = None
    atomic: bool = False
    allows_races: bool = False
    specializations: tuple[Specialization, ...] = ()
    # It holds something that is not spelled out here: a named device, an alignment of fused loops, or the like.
    has_more: bool = False

    @property
    def is_plain(self) -> bool:
        serial = all(loop.kind in ("for", "extern") and loop.partition == "Auto" for loop in self.loops)
        return serial and self == StageSchedule(loops=self.loops)


@dataclass(frozen=True)
class StorageDimension:
    name: str
    alignment: str
    bound: str
    fold: str


@dataclass(frozen=True)
class Bound:
    name: str
    min: str
    extent: str
    modulus: str
    remainder: str


@dataclass(frozen=True)
class FuncSchedule:
    # None is inline, or for storage wherever it is computed.
    compute: Level | None = None
    store: Level | None = None
    hoist: Level | None = None
    memory: str = "Auto"
    # Innermost first.
    storage: tuple[StorageDimension, ...] = ()
    bounds: tuple[Bound, ...] = ()
    # Each is a consumer, or nothing for all of them, and the wrapper that it calls instead.
    wrappers: tuple[tuple[str, str], ...] = ()
    memoized: bool = False
    asynchronous: bool = False
    ring_buffer: str = ""
    # As for a stage: here, storage that is folded backwards.
    has_more: bool = False

    @property
    def is_plain(self) -> bool:
        """Bounds and the layout of storage don't count: autoschedulers take those as facts about the Func."""
        return self == FuncSchedule(storage=self.storage, bounds=self.bounds)
