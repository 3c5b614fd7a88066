"""The export's Python loader, with arrays of other libraries."""

import sys

from test_cuda import ZEROS

# numpy makes the capsules, and this hides everything else about an array.
FOREIGN = """
    import ctypes
    import numpy as np

    class Array:
        def __init__(self, values, memory=1):
            self.values, self.memory, self.streams = values, memory, []

        def __dlpack_device__(self):
            return self.memory, 0

        def __dlpack__(self, stream=None):
            self.streams.append(stream)
            return self.values.__dlpack__()

    def empty(shape, dtype):
        '''On the stand-in driver's card, whose memory the host can read.'''
        address, count = ctypes.c_void_p(), int(np.prod(shape))
        assert not ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4 * count))
        values = np.frombuffer((ctypes.c_float * count).from_address(address.value), dtype).reshape(shape)
        values[...] = 5
        return Array(values, memory=2)

    zeros = empty  # Not really, so that only a kernel can have cleared an output.
"""
ON_THE_HOST = """
    import sys
    sys.path.insert(0, "shipped")
    import numpy as np, pytest, halide_tuned as tuned
    from foreign import Array

    image = np.random.default_rng(0).random((70, 140), np.float32)[3:67, 5:134]
    expected = image[:, 1:] + image[:, :-1]
    np.testing.assert_array_equal(np.from_dlpack(tuned.call("blur", image=Array(image))), expected)
    out = Array(np.zeros((128, 64), np.float32).T)
    assert tuned.call("blur", image=Array(image), out=out) is out
    np.testing.assert_array_equal(out.values, expected)
    for wrong, message in [
        (Array(image.astype(np.int32)), "not 2-D int32"),
        (Array(image, memory=2), "was not exported for CUDA"),
        (Array(image, memory=4), "neither on the host nor on a CUDA device"),
    ]:
        with pytest.raises(TypeError, match=message):
            tuned.call("blur", image=wrong)
"""
ON_THE_CARD = """
    import os, sys
    sys.path.insert(0, "shipped")
    import numpy as np, foreign, halide_tuned as tuned

    image = foreign.empty((4096,), np.float32)
    os.unlink(os.environ["STAND_IN_LOG"])
    out = tuned.call("zeros", image=image)
    assert isinstance(out, foreign.Array) and not out.values.any() and image.streams == out.streams == [1]
    calls = [line.split()[2] for line in open(os.environ["STAND_IN_LOG"])]
    assert calls.count("context") == 1 and calls.count("launch") == 2 and "sync" in calls, calls
    assert not {"upload", "download"} & set(calls), calls
"""


def test_arrays_on_the_host_are_used_in_place(project):
    project.blur()
    project.write("foreign.py", FOREIGN)
    project.tune("--halide-export=shipped").expect(0)
    project.run(sys.executable, project.write("use.py", ON_THE_HOST)).expect(0)


def test_arrays_on_a_card_stay_there(project, stand_in_cuda):
    # The stand-in's kernels fill all their buffers with zeros, so the input is one that none reads.
    project.write(
        "zeros_generator.py", ZEROS.replace("out = hl", "image = hl.InputBuffer(hl.Float(32), 1)\n        out = hl")
    )
    project.write("foreign.py", FOREIGN)
    card = stand_in_cuda | {"STAND_IN_CARDS": "3090", "STAND_IN_LOG": str(project.folder / "driver.log")}
    options = ["--halide-device=cuda", "--halide-estimates=image=(4096,)", "--halide-export=shipped"]
    project.tune(*options, **card).expect(0, "Exported 1 variant")
    project.run(sys.executable, project.write("use.py", ON_THE_CARD), **card).expect(0)
    older = card | {"STAND_IN_CARDS": "V100"}
    project.run(sys.executable, "use.py", **older).expect(1, "has no code that this machine can run")
