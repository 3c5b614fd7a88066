"""Calls the CUDA driver, and finds its devices. Only `has_primary_context` may be used outside a child.

Their limits come from the driver. NVML would describe the whole card, not a MIG instance; it ignores
CUDA_VISIBLE_DEVICES; and a container may lack it.
"""

import ctypes
import os
import uuid
from contextlib import suppress
from enum import IntEnum
from functools import cache, partial

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.devices.device import CudaInfo, Hardware, UnavailableError

LIBRARY = "libcuda.so.1"
# Halide's kernels load up to this many bytes at once, and take a buffer's address to be a multiple of it.
POINTER_ALIGNMENT = 16
# Halide 21 knows these. Asking for one above the device's gives CUDA_ERROR_INVALID_PTX.
_CAPABILITIES = (30, 32, 35, 50, 61, 70, 75, 80, 86)


class Attribute(IntEnum):
    """CUdevice_attribute, less its prefix."""

    # Not the larger figure that a kernel can opt in to, since Halide never does.
    MAX_SHARED_MEMORY_PER_BLOCK = 8
    WARP_SIZE = 10
    MULTIPROCESSOR_COUNT = 16
    COMPUTE_MODE = 20
    L2_CACHE_SIZE = 38
    MAX_THREADS_PER_MULTIPROCESSOR = 39
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81
    VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102
    MAX_BLOCKS_PER_MULTIPROCESSOR = 106


class DriverError(JobError):
    def __init__(self, function: str, status: int) -> None:
        driver().cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
        message = f"the driver's {function} gave {(name.value or b'an unknown error').decode()} ({status})"
        super().__init__(FailureKind.RUN, message)


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL(LIBRARY)


def call(function: str, *arguments: object) -> None:
    if status := getattr(driver(), function)(*arguments):
        raise DriverError(function, status)


def attribute(which: Attribute, device: int) -> int:
    call("cuDeviceGetAttribute", ctypes.byref(value := ctypes.c_int()), int(which), device)
    return value.value


def has_primary_context(card: CudaInfo) -> bool:
    """Whether this process has one there, as it does once a test has used cupy or PyTorch. It starts nothing."""
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    with suppress(OSError):
        loaded = ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
        loaded.cuDevicePrimaryCtxGetState(card.ordinal, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)


def find() -> list[Hardware]:
    try:
        driver()
    except OSError:
        raise UnavailableError(
            f"{LIBRARY} is not installed (it comes with NVIDIA's driver; give a container --gpus all)"
        ) from None
    from pytest_halide_tune.devices import nvml  # pynvml takes longer to import than most jobs take to run.

    count, version = ctypes.c_int(), ctypes.c_int()
    try:
        call("cuInit", 0)
        call("cuDeviceGetCount", ctypes.byref(count))
        if not count.value:
            raise UnavailableError("the driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
        call("cuDriverGetVersion", ctypes.byref(version))
        from_nvml = nvml.driver_version()
        release = from_nvml or f"driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        return [_describe(index, f"NVIDIA {release}", bool(from_nvml)) for index in range(count.value)]
    except DriverError as error:
        raise UnavailableError(f"{error}; check nvidia-smi and CUDA_VISIBLE_DEVICES") from None


def capability_feature(capability: int) -> list[str]:
    return [f"cuda_capability_{known}" for known in _CAPABILITIES if known <= capability][-1:]


def _describe(index: int, release: str, has_sensors: bool) -> Hardware:
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    name, bus_id, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
    call("cuDeviceGet", ctypes.byref(device), index)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetPCIBusId", bus_id, len(bus_id), device)
    call("cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    # Only the second version tells MIG instances apart. It came with CUDA 11.4.
    call("cuDeviceGetUuid_v2" if hasattr(driver(), "cuDeviceGetUuid_v2") else "cuDeviceGetUuid", identity, device)
    value_of = partial(attribute, device=device.value)
    limits = {
        "shared_memory_limit_kb": value_of(Attribute.MAX_SHARED_MEMORY_PER_BLOCK) // 1024,
        "shared_memory_sm_limit_kb": value_of(Attribute.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) // 1024,
        "active_warp_limit": value_of(Attribute.MAX_THREADS_PER_MULTIPROCESSOR) // value_of(Attribute.WARP_SIZE),
    }
    with suppress(DriverError):  # Drivers before CUDA 11 don't know it.
        limits["active_block_limit"] = value_of(Attribute.MAX_BLOCKS_PER_MULTIPROCESSOR)
    card = CudaInfo(
        uuid=f"{'MIG' if b' MIG ' in name.value else 'GPU'}-{uuid.UUID(bytes=identity.raw)}",
        bus_id=bus_id.value.decode(),
        capability=10 * value_of(Attribute.COMPUTE_CAPABILITY_MAJOR) + value_of(Attribute.COMPUTE_CAPABILITY_MINOR),
        l2_bytes=value_of(Attribute.L2_CACHE_SIZE),
        memory_bytes=memory.value,
        ordinal=index,
        has_sensors=has_sensors,
        is_exclusive=value_of(Attribute.COMPUTE_MODE) != 0,
    )
    return Hardware(
        name=name.value.decode(errors="replace"),
        parallelism=value_of(Attribute.MULTIPROCESSOR_COUNT),
        features=("cuda", *capability_feature(card.capability)),
        driver=release,
        lock=card.uuid,
        environment={"HL_GPU_DEVICE": str(index)},
        limits=limits,
        index=index,
        card=card,
    )
