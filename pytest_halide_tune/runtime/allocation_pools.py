"""Gives each candidate the CUDA allocations that it would have to itself. Only for use in a child.

Halide's runtime keeps freed device memory in one list, and returns all past the first 33 or so to the driver. Sharing
it, raced candidates would evict each other's, and every sample would hold cuMemAlloc and cuMemFree. So each has a list
of its own, which is swapped in for its turn. The OpenCL runtime keeps no such list.
"""

import ctypes

_FREE_LIST = "_ZN6Halide7Runtime8Internal4Cuda9free_listE"


class AllocationPools:
    def __init__(self, runtime: ctypes.CDLL) -> None:
        self._runtime = runtime
        self._head = ctypes.c_void_p.in_dll(runtime, _FREE_LIST) if hasattr(runtime, _FREE_LIST) else ctypes.c_void_p()
        self._owner: object = None
        self._set_aside: dict[object, int | None] = {}
        self._emptied: set[object] = set()

    def give_to(self, owner: object) -> bool:
        """True if its list was emptied since its last turn."""
        if owner is not self._owner:
            self._set_aside[self._owner] = self._head.value
            self._owner, self._head.value = owner, self._set_aside.pop(owner, None)
        was_emptied = owner in self._emptied
        self._emptied.discard(owner)
        return was_emptied

    def empty_the_others(self) -> bool:
        """For when the card can't hold them all. False if they held nothing."""
        own, others = self._head.value, {owner: head for owner, head in self._set_aside.items() if head}
        for owner, head in others.items():
            self._head.value, self._set_aside[owner] = head, None
            self._runtime.halide_cuda_release_unused_device_allocations(None)
        self._head.value = own
        self._emptied |= others.keys()
        return bool(others)
