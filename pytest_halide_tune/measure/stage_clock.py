"""Times each root Func of a candidate that was built to report them. Only for use in a child."""

import ctypes
from pathlib import Path

from pytest_halide_tune.runtime.call import Call, Sample
from pytest_halide_tune.runtime.linking import Linker


class StageClock:
    def __init__(self, linker: Linker) -> None:
        self._library = ctypes.CDLL(str(linker.compile_c(Path(__file__).with_suffix(".c"))))
        self._count = ctypes.c_int.in_dll(self._library, "stage_count")

    def time(self, call: Call, calls: int) -> tuple[Sample, dict[str, float]]:
        """Also gives seconds per call by Func, which is empty for an ordinary build."""
        call.runtime.library.halide_set_custom_trace(self._library.on_event)
        self._count.value = 0
        sample = call.time(calls)
        if call.runtime.interface and self._count.value:
            # Waiting after each kernel would count against the total, so the stages get a call of their own.
            self._count.value, calls = 0, 1
            self._wait_with(call.runtime.library.halide_device_sync, ctypes.addressof(call.outputs[0].buffer))
            try:
                call.run()
            finally:
                self._wait_with(0, 0)
        names = (ctypes.c_char_p * self._count.value).in_dll(self._library, "stage_names")
        seconds = (ctypes.c_double * self._count.value).in_dll(self._library, "stage_seconds")
        return sample, {
            name.decode(errors="replace"): spent / calls for name, spent in zip(names, seconds, strict=True)
        }

    def _wait_with(self, function: object, buffer: int) -> None:
        for name, value in (("device_sync", function), ("device_buffer", buffer)):
            ctypes.c_void_p.in_dll(self._library, name).value = ctypes.cast(value, ctypes.c_void_p).value  # type: ignore[arg-type]
