"""Stands in for cupy on the emulated card, which NVIDIA's CUDA runtime refuses. Its arrays are in the card's memory.

tests/devices/test_cuda_interfaces.py holds its names to the real cupy's.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")
_current = [0]


def _call(ordinal, function, *arguments):
    """In the device's primary context."""
    context = ctypes.c_void_p()
    assert not _driver.cuInit(0) and not _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal)
    _driver.cuCtxPushCurrent_v2(context)
    status = getattr(_driver, function)(
        *(ctypes.c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments)
    )
    _driver.cuCtxPopCurrent_v2(None)
    assert not status, f"{function} gave {status}"


class Device:
    def __init__(self, device=None):
        self.id = _current[-1] if device is None else device

    def __enter__(self):
        _current.append(self.id)

    def __exit__(self, *_):
        _current.pop()


class ndarray:
    """`view` is a numpy array at the device's addresses. It can be sliced and described, but reading it is a crash."""

    def __init__(self, view, device):
        self._view, self.device, self.shape, self.dtype = view, device, view.shape, view.dtype

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        return ndarray(self._view[index], self.device)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, stream=None):
        assert stream == 1, "the consumer must name the default stream, which Halide works on"
        return self._view.__dlpack__()

    def __setitem__(self, index, other):
        span, address, values = _fetch(self)
        values[index] = other.get()
        _call(self.device.id, "cuMemcpyHtoD_v2", address, span.ctypes.data, span.size)

    def get(self):
        return _fetch(self)[2].copy()

    def copy(self):
        return asarray(self.get())


def _fetch(array):
    """The bytes that it spans, their address, and the array that they make."""
    view = array._view
    low, high = np.lib.array_utils.byte_bounds(view)
    span = np.empty(high - low, np.uint8)
    _call(array.device.id, "cuMemcpyDtoH_v2", span.ctypes.data, low, span.size)
    return span, low, np.ndarray(view.shape, view.dtype, span, view.ctypes.data - low, view.strides)


def asarray(values):
    values, device, address = np.ascontiguousarray(values), Device(), ctypes.c_uint64()
    _call(device.id, "cuMemAlloc_v2", ctypes.byref(address), values.nbytes)
    _call(device.id, "cuMemcpyHtoD_v2", address, values.ctypes.data, values.nbytes)
    described = SimpleNamespace(__array_interface__=values.__array_interface__ | {"data": (address.value, False)})
    return ndarray(np.asarray(described), device)


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


cuda = SimpleNamespace(Device=Device)
