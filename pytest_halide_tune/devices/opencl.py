"""Finds an OpenCL device.

This asks the loader that Halide's runtime will open. pyopencl's wheels bring a loader of their own, which can
list other platforms.
"""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_halide_tune.common import digest
from pytest_halide_tune.devices.device import Hardware, UnavailableError
from pytest_halide_tune.executor.local.locks import CPU

LIBRARY = "libOpenCL.so.1"
_PLATFORM_NAME = 0x0902
_DEVICE_TYPE = 0x1000
_DEVICE_COMPUTE_UNITS = 0x1002
_DEVICE_NAME = 0x102B
_DRIVER_VERSION = 0x102D
_DEVICE_EXTENSIONS = 0x1030
_TYPES = {"cpu": 2, "gpu": 4, "acc": 8}
_ALL_TYPES = 0xFFFFFFFF
_FEATURES = {"cl_khr_fp64": "cl_doubles", "cl_khr_fp16": "cl_half", "cl_khr_int64_base_atomics": "cl_atomics64"}
_STEERING = ("HL_OCL_PLATFORM_NAME", "HL_OCL_DEVICE_TYPE", "HL_GPU_DEVICE")


def find() -> list[Hardware]:
    """Real GPUs first, among the devices that Halide's own variables allow."""
    try:
        loader = ctypes.CDLL(LIBRARY)
    except OSError:
        raise UnavailableError(
            f"{LIBRARY} is not installed (on Debian or Ubuntu: apt install ocl-icd-libopencl1)"
        ) from None
    found = list(_devices(loader))
    if not found:
        steering = [f"{name}={os.environ[name]}" for name in _STEERING if name in os.environ]
        raise UnavailableError(
            f"no OpenCL device matches {' '.join(steering)}"
            if steering
            else "no OpenCL driver offers a device (install your GPU's, or for the CPU: apt install pocl-opencl-icd)"
        )
    numbered = (replace(hardware, index=index) for index, hardware in enumerate(found))
    return sorted(numbered, key=lambda hardware: hardware.lock == CPU)


def _devices(loader: ctypes.CDLL) -> Iterator[Hardware]:
    wanted_platform, wanted_types, wanted_index = (os.environ.get(name, "") for name in _STEERING)
    types = sum(bit for word, bit in _TYPES.items() if word in wanted_types) or _ALL_TYPES
    for platform in _handles(loader.clGetPlatformIDs):
        platform_name = _text(loader.clGetPlatformInfo, platform, _PLATFORM_NAME)
        if wanted_platform not in platform_name:
            continue
        for index, device in enumerate(_handles(loader.clGetDeviceIDs, platform, ctypes.c_uint64(types))):
            if wanted_index in ("", "-1", str(index)):
                yield _describe(loader.clGetDeviceInfo, device, platform_name, index)


def _describe(get_info: Any, device: ctypes.c_void_p, platform_name: str, index: int) -> Hardware:
    extensions = _text(get_info, device, _DEVICE_EXTENSIONS).split()
    on_cpu = _number(get_info, device, _DEVICE_TYPE) & _TYPES["cpu"]
    return Hardware(
        name=_text(get_info, device, _DEVICE_NAME),
        parallelism=_number(get_info, device, _DEVICE_COMPUTE_UNITS),
        features=("opencl", *(feature for name, feature in _FEATURES.items() if name in extensions)),
        driver=f"{platform_name} {_text(get_info, device, _DRIVER_VERSION)}",
        lock=CPU if on_cpu else f"opencl-{digest.of_values(platform_name)[:8]}-{index}",
        environment={"HL_OCL_PLATFORM_NAME": platform_name, "HL_GPU_DEVICE": str(index)},
    )


def _handles(list_handles: Any, *scope: object) -> list[ctypes.c_void_p]:
    handles, count = (ctypes.c_void_p * 128)(), ctypes.c_uint()
    if list_handles(*scope, len(handles), handles, ctypes.byref(count)) != 0:
        return []
    return [ctypes.c_void_p(handle) for handle in handles[: count.value]]


def _query(get_info: Any, handle: ctypes.c_void_p, key: int) -> bytes:
    answer, size = ctypes.create_string_buffer(1 << 16), ctypes.c_size_t()
    get_info(handle, key, ctypes.c_size_t(len(answer)), answer, ctypes.byref(size))
    return answer.raw[: size.value]


def _text(get_info: Any, handle: ctypes.c_void_p, key: int) -> str:
    return _query(get_info, handle, key).rstrip(b"\0").decode(errors="replace").strip()


def _number(get_info: Any, handle: ctypes.c_void_p, key: int) -> int:
    return int.from_bytes(_query(get_info, handle, key), "little")
