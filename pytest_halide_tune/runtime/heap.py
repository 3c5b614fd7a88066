"""Gives each raced candidate the `malloc` that it would have in a program of its own. Only for use in a child.

glibc returns the top of its heap to the system once that is twice the largest block ever freed. A pipeline that holds
more than that at once faults on every page in every call, and may take ten times as long. In a shared process one
candidate's large block would spare all the others that. So one that faults by itself gets its own thresholds for its
turn, and the rest run with trimming off, so that they take nothing from each other.
"""

import ctypes
import os
import resource
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# glibc leaves this much when it trims.
_KEPT_BYTES = 128 << 10
# Any of these fixes glibc's thresholds, as the user's program will have them.
_SETTINGS = ("trim_threshold", "mmap_threshold", "top_pad", "mmap_max")


class _Use(NamedTuple):
    """The bytes that one call allocates. Candidates that are alike in these count as one."""

    largest: int
    total: int


def has_moving_thresholds() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return not any(f"MALLOC_{name.upper()}_" in os.environ or f"malloc.{name}=" in tunables for name in _SETTINGS)


class Heap:
    def __init__(self, harness: ctypes.CDLL) -> None:
        # Without this, all are timed as if none faulted, which takes no extra calls.
        self.trims = True
        self._harness = harness
        self._uses: dict[Hashable, _Use] = {}
        # Whether it faults by itself, once that is known.
        self._faults: dict[_Use, bool] = {}
        # Those that would find the heap as they left it.
        self._settled: set[_Use] = set()

    @contextmanager
    def counting(self, candidate: Hashable, runtime: ctypes.CDLL) -> Iterator[None]:
        """Does nothing after the candidate's first call."""
        if candidate in self._uses:
            yield
            return
        counts = (ctypes.c_size_t * 2).in_dll(self._harness, "heap_use")
        counted = ctypes.c_void_p.in_dll(self._harness, "counted_malloc")
        runtime.halide_set_custom_malloc.restype = ctypes.c_void_p
        counts[:], counted.value = [0, 0], runtime.halide_set_custom_malloc(self._harness.counting_malloc)
        self._stop_trimming()
        try:
            yield
        finally:
            runtime.halide_set_custom_malloc(counted)
        use = self._uses[candidate] = _Use(*counts)
        if use.total <= _KEPT_BYTES or use.total + _KEPT_BYTES < 2 * use.largest:
            self._faults[use] = False
        if self._faults.get(use) is False:
            self._settled.add(use)

    def give_to(self, candidate: Hashable, call: Callable[[], object] | None) -> None:
        """`call` warms the heap up. It is None for one so long that a heap's worth of faults is lost in it."""
        if not self.trims or (use := self._uses.get(candidate)) is None:
            self._stop_trimming()
            return
        if self._faults.get(use, True) and use not in self._settled:
            self._harness.reset_heap(ctypes.c_size_t(use.largest))
            self._settled = {use}
            if call:
                call()
            if call and use not in self._faults:
                call()  # The first may have ended by trimming what others left in the threads' heaps.
                before = _page_faults()
                call()
                self._faults[use] = _page_faults() > before
        if self._faults.get(use) is False:
            self._stop_trimming()
            if call and use.total and use not in self._settled:
                call()
            self._settled.add(use)

    def _stop_trimming(self) -> None:
        self._harness.keep_freed_memory()
        self._settled = {use for use in self._settled if self._faults.get(use) is False}


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
