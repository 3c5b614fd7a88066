"""The real PyTorch: Inductor's kernels there and back, and an export's operators."""

import importlib.util
import re
import shutil
import sys

import pytest

MODELS = """
    import torch, torch.nn.functional as F
    torch._inductor.config.cpu_backend = "halide"
    torch.manual_seed(0)

    def check(function, *inputs, dynamic=False):
        twins = [tensor.clone() for tensor in inputs]
        torch.testing.assert_close(
            torch.compile(function, dynamic=dynamic)(*inputs), function(*twins), rtol=1e-3, atol=1e-5, equal_nan=True
        )

    def pool(x):
        return F.max_pool2d(x, 2, 2, 1, return_indices=True)

    def softmax(x):
        return x.softmax(-1)

    def add_in_place(x, y):
        return x.add_(y[:, 1:])

    def check_all():
        # It reads outside the extents that Inductor declares.
        check(pool, torch.randint(0, 3, (2, 9, 12, 12)).float())
        # Its maximum must keep a NaN, and rows are done in fours.
        scores = torch.randn(37, 200)
        scores[3, 77], scores[5], scores[36, 199] = torch.nan, -torch.inf, 50
        check(softmax, scores)
        # Its output is its input, so a point that is computed twice is wrong.
        for shape in [(23, 77), (3, 5), (200, 131)]:
            check(add_in_place, torch.randn(shape), torch.randn(shape[0], shape[1] + 1), dynamic=True)
"""
ON_THE_RULES = """
    import models, pytest_halide_tune.inductor
    used = pytest_halide_tune.inductor.use_rules()
    models.check_all()
    print(*used, len(used), "served")
"""
TUNED = """
    import glob, os, pytest, torch, models
    from shipped import halide_tuned
    from torch._inductor.codecache import HalideCodeCache

    glue = HalideCodeCache._codegen_glue
    HalideCodeCache._codegen_glue = lambda meta: ""
    with pytest.raises(RuntimeError, match=r"PyTorch 2.* lacks HalideCodeCache._codegen_glue.headerfile, meta."):
        halide_tuned.use_in_inductor()
    HalideCodeCache._codegen_glue = glue

    asked = []
    HalideCodeCache.generate_halide_async = lambda meta, source_code, submit_fn: asked.append(meta) or (lambda: print)
    used = halide_tuned.use_in_inductor()
    models.check_all()
    assert len(used) == 3 and not asked, used
    torch.compile(models.softmax, dynamic=False)(torch.randn(37, 201))
    assert len(used) == 3 and asked[0].scheduler == "Adams2019"
"""
QUICKLY = ("--halide-autoschedulers=Mullapudi2016", "--halide-edits=1")


@pytest.fixture
def torch_project(project, need, tmp_path_factory):
    need("torch", importlib.util.find_spec("torch"))
    cache = project.folder.parent / "inductor"
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
    }
    # Inductor would otherwise compile a program for each instruction set, to see which there are.
    project.always(variables | {"TORCHINDUCTOR_VEC_ISA_OK": "1"})
    return project, cache


def test_kernels_run_on_the_rules_and_then_tuned(torch_project):
    project, cache = torch_project
    project.write("models.py", MODELS)
    names = project.run(sys.executable, project.write("first.py", ON_THE_RULES)).expect(0, "3 served").text
    assert re.search(r"masked_18x7x7_\w{12} max_exp_sum_37x200_\w{12} pointwise_23x77_\w{12}", names)
    # Inductor writes a kernel again for another number of threads.
    (first,) = cache.glob("*/max_exp_sum*")
    shutil.copytree(first, cache / "aa" / "again.halide", copy_function=shutil.copy)
    (project.folder / "pytest.ini").unlink()
    run = project.tune(str(cache), *QUICKLY, "--halide-export=shipped").expect(0, "3 passed", "Exported 3 variants")
    assert "Passed over" not in run.text and project.baselines() and not (cache / ".halide-tune").exists()
    manifest = (project.folder / "shipped" / "manifest.json").read_text()
    assert all(name in manifest for name in names.split()[-5:-2])
    project.run(sys.executable, project.write("second.py", TUNED)).expect(0)


# PyTorch refuses the emulated card. So Inductor is told of a card only while it describes a kernel, and its real glue
# for CUDA is called with copies of the tensors on that card.
ON_THE_CARD = """
    import ctypes, subprocess, sys, tempfile, types
    from unittest import mock
    import cupy, torch, models
    from torch._inductor.codecache import HalideCodeCache
    from torch._inductor.codegen.halide import HalideKernel, V

    def describe(kernel, usual=HalideKernel.halide_kernel_meta):
        card = types.SimpleNamespace(major=9, minor=0, multi_processor_count=132)
        with mock.patch.object(V.graph, "get_current_device_or_throw", lambda: torch.device("cuda:0")):
            with mock.patch("torch.cuda.get_device_properties", lambda _: card):
                return usual(kernel)

    def load(argtypes, main_code, device_type, submit_fn, extra_flags):
        assert device_type == "cuda" and argtypes[-1] == "uintptr_t"
        library = tempfile.mktemp(".so", dir=".")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{sys.argv[1]}", "-xc++", "-", "-o", library]
        glue = main_code.replace("void kernel(", 'extern "C" void kernel(')
        subprocess.run(command, input=glue, text=True, check=True)

        def call(*tensors):
            whole = [torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()) for tensor in tensors]
            copies = {storage.data_ptr(): cupy.asarray(storage.numpy()) for storage in whole}
            addresses = [copies[tensor.data_ptr()]._view.ctypes.data for tensor in tensors]
            stream = cupy.cuda.Stream(non_blocking=True)
            ctypes.CDLL(library).kernel(*map(ctypes.c_uint64, [*addresses, stream.ptr]))
            stream.synchronize()
            for storage in whole:
                storage.copy_(torch.from_numpy(copies[storage.data_ptr()].get()))

        return lambda: call

    HalideKernel.halide_kernel_meta, HalideCodeCache.load_pybinding_async = describe, load
    torch._inductor.config.fx_graph_cache = False
    if sys.argv[2:]:
        from shipped import halide_tuned
        used = halide_tuned.use_in_inductor()
    else:
        import pytest_halide_tune.inductor
        used = pytest_halide_tune.inductor.use_rules("kernels")
    models.check(models.pool, torch.randint(0, 3, (2, 9, 12, 12)).float())
    models.check(models.softmax, torch.randn(37, 200))
    models.check(models.add_in_place, torch.randn(23, 77), torch.randn(23, 77 + 1))
    print(len(used), "served")
"""


def test_cuda_kernels_run_on_the_emulated_card(torch_project, emulated_cuda, cuda_header):
    project, _ = torch_project
    project.always(emulated_cuda)
    project.write("models.py", MODELS)
    command = (sys.executable, project.write("on_the_card.py", ON_THE_CARD), cuda_header.parent)
    project.run(*command).expect(0, "3 served")
    project.tune("kernels", "--halide-device=cuda", *QUICKLY, "--halide-export=shipped").expect(0, "3 passed")
    project.run(*command, "shipped", EMULATED_CUDA_COUNTERS="launches").expect(0, "3 served")
    # Each ran on the card, and not in the fallback. The pooling, of outputs 0 and 2, reads from an odd address.
    launches = (project.folder / "launches").read_text()
    assert all(re.search(f"out_ptr{number}", launches) for number in ("[02]", 1, 3))


GENERATORS = """
    import halide as hl

    @hl.generator(name="widen")
    class Widen:
        image = hl.InputBuffer(hl.BFloat(16), 1)
        gain = hl.InputScalar(hl.Float(32))
        same = hl.OutputBuffer(hl.BFloat(16), 1)
        sums = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x = hl.Var("x")
            self.same[x] = self.image[x]
            self.sums[x] = hl.undef(hl.Float(32))
            self.sums[x] += self.gain * hl.f32(self.image[x])
            self.gain.set_estimate(2)
            for buffer in (self.image, self.same, self.sums):
                buffer.set_estimates([(0, 64)])
"""
OPERATORS = """
    import sys
    sys.path.insert(0, "shipped")
    import halide_tuned, pytest, torch
    from torch.testing import assert_close

    def blurred(image):
        return (image[:, 1:] + image[:, :-1]).detach()

    def model(image, out=None):
        given = {} if out is None else {"out": out}
        return halide_tuned.call("blur", {"gain": 2}, image=image * 3, **given) + 1

    image, small = torch.rand(64, 129), torch.rand(5, 10)
    alone = torch.compile(lambda image: halide_tuned.call("blur", {"gain": 2}, image=image), fullgraph=True)
    assert_close(alone(image), 2 * blurred(image))
    traced = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(traced(small, out := torch.empty(5, 9)), 6 * blurred(small) + 1)
    assert_close(out, 6 * blurred(small))

    # A parameter works, and a gradient is refused, not left out.
    parameter = torch.nn.Parameter(image)
    for result in (model(parameter), traced(parameter)):
        assert_close(result.detach(), 6 * blurred(image) + 1)
        with pytest.raises(RuntimeError, match="blur is a Halide pipeline, and has no gradient"):
            result.sum().backward()

    assert_close(torch.ops.halide_tuned.blur(image.T.contiguous().T, gain=2), 2 * blurred(image))
    checks = ["test_schema", "test_faketensor"]
    torch.library.opcheck(torch.ops.halide_tuned.blur, (image,), {"gain": 2.0}, test_utils=checks)
    with pytest.raises(TypeError, match="image is not of the tuned shape"):
        torch.ops.halide_tuned.blur(small, gain=2)
    assert_close(torch.from_dlpack(halide_tuned.call("blur", {"gain": 2}, image=image)), 2 * blurred(image))

    # An output that the pipeline reads starts as zeros, or as what was given.
    values = torch.rand(64).bfloat16()
    for call in (torch.ops.halide_tuned.widen, lambda **given: halide_tuned.call("widen", **given)):
        for _ in range(3):
            same, sums = call(image=values, gain=3.0)
            assert_close(same, values)
            assert_close(torch.as_tensor(sums), 3 * values.float())
        assert_close(call(image=values, gain=1, sums=torch.ones(64))[1], 1 + values.float())
    with pytest.raises(TypeError, match="takes a 2-D array of float32, not 2-D bfloat16"):
        halide_tuned.call("blur", {"gain": 2}, image=image.bfloat16())
"""


def test_an_export_is_a_set_of_operators(torch_project):
    project, _ = torch_project
    project.blur()
    project.write("widen_generator.py", GENERATORS)
    project.tune("--halide-args=gain=2", "--halide-export=shipped").expect(0)
    project.run(sys.executable, project.write("use.py", OPERATORS)).expect(0)
