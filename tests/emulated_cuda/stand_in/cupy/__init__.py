"""Stands in for cupy on the emulated card, which NVIDIA's CUDA runtime refuses. Its arrays are in the card's memory.

tests/devices/test_cuda_interfaces.py holds its names to the real cupy's.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

_driver = ctypes.CDLL("libcuda.so.1")
_current = [0]
_streams = [SimpleNamespace(ptr=0)]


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
        assert stream == (_streams[-1].ptr or 1), "the consumer must name the stream that it works on"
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


def empty(shape, dtype):
    array = zeros(shape, dtype)
    _call(array.device.id, "cuMemsetD8_v2", array._view.ctypes.data, 0xA5, array._view.nbytes)
    _call(array.device.id, "cuCtxSynchronize")
    return array


class Stream:
    def __init__(self, non_blocking=False):
        _call(_current[-1], "cuStreamCreate", ctypes.byref(handle := ctypes.c_uint64()), int(non_blocking))
        self.ptr = handle.value

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()

    def synchronize(self):
        _call(_current[-1], "cuStreamSynchronize", self.ptr)

    def begin_capture(self):
        _call(_current[-1], "cuStreamBeginCapture_v2", self.ptr, 0)

    def end_capture(self):
        _call(_current[-1], "cuStreamEndCapture", self.ptr, ctypes.byref(graph := ctypes.c_uint64()))
        _call(_current[-1], "cuGraphInstantiateWithFlags", ctypes.byref(graph), graph.value, 0)
        return SimpleNamespace(launch=lambda stream: _call(_current[-1], "cuGraphLaunch", graph.value, stream.ptr))


cuda = SimpleNamespace(Device=Device, Stream=Stream, get_current_stream=lambda: _streams[-1])
