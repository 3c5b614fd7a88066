"""CUDA memory with nothing mapped on either side, so that a kernel that reads beyond it faults.

What cuMemAlloc gives lies among other allocations, which a kernel can read unnoticed. Only for use in a child.
"""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pytest_halide_tune.devices import cuda

_GUARD_BYTES = 1 << 26
# CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE and CU_MEM_ACCESS_FLAGS_PROT_READWRITE.
_PINNED = 1
_ON_A_DEVICE = 1
_READ_AND_WRITE = 3


def are_available() -> bool:
    """They came with CUDA 10.2, and some virtual GPUs lack them."""
    with suppress(cuda.DriverError):
        return bool(cuda.attribute(cuda.Attribute.VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, _current_device()))
    return False


@contextmanager
def guarded(least_bytes: int) -> Iterator[range]:
    """Gives the addresses that may be used, in the current context."""
    device, granule = _current_device(), ctypes.c_size_t()
    # CUmemAllocationProp and CUmemAccessDesc, as words.
    properties = (ctypes.c_int * 8)(_PINNED, 0, _ON_A_DEVICE, device)
    access = (ctypes.c_int * 3)(_ON_A_DEVICE, device, _READ_AND_WRITE)
    cuda.call("cuMemGetAllocationGranularity", ctypes.byref(granule), properties, 0)
    size = ctypes.c_size_t(-(-least_bytes // granule.value) * granule.value)
    reserved = ctypes.c_size_t(size.value + 2 * _GUARD_BYTES)
    first, handle, zero = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64(0)
    # After a fault every call fails, these too, so their statuses are ignored.
    with ExitStack() as cleanup:
        cuda.call("cuMemAddressReserve", ctypes.byref(first), reserved, zero, zero, zero)
        cleanup.callback(cuda.driver().cuMemAddressFree, first, reserved)
        cuda.call("cuMemCreate", ctypes.byref(handle), size, properties, zero)
        cleanup.callback(cuda.driver().cuMemRelease, handle)
        start = ctypes.c_uint64(first.value + _GUARD_BYTES)
        cuda.call("cuMemMap", start, size, zero, handle, zero)
        cleanup.callback(cuda.driver().cuMemUnmap, start, size)
        cuda.call("cuMemSetAccess", start, size, access, ctypes.c_size_t(1))
        yield range(start.value, start.value + size.value)


def _current_device() -> int:
    cuda.call("cuCtxGetDevice", ctypes.byref(device := ctypes.c_int()))
    return device.value
