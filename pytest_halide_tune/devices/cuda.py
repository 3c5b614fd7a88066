"""Finds the CUDA devices. Only for use in a child.

Their limits come from the driver, which is where cupy reads them too. NVML would describe the whole card, not a MIG
instance; it ignores CUDA_VISIBLE_DEVICES; and a container may lack it.
"""

import ctypes
import uuid
from contextlib import suppress
from enum import IntEnum

from pytest_halide_tune.devices.device import Card, Hardware, UnavailableError

LIBRARY = "libcuda.so.1"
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
    MAX_BLOCKS_PER_MULTIPROCESSOR = 106


def find() -> list[Hardware]:
    from pytest_halide_tune.devices import nvml  # pynvml takes longer to import than most jobs take to run.

    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        raise UnavailableError(
            f"{LIBRARY} is not installed (it comes with NVIDIA's driver; give a container --gpus all)"
        ) from None
    count, version = ctypes.c_int(), ctypes.c_int()
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGetCount", ctypes.byref(count))
    if not count.value:
        raise UnavailableError("the driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    _call(driver, "cuDriverGetVersion", ctypes.byref(version))
    from_nvml = nvml.driver_version()
    release = from_nvml or f"driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    return [_describe(driver, index, f"NVIDIA {release}", bool(from_nvml)) for index in range(count.value)]


def capability_feature(capability: int) -> list[str]:
    return [f"cuda_capability_{known}" for known in _CAPABILITIES if known <= capability][-1:]


def _describe(driver: ctypes.CDLL, index: int, release: str, has_sensors: bool) -> Hardware:
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    name, bus_id, identity = (ctypes.create_string_buffer(size) for size in (256, 32, 16))
    _call(driver, "cuDeviceGet", ctypes.byref(device), index)
    _call(driver, "cuDeviceGetName", name, len(name), device)
    _call(driver, "cuDeviceGetPCIBusId", bus_id, len(bus_id), device)
    _call(driver, "cuDeviceTotalMem_v2", ctypes.byref(memory), device)
    # Only the second version tells MIG instances apart. It came with CUDA 11.4.
    _call(
        driver, "cuDeviceGetUuid_v2" if hasattr(driver, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid", identity, device
    )

    def attribute(which: Attribute) -> int:
        value = ctypes.c_int()
        _call(driver, "cuDeviceGetAttribute", ctypes.byref(value), int(which), device)
        return value.value

    limits = {
        "shared_memory_limit_kb": attribute(Attribute.MAX_SHARED_MEMORY_PER_BLOCK) // 1024,
        "shared_memory_sm_limit_kb": attribute(Attribute.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) // 1024,
        "active_warp_limit": attribute(Attribute.MAX_THREADS_PER_MULTIPROCESSOR) // attribute(Attribute.WARP_SIZE),
    }
    with suppress(UnavailableError):  # Drivers before CUDA 11 don't know it.
        limits["active_block_limit"] = attribute(Attribute.MAX_BLOCKS_PER_MULTIPROCESSOR)
    card = Card(
        uuid=f"{'MIG' if b' MIG ' in name.value else 'GPU'}-{uuid.UUID(bytes=identity.raw)}",
        bus_id=bus_id.value.decode(),
        capability=10 * attribute(Attribute.COMPUTE_CAPABILITY_MAJOR) + attribute(Attribute.COMPUTE_CAPABILITY_MINOR),
        l2_bytes=attribute(Attribute.L2_CACHE_SIZE),
        memory_bytes=memory.value,
        ordinal=index,
        has_sensors=has_sensors,
        is_exclusive=attribute(Attribute.COMPUTE_MODE) != 0,
    )
    return Hardware(
        name=name.value.decode(errors="replace"),
        parallelism=attribute(Attribute.MULTIPROCESSOR_COUNT),
        features=("cuda", *capability_feature(card.capability)),
        driver=release,
        lock=card.uuid,
        environment={"HL_GPU_DEVICE": str(index)},
        limits=limits,
        index=index,
        card=card,
    )


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise UnavailableError(
            f"the driver's {function} gave {(name.value or b'an unknown error').decode()} ({status}); "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
