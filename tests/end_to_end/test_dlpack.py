"""The export's Python loader, with arrays of other libraries."""

import sys

# numpy makes the capsules, and this hides everything else about an array.
FOREIGN = """
    class Array:
        def __init__(self, values, memory=1):
            self.values, self.memory = values, memory

        def __dlpack_device__(self):
            return self.memory, 0

        def __dlpack__(self, stream=None):
            return self.values.__dlpack__()

    class Versioned(Array):
        def __dlpack__(self, stream=None, max_version=None):
            return self.values.__dlpack__(max_version=max_version)
"""
ON_THE_HOST = """
    import sys
    sys.path.insert(0, "shipped")
    import numpy as np, pytest, halide_tuned as tuned
    from foreign import Array, Versioned

    image = np.random.default_rng(0).random((70, 140), np.float32)[3:67, 5:134]
    expected = image[:, 1:] + image[:, :-1]
    np.testing.assert_array_equal(np.from_dlpack(tuned.call("blur", image=Array(image))), expected)
    out = Array(np.zeros((128, 64), np.float32).T)
    assert tuned.call("blur", image=Array(image), out=out) is out
    np.testing.assert_array_equal(out.values, expected)
    flipped = np.zeros((64, 128), np.float32)
    image.flags.writeable = False
    for kind in (np.asarray, Versioned):
        flipped[...] = 0
        tuned.call("blur", image=kind(image), out=kind(flipped[::-1, ::-1]))
        np.testing.assert_array_equal(flipped[::-1, ::-1], expected)
        with pytest.raises(TypeError, match="out is an output, so it takes a writeable array"):
            tuned.call("blur", image=image, out=kind(image[:, 1:]))
    image.flags.writeable = True
    for wrong, message in [
        (Array(image.astype(np.int32)), "not 2-D int32"),
        (Array(image, memory=2), "was not exported for CUDA"),
        (Array(image, memory=4), "neither on the host nor on a CUDA device"),
    ]:
        with pytest.raises(TypeError, match=message):
            tuned.call("blur", image=wrong)
"""
# Its loads and stores are of 128 bits, it takes any strides but the first, and it insists on aligned host memory.
WIDE = """
    import halide as hl

    @hl.generator(name="wide")
    class Wide:
        values = hl.InputBuffer(hl.Float(32), 1)
        pixels = hl.InputBuffer(hl.UInt(8), 3)
        doubled = hl.OutputBuffer(hl.Float(32), 1)
        inverted = hl.OutputBuffer(hl.UInt(8), 3)

        def generate(self):
            c, x, y, xi, lane = hl.vars("c x y xi lane")
            self.doubled[x] = 2 * self.values[x]
            self.inverted[c, x, y] = 255 - self.pixels[c, x, y]
            self.values.set_host_alignment(64).dim(0).set_bounds(0, 1024)
            self.doubled.output_buffer().set_host_alignment(64).dim(0).set_bounds(0, 1024)
            for buffer in (self.values, self.doubled):
                buffer.set_estimates([(0, 1024)])
            for buffer in (self.pixels, self.inverted):
                buffer.set_estimates([(0, 3), (0, 40), (0, 30)])
            if self.target().has_gpu_feature():
                self.doubled.split(x, x, lane, 4).vectorize(lane).gpu_tile(x, xi, 64)
                self.inverted.gpu_tile(x, xi, 8, hl.TailStrategy.GuardWithIf).gpu_blocks(y)
"""
PRELUDE = """
    import os, sys
    sys.path.insert(0, "shipped")
    import cupy, numpy as np, pytest, halide_tuned as tuned

    values = np.arange(1025, dtype=np.float32)
    rgba = np.random.default_rng(0).integers(0, 256, (30, 40, 4), np.uint8)
    rgb = np.ascontiguousarray(rgba[..., :3])

    def logged(**arguments):
        open(os.environ["EMULATED_CUDA_LOG"], "w").close()
        outputs = tuned.call("wide", **arguments)
        return outputs, [line.split()[2] for line in open(os.environ["EMULATED_CUDA_LOG"])]
"""
VIEWS = """
    # A view on the host takes one copy each way, and its gaps are left alone.
    out = np.full_like(rgba, 7)
    (doubled, _), calls = logged(values=values[1:], pixels=rgba[..., :3], inverted=out[..., :3])
    assert (doubled == 2 * values[1:]).all() and (out[..., :3] == 255 - rgb).all() and (out[..., 3] == 7).all()
    assert calls.count("upload") <= 6 and calls.count("download") == 2, calls

    # Arrays on the card stay there, in the context that the first call made.
    (doubled, inverted), calls = logged(values=cupy.asarray(values[:-1]), pixels=cupy.asarray(rgba)[..., :3])
    assert calls.count("launch") == 2 and "sync" in calls and "download" not in calls and "copy" not in calls, calls
    assert (doubled.get() == 2 * values[:-1]).all() and (inverted.get() == 255 - rgb).all()

    # Views that are not aligned give right values, and no fault.
    out, whole = cupy.asarray(np.full_like(rgba, 7)), cupy.asarray(np.full(1026, 5, np.float32))
    arguments = {"values": cupy.asarray(values)[1:], "pixels": cupy.asarray(rgba)[..., 1:]}
    tuned.call("wide", **arguments, doubled=whole[1:-1], inverted=out[..., 1:])
    assert list(whole.get()) == [5, *(2 * values[1:]), 5]
    assert (out.get()[..., 1:] == 255 - rgba[..., 1:]).all() and (out.get()[..., 0] == 7).all()

    out = cupy.asarray(np.zeros_like(rgb))
    tuned.call("wide", values=cupy.asarray(values[1:]), pixels=cupy.asarray(rgb)[:, ::-1], inverted=out[::-1])
    assert (out.get()[::-1] == 255 - rgb[:, ::-1]).all()
    with pytest.raises(tuned.HalideError, match="pixels is empty"):
        tuned.call("wide", values=values[1:], pixels=rgb[:0], doubled=values[1:].copy(), inverted=rgb[:0].copy())
"""
ON_THE_SECOND_CARD = """
    with cupy.cuda.Device(1):
        arguments = {"values": cupy.asarray(values[1:]), "pixels": cupy.asarray(rgb)}
    doubled, _ = tuned.call("wide", **arguments)
    assert doubled.device.id == 1 and (doubled.get() == 2 * values[1:]).all()
    with pytest.raises(TypeError, match="values is on CUDA device 0, and this process already runs on device 1"):
        tuned.call("wide", **arguments | {"values": cupy.asarray(values[1:])})
"""
SUITS = """
    import ctypes, json
    target = json.load(open("shipped/manifest.json"))["device"]["target"]
    sys.exit(ctypes.CDLL("shipped/lib/libhalide_tuned.so").halide_tuned_can_run(target.encode()) & 1)
"""


# Two kernels with a buffer between them, in bfloat16. With `on_host`, the second stage is left on the host.
CHAIN = """
    import halide as hl

    @hl.generator(name="chain")
    class Chain:
        on_host = hl.GeneratorParam(False)
        values = hl.InputBuffer(hl.BFloat(16), 1)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, xi, wide = hl.Var("x"), hl.Var("xi"), hl.Func("wide")
            wide[x] = hl.reinterpret(hl.Float(32), hl.u32(hl.reinterpret(hl.UInt(16), self.values[x])) << 16)
            self.out[x] = wide[x] + 1
            for buffer in (self.values, self.out):
                buffer.set_estimates([(0, 256)])
            for func in (wide.compute_root(), self.out)[: 2 - self.on_host] if self.target().has_gpu_feature() else ():
                func.gpu_tile(x, xi, 64)
"""
ON_A_STREAM = """
    def bits(number):
        return cupy.asarray((np.full(256, number, np.float32).view(np.uint32) >> 16).astype(np.uint16))

    given, out, other = bits(2), cupy.zeros(256, np.float32), bits(7)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for on_host in (True, False):
            open(os.environ["EMULATED_CUDA_LOG"], "w").close()
            assert (tuned.call("chain", {"on_host": on_host}, values=given).get() == 3).all()
            launches = [line.split() for line in open(os.environ["EMULATED_CUDA_LOG"]) if " launch " in line]
            assert launches and all(line[3] != "0" for line in launches), launches

    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        tuned.call("chain", values=given, out=out)
        with pytest.raises(tuned.HalideError, match="so a CUDA graph can't hold it"):
            tuned.call("chain", {"on_host": True}, values=given, out=out)
        graph = stream.end_capture()
        assert (out.get() == 0).all()
        for number in (4, 6):
            given[...] = bits(number)
            # The graph's buffer between the kernels is its own, so a later call must not be given it.
            open(os.environ["EMULATED_CUDA_LOG"], "w").close()
            tuned.call("chain", values=other, out=out)
            assert number == 6 or " allocate " in open(os.environ["EMULATED_CUDA_LOG"]).read()
            graph.launch(stream)
            stream.synchronize()
            assert (out.get() == number + 1).all()
"""


def test_arrays_on_the_host_are_used_in_place(project):
    project.blur()
    project.write("foreign.py", FOREIGN)
    project.tune("--halide-export=shipped").expect(0)
    project.run(sys.executable, project.write("use.py", ON_THE_HOST)).expect(0)


def test_views_and_arrays_on_a_card(project, emulated_cuda):
    project.write("wide_generator.py", WIDE)
    project.write("chain_generator.py", CHAIN)
    project.always(emulated_cuda | {"EMULATED_CUDA_LOG": str(project.folder / "driver.log")})
    project.tune("--halide-device=cuda", "--halide-args=on_host=true on_host=false", "--halide-export=shipped").expect(
        0, "Exported 3"
    )

    def use(script, cards):
        return project.run(sys.executable, project.write("use.py", PRELUDE + script), EMULATED_CUDA_CARDS=cards)

    use(VIEWS, "3090").expect(0)
    use(ON_A_STREAM, "3090").expect(0)
    use(VIEWS, "V100").expect(1, "has no code that this machine can run")
    use(ON_THE_SECOND_CARD, "V100,3090").expect(0)
    # A caller in C gets the card with most SMs, which may be the older one.
    assert [use(SUITS, cards).status for cards in ("3090,A100", "V100,3090")] == [0, 1]
