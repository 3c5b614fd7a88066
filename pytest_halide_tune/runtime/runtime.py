"""A loaded Halide runtime. Only for use in a child."""

import ctypes
import sys
from pathlib import Path

from pytest_halide_tune.common.failure import FailureKind, JobError
from pytest_halide_tune.devices import cuda, opencl
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.runtime import abi
from pytest_halide_tune.runtime.allocation_pools import AllocationPools

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
# Unless their symbols are already loaded, Halide opens libcuda.so, and Halide 19 libOpenCL.so. Those names come
# with development packages, which containers often lack.
_DRIVERS = {Backend.CUDA: cuda.LIBRARY, Backend.OPENCL: opencl.LIBRARY}
# The halide_error_code_t that refuse arguments: bounds, constraints, ranges, requirements and specialize_fail.
_MISFIT_ERRORS = {-2, -4, -7, -8, -9, -10, -27, -31}


class Runtime:
    """Every allocation, copy and wait goes through Halide's own device interface, on every backend."""

    def __init__(self, library: Path, backend: Backend, harness: ctypes.CDLL) -> None:
        if backend in _DRIVERS:
            ctypes.CDLL(_DRIVERS[backend], ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(library))
        self.backend = backend
        self.harness = harness
        self.pools = AllocationPools(self.library)
        self._errors: list[str] = []
        # Without a handler, any error aborts.
        self._handler = _Handler(self._on_error)
        self.library.halide_set_error_handler(self._handler)
        self.interface: ctypes.c_void_p | None = None
        if backend is not Backend.CPU:
            get_interface = getattr(self.library, f"halide_{backend.value}_device_interface")
            get_interface.restype = ctypes.c_void_p
            self.interface = ctypes.c_void_p(get_interface())
            self._create_context()

    def _create_context(self) -> None:
        """Now, so that the first candidate's first call is not charged for it."""
        if self.backend is Backend.CUDA:
            self._share_cuda_context()
        byte = ctypes.c_uint8()
        self.upload(abi.Buffer(host=ctypes.addressof(byte), type=abi.Type(1, 8, 1)))

    def _share_cuda_context(self) -> None:
        """One for all the runtimes of a race, and for our own calls of the driver."""
        context = ctypes.c_void_p.in_dll(self.harness, "shared_context")
        if context.value:
            self.library.halide_set_cuda_acquire_context(self.harness.acquire_context)
        else:
            self.check(self.library.halide_cuda_acquire_context(None, ctypes.byref(context), True))
            cuda.call("cuCtxPushCurrent_v2", context)

    def upload(self, buffer: abi.Buffer) -> None:
        """Make the device's copy equal to the host's, allocating it the first time."""
        if self.interface:
            buffer.flags = abi.HOST_DIRTY
            self.check(self.harness.copy_span(self.library.halide_copy_to_device, ctypes.byref(buffer), self.interface))
            self.check(self.library.halide_device_sync(None, ctypes.byref(buffer)))

    def download(self, buffer: abi.Buffer) -> None:
        """Does nothing unless the device's copy is the newer."""
        self.check(self.harness.copy_span(self.library.halide_copy_to_host, ctypes.byref(buffer), None))

    def check(self, status: int) -> None:
        if status:
            messages, self._errors = self._errors, []
            message = (
                "\n".join(dict.fromkeys(messages))
                or f"{'The driver' if status > 0 else 'The pipeline'} returned error {status}"
            )
            raise JobError(FailureKind.MISFIT if status in _MISFIT_ERRORS else FailureKind.RUN, message)

    def _on_error(self, _user_context: int | None, message: bytes) -> None:
        self._errors.append(message.decode(errors="replace").strip())
        sys.stderr.write(f"{self._errors[-1]}\n")  # To the job's log, in case it does not live to return it.
