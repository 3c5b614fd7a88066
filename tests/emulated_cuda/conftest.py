"""Drives the emulated card through the driver's API, with PTX that the tests write."""

import ctypes
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

# %thread is the thread's number in its block, and %index in the whole launch. %in and %out are the buffers, and
# %source and %target the thread's own words of them.
KERNEL = """
.version 7.1
.target sm_86
.address_size 64
{outside}
.visible .entry test(.param .u64 in, .param .u64 out) {directives} {{
    .reg .b32 %thread, %index, %r<300>;
    .reg .b64 %in, %out, %source, %target, %d<8>;
    .reg .b16 %h<4>;
    .reg .pred %p<4>;
    ld.param.u64 %in, [in];
    ld.param.u64 %out, [out];
    mov.u32 %thread, %tid.x;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mad.lo.u32 %index, %r0, %r1, %thread;
    mad.wide.u32 %source, %index, 4, %in;
    mad.wide.u32 %target, %index, 4, %out;
    {body}
    ret;
}}
"""


class DriverError(Exception):
    pass


class Card:
    """`card.cuX(...)` raises with the error's name. An int is passed as 64 bits."""

    def __init__(self, library, counters):
        self.library, self._counters = library, counters
        self.cuInit(0)
        self.context = self.made("cuCtxCreate_v2", 0, 0)

    def __getattr__(self, name):
        def call(*arguments):
            given = (ctypes.c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments)
            if status := getattr(self.library, name)(*given):
                self.library.cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
                raise DriverError(text.value.decode())

        return call

    def made(self, function, *arguments):
        getattr(self, function)(ctypes.byref(handle := ctypes.c_uint64()), *arguments)
        return handle.value

    def fails(self, error):
        return pytest.raises(DriverError, match=f"^CUDA_ERROR_{error}$")

    def upload(self, values):
        self.cuMemcpyHtoD_v2(address := self.made("cuMemAlloc_v2", values.nbytes), values.ctypes.data, values.nbytes)
        return address

    def download(self, address, count, dtype=np.uint32):
        values = np.empty(count, dtype)
        self.cuMemcpyDtoH_v2(values.ctypes.data, address, values.nbytes)
        return values

    def kernel(self, body, outside="", directives=""):
        text = KERNEL.format(body=body, outside=outside, directives=directives)
        return self.made("cuModuleGetFunction", self.made("cuModuleLoadData", text.encode()), b"test")

    def launch(self, kernel, source=0, target=0, blocks=(1, 1, 1), threads=(32, 1, 1), shared=0, stream=0):
        addresses = [ctypes.c_uint64(source), ctypes.c_uint64(target)]
        arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, addresses))
        self.cuLaunchKernel(kernel, *blocks, *threads, shared, stream, arguments, None)

    def run(self, body, given=(0,), blocks=1, threads=32, dtype=np.uint32, **parts):
        """Gives one word for each thread."""
        target = self.upload(np.zeros(blocks * threads, dtype))
        self.launch(
            self.kernel(body, **parts), self.upload(np.array(given, dtype)), target, (blocks, 1, 1), (threads, 1, 1)
        )
        return self.download(target, blocks * threads, dtype)

    @property
    def counters(self):
        return [json.loads(line) for line in self._counters.read_text().splitlines()]


@pytest.fixture
def card(emulated_cuda, tmp_path, monkeypatch):
    """Each test loads its own copy of the driver, which reads its variables afresh."""
    built = Path(emulated_cuda["LD_LIBRARY_PATH"].partition(":")[0])
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    (folder / "ptxas").symlink_to(built / "ptxas")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("EMULATED_CUDA_PTXAS", emulated_cuda["EMULATED_CUDA_PTXAS"])
    monkeypatch.setenv("EMULATED_CUDA_COUNTERS", str(tmp_path / "counters"))
    made = Card(ctypes.CDLL(shutil.copy(built / "libcuda.so.1", folder)), tmp_path / "counters")
    yield made
    made.cuCtxDestroy_v2(made.context)
