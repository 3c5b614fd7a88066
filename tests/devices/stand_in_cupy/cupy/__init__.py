"""Stands in for cupy on the stand-in driver, which cupy's CUDA runtime refuses.

test_cuda_interfaces.py holds its names and signatures to the real cupy's.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")


def _made(function, *arguments):
    handle = ctypes.c_void_p()
    if status := getattr(_driver, function)(ctypes.byref(handle), *arguments):
        raise RuntimeError(f"{function} gave {status}")
    return handle.value or 0


class ndarray:
    def __init__(self, values):
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self):
        return self._values.copy()

    def copy(self):
        return ndarray(self.get())


def asarray(values):
    return ndarray(np.array(values))


class Device:
    def __init__(self, device=None):
        self._ordinal = device

    def use(self):
        context = _made("cuDevicePrimaryCtxRetain", _made("cuDeviceGet", self._ordinal))
        _driver.cuCtxPushCurrent_v2(ctypes.c_void_p(context))


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = _made("cuStreamCreate", int(non_blocking))


class Event:
    def __init__(self, block=False):
        self.ptr = _made("cuEventCreate", int(block))


class Memory:
    def __init__(self, size):
        self.ptr = _made("cuMemAlloc_v2", ctypes.c_size_t(size)) if size else 0


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    Event=Event,
    Memory=Memory,
    driver=SimpleNamespace(ctxGetCurrent=lambda: _made("cuCtxGetCurrent")),
)
