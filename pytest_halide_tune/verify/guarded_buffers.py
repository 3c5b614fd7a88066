"""Buffers that show whether a pipeline kept within them. Only for use in a child.

Around the values, and between padded rows, lies a filling that must still be there after the call. On the host, the
pages on either side can't be touched unnoticed, which shows reads too. On a device, the buffer is part of a larger one;
and on CUDA, one of its ends touches addresses where any access faults.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from pytest_halide_tune.common.units import counted
from pytest_halide_tune.devices import cuda
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Span, Strides
from pytest_halide_tune.runtime import abi, guard_pages
from pytest_halide_tune.runtime.buffers import BoundBuffer, anonymous_memory, size_in_bytes, view
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.runtime.pipeline import Pipeline
from pytest_halide_tune.workload.dtypes import Array, storage_type

_FENCE_BYTES = 1 << 24
_DEVICE_MARGIN_BYTES = 1 << 18
# By whether the values lie at the end of their pages. An input's differs from an output's, so that a copy shows.
_FILLINGS = {ArgumentKind.INPUT: (0x7B, 0xC3), ArgumentKind.OUTPUT: (0xA5, 0x3C)}


class _Fence(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("start", "end", "first", "last", "next")),
        ("filling", ctypes.c_uint8),
    )


@contextmanager
def guard_library(linker: Linker) -> Iterator[ctypes.CDLL]:
    """Fenced buffers must outlive this."""
    library = ctypes.CDLL(str(linker.compile_c(Path(__file__).with_suffix(".c"))))
    try:
        yield library
    finally:
        library.take_all_down()


class GuardedBuffer:
    def __init__(
        self,
        library: ctypes.CDLL,
        cleanup: ExitStack,
        pipeline: Pipeline,
        argument: Argument,
        strides: Strides,
        end_alignment: int | None,
    ) -> None:
        """The values touch the fence before them; or the one after them, as nearly as `end_alignment` allows."""
        self._runtime, self._strides = pipeline.runtime, strides
        self._filling = _FILLINGS[argument.kind][end_alignment is not None]
        self._size = size_in_bytes(argument, strides)
        room = -(-self._size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._memory = np.frombuffer(anonymous_memory(argument, room + 2 * _FENCE_BYTES), np.uint8)
        self._start = _FENCE_BYTES + ((room - self._size) // end_alignment * end_alignment if end_alignment else 0)
        self._memory[_FENCE_BYTES:-_FENCE_BYTES] = self._filling
        base = self._memory.ctypes.data
        self._fences = [
            _Fence(start, start + _FENCE_BYTES, filling=self._filling) for start in (base, base + _FENCE_BYTES + room)
        ]
        if any(library.put_up(ctypes.byref(fence)) for fence in self._fences):
            raise MemoryError(f"no room for {argument.name}")
        self.bound = BoundBuffer.over(pipeline, argument, strides, view(argument, strides, self._memory, self._start))
        self._on_device = None
        if self._runtime.interface:
            self._on_device = self._place_on_device(pipeline, cleanup, is_at_end=end_alignment is not None)

    def _place_on_device(
        self, pipeline: Pipeline, cleanup: ExitStack, *, is_at_end: bool
    ) -> tuple[abi.Buffer, Array, int]:
        """Gives the larger buffer, its memory on the host, and where the values start in that."""
        name, item, library = self.bound.argument.name, self.bound.host.itemsize, self._runtime.library
        before = after = _DEVICE_MARGIN_BYTES
        if is_guarded := self._runtime.backend is Backend.CUDA and guard_pages.are_available():
            before, after = (before, -self._size % cuda.POINTER_ALIGNMENT) if is_at_end else (0, after)
        memory = np.full(before + self._size + after, self._filling, np.uint8)
        whole = pipeline.describe_buffer(name, (Span(0, memory.size // item),), (1,))
        part = pipeline.describe_buffer(name, (Span(before // item, self._size // item),), (1,))
        whole.host = memory.ctypes.data
        if is_guarded:
            usable = cleanup.enter_context(guard_pages.guarded(memory.size))
            whole.device = usable.stop - memory.size if is_at_end else usable.start
            whole.device_interface = self._runtime.interface
        else:
            cleanup.callback(library.halide_device_free, None, ctypes.byref(whole))
        self._runtime.upload(whole)
        self._runtime.check(library.halide_device_crop(None, ctypes.byref(whole), ctypes.byref(part)))
        self.bound.buffer.device, self.bound.buffer.device_interface = part.device, part.device_interface
        return whole, memory, before

    def out_of_bounds(self, given: Array | None) -> str:
        """Empty if there was none. `given` is an input's data. This spoils the values, so copy an output first."""
        name, base = self.bound.argument.name, self._memory.ctypes.data
        before, after = ((fence.first - base, fence.last - base) if fence.last else None for fence in self._fences)
        low, high = before[0] if before else _FENCE_BYTES, after[1] if after else self._memory.size - _FENCE_BYTES
        if written := self._written(self._memory[low:high], self._start - low, given):
            return written
        if before or after:
            return f"It reads {'past the end' if after else 'before the start'} of {name}."
        if self._on_device is None:
            return ""
        whole, memory, start = self._on_device
        whole.flags = abi.DEVICE_DIRTY
        self._runtime.download(whole)
        return self._written(memory, start, given)

    def _written(self, memory: Array, start: int, given: Array | None) -> str:
        argument, end = self.bound.argument, start + self._size
        values, item = view(argument, self._strides, memory, start), storage_type(argument.type).itemsize
        parts = {"past the end": memory[end:], "before the start": memory[:start]}
        changed = 0 if given is None else np.count_nonzero(values.view(f"u{item}") != given.view(f"u{item}"))
        if values.nbytes < self._size:
            values[...] = np.full(item, self._filling, np.uint8).view(values.dtype)[0]
            parts["in the padding between the rows"] = memory[start:end]
        for where, part in parts.items():
            if count := np.count_nonzero((part.reshape(-1, item) != self._filling).any(axis=1)):
                return f"It writes {counted(int(count), 'value')} {where} of {argument.name}."
        return f"It changes {counted(int(changed), 'value')} of its input {argument.name}." if changed else ""
