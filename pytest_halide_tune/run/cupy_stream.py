"""cupy's context and stream, lent to Halide, with the events and the scratch memory that time a call on them.

Only for use in a child. The harness calls the driver with their handles, so no Python runs within a sample.
"""

import ctypes

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.devices.cuda import LIBRARY
from pytest_halide_tune.devices.device import Hardware


class _Events(ctypes.Structure):
    """Mirrors `struct events` in harness.c."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("record", "elapsed", "fill", "launch_on_host", "start", "stop")),
        ("flushed", ctypes.c_uint64),
        ("flushed_bytes", ctypes.c_size_t),
    )


class CupyStream:
    def __init__(self, hardware: Hardware, harness: ctypes.CDLL, *, cold: bool) -> None:
        assert hardware.card
        # Twice the cache, since its replacement is not strictly by age.
        flushed_bytes = 2 * hardware.card.l2_bytes if cold else 0
        try:
            import cupy

            cupy.cuda.Device(hardware.card.ordinal).use()
            # It waits for the default stream, which an older Halide's runtime makes its copies on.
            self._stream = cupy.cuda.Stream(non_blocking=False)
            self._start, self._stop = cupy.cuda.Event(), cupy.cuda.Event()
            self._flushed = cupy.cuda.Memory(flushed_bytes)
            context = cupy.cuda.driver.ctxGetCurrent()
        except Exception as error:
            reason = str(error).strip().strip("=").strip().splitlines()
            raise JobError(
                FailureKind.RUN, f"cupy does not work: {reason[0] if reason else type(error).__name__}"
            ) from None
        self._harness = harness
        harness.lend(ctypes.c_void_p(context), ctypes.c_void_p(self._stream.ptr))
        driver = ctypes.CDLL(LIBRARY)
        calls = (
            driver.cuEventRecord,
            driver.cuEventElapsedTime,
            driver.cuMemsetD8Async,
            getattr(driver, "cuLaunchHostFunc", 0),
        )
        pointers = [ctypes.cast(call, ctypes.c_void_p) for call in calls]
        self.events = _Events(*pointers, self._start.ptr, self._stop.ptr, self._flushed.ptr, flushed_bytes)

    def lend_to(self, runtime: ctypes.CDLL) -> None:
        """Before the runtime first touches the device, or it makes a context of its own."""
        runtime.halide_set_cuda_acquire_context(self._harness.acquire_context)
        runtime.halide_set_cuda_release_context(self._harness.release_context)
        runtime.halide_set_cuda_get_stream(self._harness.get_stream)
