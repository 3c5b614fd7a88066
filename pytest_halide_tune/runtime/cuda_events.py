"""The events, and the scratch memory, that time a call on CUDA's default stream. Only for use in a child.

The harness calls the driver with their handles, so no Python runs within a sample. Halide is given no stream of our
own: on any but the default one, it does not wait for a copy to the host before it reads the result.
"""

import ctypes

from pytest_halide_tune.devices import cuda


class CudaEvents(ctypes.Structure):
    """Mirrors `struct events` in harness.c."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("record", "elapsed", "fill", "launch_on_host", "start", "stop")),
        ("flushed", ctypes.c_uint64),
        ("flushed_bytes", ctypes.c_size_t),
    )

    @classmethod
    def create(cls, flushed_bytes: int) -> "CudaEvents":
        """In the current context."""
        start, stop, flushed = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
        for event in (start, stop):
            cuda.call("cuEventCreate", ctypes.byref(event), 0)
        if flushed_bytes:
            cuda.call("cuMemAlloc_v2", ctypes.byref(flushed), ctypes.c_size_t(flushed_bytes))
        names = ("cuEventRecord", "cuEventElapsedTime", "cuMemsetD8Async", "cuLaunchHostFunc")
        functions = [ctypes.cast(getattr(cuda.driver(), name, 0), ctypes.c_void_p) for name in names]
        return cls(*functions, start, stop, flushed, flushed_bytes)
