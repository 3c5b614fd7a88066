"""Each expected count is worked out from the access pattern."""

import ctypes
import json
import subprocess
import sys

import numpy as np
import pytest

# Those that every kernel of these tests has.
PREAMBLE = 9


@pytest.mark.parametrize(
    ("stride", "offset", "load", "sectors", "size"),
    [
        (4, 0, "u32 %r2", 4, 128),
        (4, 4, "u32 %r2", 5, 128),
        (8, 0, "u32 %r2", 8, 128),
        (128, 0, "u32 %r2", 32, 128),
        (0, 0, "u32 %r2", 1, 128),
        (1, 0, "u8 %r2", 1, 32),
        (16, 0, "v4.u32 {%r2, %r3, %r4, %r5}", 16, 512),
    ],
)
def test_sectors_and_bytes_of_a_load(card, stride, offset, load, sectors, size):
    card.run(f"mad.wide.u32 %d0, %index, {stride}, %in; ld.global.{load}, [%d0+{offset}];", range(8192), 2, 96)
    expected = {"kernel": "test", "blocks": 2, "threads": 96, "instructions": 6 * (PREAMBLE + 2)}
    assert card.counters[0].items() >= (expected | {"global_sectors": 6 * sectors, "global_bytes": 6 * size}).items()


@pytest.mark.parametrize(
    ("stride", "load", "conflicts"),
    [
        (4, "u32 %r2", 0),
        (0, "u32 %r2", 0),
        (8, "u32 %r2", 1),
        (128, "u32 %r2", 31),
        (132, "u32 %r2", 0),
        (8, "u64 %d0", 0),
        (16, "v4.u32 {%r2, %r3, %r4, %r5}", 0),
        (32, "v4.u32 {%r2, %r3, %r4, %r5}", 4),
    ],
)
def test_bank_conflicts(card, stride, load, conflicts):
    address = f".shared .align 16 .b8 tile[8192]; mov.u32 %r6, tile; mad.lo.u32 %r6, %thread, {stride}, %r6;"
    card.run(f"{address} ld.shared.{load}, [%r6];")
    assert (card.counters[0]["bank_conflicts"], card.counters[0]["global_sectors"]) == (conflicts, 0)


def test_a_warp_that_diverges_pays_for_both_sides_once(card):
    body = """
        setp.lt.u32 %p0, %thread, 8; @%p0 bra few;
        fma.rn.f32 %r2, %r0, %r0, %r0; bra joined;
        few: fma.rn.f32 %r2, %r1, %r1, %r1;
        joined: st.global.u32 [%target], %r2;
    """
    card.run(body, threads=64)
    assert (card.counters[0]["instructions"], card.counters[0]["multiply_adds"]) == (2 * PREAMBLE + 6 + 5, 3)


def test_contended_atomics_and_occupancy(card):
    body = "and.b32 %r2, %thread, 3; mad.wide.u32 %d0, %r2, 4, %out; red.global.add.u32 [%d0], 1;"
    assert list(card.run(body, blocks=2, threads=64)[:5]) == [32, 32, 32, 32, 0]
    assert (card.counters[0]["contended_atomics"], card.counters[0]["occupancy"]) == (4 * 28, 1)
    card.launch(card.kernel(""), threads=(128, 1, 1), shared=48 << 10)
    card.cuCtxSynchronize()
    assert card.counters[1]["occupancy"] == 4 * 128 / 2048


def test_events_report_the_modelled_time_which_follows_the_memory_traffic(card):
    source, kernel = (
        card.upload(np.zeros(1 << 23, np.uint32)),
        "mad.wide.u32 %d0, %index, {}, %in; ld.global.u32 %r2, [%d0];",
    )
    start, stop = (card.made("cuEventCreate", 0) for _ in range(2))
    nothing, milliseconds = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None), ctypes.c_float()
    for stride in (4, 32):
        loaded = card.kernel(kernel.format(stride))
        card.cuLaunchHostFunc(0, nothing, None)
        card.cuEventRecord(start, 0)
        card.launch(loaded, source, 0, (1 << 12, 1, 1), (256, 1, 1))
        card.cuEventRecord(stop, 0)
        card.cuEventSynchronize(stop)
        card.cuEventElapsedTime(ctypes.byref(milliseconds), start, stop)
        assert milliseconds.value / 1e3 == pytest.approx(card.counters[-1]["seconds"], rel=1e-3)
    dense, sparse = (counter["seconds"] for counter in card.counters)
    assert dense < sparse == pytest.approx(2e-6 + (32 << 20) / 3.35e12)


JIT = """
import halide as hl, numpy as np
x, thread = hl.vars("x thread")
f = hl.Func("waves")
f[x] = hl.pow(hl.f64(x), 0.3) + hl.sin(x * 1000.0) + hl.f32(hl.cast(hl.Float(16), x))
got = f.gpu_tile(x, thread, 64).realize([4096], hl.Target("host-cuda"))
got.copy_to_host()
x = np.arange(4096)
np.testing.assert_allclose(got, x**0.3 + np.sin(x * 1000.0) + x.astype(np.float16), atol=1e-5, rtol=0)
"""


def test_the_script_serves_halides_own_jit_from_any_folder_and_a_bare_environment(repository, emulated_cuda, tmp_path):
    script = repository / "scripts" / "emulated-cuda"
    cache = emulated_cuda["LD_LIBRARY_PATH"].partition("/pytest-halide-tune/emulated-cuda/")[0]
    environment = {"EMULATED_CUDA_COUNTERS": "counted", "XDG_CACHE_HOME": cache}
    subprocess.run([script, sys.executable, "-c", JIT], cwd=tmp_path, env=environment, check=True)
    counted = json.loads((tmp_path / "counted").read_text())
    assert "waves" in counted["kernel"] and (counted["blocks"], counted["threads"]) == (64, 64)
    assert subprocess.run([script, "sh", "-c", "exit 7"]).returncode == 7
