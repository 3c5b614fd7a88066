"""Finds the CUDA device, and describes it through NVML."""

import ctypes
from contextlib import suppress
from typing import Any

import pynvml

from pytest_halide_tune.devices.device import Hardware, UnavailableError

# Halide 21 knows these. Asking for one above the device's gives CUDA_ERROR_INVALID_PTX.
_CAPABILITIES = (30, 32, 35, 50, 61, 70, 75, 80, 86)
# NVML counts cores, not SMs.
_CORES_PER_SM = {30: 192, 32: 192, 35: 192, 37: 192, 50: 128, 52: 128, 60: 64, 61: 128, 70: 64, 75: 64, 80: 64}
_CORES_PER_SM |= {86: 128, 89: 128, 90: 128}
_ATTRIBUTE_SM_COUNT = 16


def find() -> Hardware:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UnavailableError(
            "libcuda.so.1 is not installed (it comes with NVIDIA's driver; give a container --gpus all)"
        ) from None
    # The driver chooses, since NVML ignores CUDA_VISIBLE_DEVICES and numbers devices in another order.
    device, bus_id = ctypes.c_int(), ctypes.create_string_buffer(32)
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGet", ctypes.byref(device), 0)
    _call(driver, "cuDeviceGetPCIBusId", bus_id, len(bus_id), device)
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id.value)
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        capability = 10 * major + minor
        return Hardware(
            name=pynvml.nvmlDeviceGetName(handle),
            parallelism=_sm_count(handle, capability) or _attribute(driver, device, _ATTRIBUTE_SM_COUNT),
            features=("cuda", *capability_feature(capability)),
            driver=f"NVIDIA {pynvml.nvmlSystemGetDriverVersion()}",
            lock=pynvml.nvmlDeviceGetUUID(handle),
            environment={"HL_GPU_DEVICE": "0"},
        )
    except pynvml.NVMLError as error:
        raise UnavailableError(
            f"NVML can't describe the GPU: {error} (a container needs the driver's 'utility' capability)"
        ) from None


def capability_feature(capability: int) -> list[str]:
    return [f"cuda_capability_{known}" for known in _CAPABILITIES if known <= capability][-1:]


def _sm_count(handle: Any, capability: int) -> int | None:
    with suppress(pynvml.NVMLError, KeyError):
        return int(pynvml.nvmlDeviceGetNumGpuCores(handle)) // _CORES_PER_SM[capability]
    return None


def _attribute(driver: ctypes.CDLL, device: ctypes.c_int, attribute: int) -> int:
    value = ctypes.c_int()
    _call(driver, "cuDeviceGetAttribute", ctypes.byref(value), attribute, device)
    return value.value


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        name = ctypes.c_char_p(b"an unknown error")
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise UnavailableError(
            f"the driver's {function} gave {(name.value or b'').decode()} ({status}); "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
