"""The whole job on CUDA: `pytest -m cuda`. It uses this machine's card, or else the emulated one."""

import ctypes
import importlib.util
import json
import os
import re
import shutil
import statistics
import sys

import pytest
from test_retrain import CHAIN

CUDA = "--halide-device=cuda"
# No autoscheduler may compete, so where a generator has no schedule for a GPU, the rules' first one wins.
THE_RULES_FIRST = (
    *(CUDA, "--halide-autoschedulers=Anderson2021", "--halide-edits=1"),
    "--halide-autoscheduler-params=Anderson2021.search_space_options=none;Anderson2021.beam_size=1",
)


def name_of_the_card():
    name = ctypes.create_string_buffer(256)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    return "" if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0) else name.value.decode()


IS_REAL = name_of_the_card().partition(" ")[0] not in ("", "Emulated")
# No library's own kernels run on the emulated card, which has a stand-in for cupy.
LIBRARIES = [name for name in ("cupy", "torch") if importlib.util.find_spec(name)] if IS_REAL else ["cupy"]
pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def on_the_card(project, request):
    if IS_REAL:
        card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0"), "NO_SHORTCUTS": "1"}
    else:
        card = request.getfixturevalue("emulated_cuda")
    project.always(card)


def test_doctor_is_content(project):
    project.cli("doctor").expect(0, "ok      cuda 0", "CUDA events agree with the wall clock")


def test_examples_are_tuned_on_the_gpu_by_default_and_then_unchanged(project, repository):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    options = ["--halide-tune", "--halide-budget=5", "--benchmark-json=../rows.json"]
    options += ["-k", "not test_ and not sigma and not strong"] if IS_REAL else ["sum_reduction_generator.py"]
    project.pytest(*options).expect(0, "device cuda", "the default, since this machine has a GPU")
    run = project.pytest(*options, "--halide-strict").expect(0)
    assert {(row["ran_on"], row["verdict"]) for row in run.rows if row["role"] == "manual"} == {("device", "unchanged")}


USE_THE_LAYERS = """
    import numpy as np
    from shipped import halide_tuned

    def random(*shape):
        return np.random.default_rng(len(shape)).random(shape, np.float32)

    for side in (128, 131, 260):
        left, right, out = random(side, side + 1), random(side + 1, side), np.empty((side, side), np.float32)
        halide_tuned.call("product", {"rows": 256}, left=left, right=right, out=out)
        assert np.allclose(out, left @ right, 1e-4)
    for width in (56, 57):
        src, out = random(4, 64, 56, width), np.empty((4, 64, 56, width), np.float32)
        assert (halide_tuned.call("residual_relu", {"rows": 256}, src=src, skip=-src / 2, out=out) == src / 2).all()
"""


def test_a_limit_on_registers_and_a_fast_path_are_gated_and_shipped(project, repository):
    shutil.copy(repository / "benchmarks" / "pipelines" / "layers_generator.py", project.folder)
    options = [*THE_RULES_FIRST, "--halide-args=rows=256"]
    chosen = [f"layers_generator.py::{name}" for name in ("product", "residual_relu")]
    run = project.tune(*options, *chosen, "--halide-export=shipped", "--halide-profile").expect(
        0, "Exported 2 variants"
    )
    # Its blocks, threads, registers, spills, shared memory and occupancy.
    (registers,) = re.findall(r"^ +out +\d+ +\d+ +(\d+) +0 B +[\d.]+ KiB +\d+%$", run.text, re.MULTILINE)
    assert int(registers) > 32
    assert "serves only" not in run.text
    library = (project.folder / "shipped" / "lib" / "libhalide_tuned.so").read_bytes()
    assert b".maxnreg" in library and re.search(rb"ld\.global(\.nc)?\.(v4\.\w32|v2\.\w64)", library)
    files = {path.name: path.read_text() for path in project.folder.glob("shipped/schedules/*")}
    assert [".specialize(aligned(4, " in files[name] for name in sorted(files)] == [False, False, True, True]
    project.run(sys.executable, project.write("use.py", USE_THE_LAYERS)).expect(0)


BOX = """
    import halide as hl

    @hl.generator(name="box")
    class Box:
        src = hl.InputBuffer(hl.UInt(8), 2)
        radius = hl.InputScalar(hl.Int(32))
        out = hl.OutputBuffer(hl.Int(32), 2)

        def generate(self):
            (x, y), r = hl.vars("x y"), hl.RDom([(-self.radius, 2 * self.radius + 1)])
            across, down = hl.Func("across"), hl.Func("down")
            across[x, y] += hl.i32(hl.BoundaryConditions.repeat_edge(self.src)[x + r.x, y])
            down[x, y] += across[x, y + r.x]
            self.out[x, y] = down[x, y]
            self.radius.set_estimate(3)
            for buffer in (self.src, self.out):
                buffer.set_estimates([(0, 250), (0, 131)])
            assert self.using_autoscheduler()
"""
USE_THE_BOX = """
    import numpy as np, sys
    from shipped import halide_tuned

    radius = int(sys.argv[1])
    assert (halide_tuned.call("box", src=np.ones((131, 250), np.uint8), radius=radius) == (2 * radius + 1) ** 2).all()
"""


def test_a_winner_whose_shared_memory_outgrows_the_card_leaves_the_call_to_the_fallback(project):
    project.write("box_generator.py", BOX)
    project.tune(*THE_RULES_FIRST, "--halide-export=shipped").expect(0, "Exported 1 variant")
    assert b"ld.shared" in (project.folder / "shipped" / "lib" / "libhalide_tuned.so").read_bytes()
    for radius in ("3", "200"):
        project.run(sys.executable, project.write("use.py", USE_THE_BOX), radius).expect(0)


# Two kernels. `work` slows the first without changing its values. `reach` moves a read whose value does not matter.
STAGES = """
    import halide as hl

    @hl.generator(name="stages")
    class Stages:
        reach = hl.GeneratorParam(0)
        image = hl.InputBuffer(hl.Float(32), 1)
        out = hl.OutputBuffer(hl.Float(32), 1)

        def generate(self):
            x, xi = hl.vars("x xi")
            first, value = hl.Func("first"), self.image[x] * 2
            on_gpu = self.target().has_gpu_feature()
            if {work}:
                r = hl.RDom([(0, {work})], "r")
                value = hl.select(hl.sum(hl.sqrt(self.image[x] + r.x)) == -1, 0.0, value)
            if self.reach and on_gpu:
                elsewhere = hl.unsafe_promise_clamped(x + self.reach, 0, self.image.width() - 1)
                value = hl.select(self.image[elsewhere] == -12345, 0.0, value)
            first[x] = value
            self.out[x] = first[x] + 1
            for buffer in (self.image, self.out):
                buffer.set_estimates([(0, 1024)])
            if on_gpu:
                for func in (first.compute_root(), self.out):
                    func.gpu_tile(x, xi, 64, hl.TailStrategy.GuardWithIf)
"""


def test_a_regression_is_caught_by_events_and_its_kernel_is_named(project):
    project.write("stages_generator.py", STAGES.format(work=0))
    project.tune(CUDA).expect(0, "timing by CUDA events")
    project.write("stages_generator.py", STAGES.format(work=20_000))
    run = project.tune(CUDA).expect(1, "manual regressed in first")
    assert run.benchmarks[0]["stats"]["median"] <= statistics.median(run.row("manual")["wall_seconds"])
    assert run.row("manual")["gpu"]["uuid"].startswith(("GPU-", "MIG-"))


def test_a_candidate_that_faults_is_survived_and_one_that_reads_out_of_bounds_is_refused(project):
    project.write("stages_generator.py", STAGES.format(work=0))
    run = project.tune(CUDA, "-v", f"--halide-knobs=reach=0,{2**22}").expect(0, "CUDA_ERROR_ILLEGAL_ADDRESS")
    assert run.row("manual")["verdict"] == "new" and all(not (row["knobs"] or {}).get("reach") for row in run.rows)
    run = project.tune(CUDA, "--halide-args=reach=1 reach=-1")
    run.expect(1, "2 failed", "It reads past the end of image or out.", "A kernel went outside its buffers")


def test_anderson2021_is_retrained(project):
    project.write("chain_generator.py", CHAIN)
    options = ["--halide-training=batch_size=20;rates=0.001;repeats=1;epochs=20;batches=1"]
    project.tune("--halide-retrain", CUDA, *options).expect(0, "retraining Anderson2021", "Rank correlation")
    assert len(list(project.store.glob("samples/cuda-*/*/*.sample"))) > 1


FROM_C = """
    #include "halide_tuned.h"

    static float image[64][129], out[64][128];

    int main(void) {
        halide_dimension_t from[] = {{0, 129, 1}, {0, 64, 129}}, to[] = {{0, 128, 1}, {0, 64, 128}};
        halide_buffer_t b = {.host = (uint8_t *)out, .type = {halide_type_float, 32, 1}, .dimensions = 2, .dim = to};
        halide_buffer_t a = b;
        a.host = (uint8_t *)image, a.flags = halide_buffer_flag_host_dirty, a.dim = from;
        for (int i = 0; i < 64 * 129; i++) image[i / 129][i % 129] = i;
        if (tuned_blur(1, false, &a, &b) || !(b.flags & halide_buffer_flag_device_dirty)) return 1;
        if (halide_copy_to_host(0, &b)) return 1;
        for (int i = 0; i < 64 * 128; i++)
            if (out[i / 128][i % 128] != image[i / 128][i % 128] + image[i / 128][i % 128 + 1]) return 2;
        return 0;
    }
"""
FROM_PYTHON = """
    import importlib, sys
    sys.path.insert(0, "shipped")
    import numpy as np, halide_tuned as tuned

    for name in ("numpy", *sys.argv[1:]):
        library = importlib.import_module(name)
        put = (lambda values: library.from_numpy(values).cuda()) if name == "torch" else library.asarray
        get = {"numpy": np.asarray, "cupy": lambda array: array.get(), "torch": lambda array: array.cpu().numpy()}[name]
        for rows, columns in [(64, 129), (3, 2), (301, 203)]:
            values = np.random.default_rng(0).random((rows, columns), np.float32)
            # Only at the tuned size is an output made for us.
            given = {} if rows == 64 else {"out": put(np.zeros((rows, columns - 1), np.float32))}
            out = tuned.call("blur", image=(image := put(values)), **given)
            assert type(out) is type(image)
            np.testing.assert_array_equal(get(out), values[:, 1:] + values[:, :-1])
"""


def test_an_export_is_called_from_c_and_from_python(project, program):
    project.blur()
    project.tune(CUDA, "--halide-export=shipped").expect(0, "Exported 1 variant")
    source, library = project.write("use.c", FROM_C), "shipped/lib/libhalide_tuned.a"
    project.run(program("cc"), "-Ishipped/include", source, library, "-lm", "-ldl", "-lpthread", "-o", "use").expect(0)
    project.run("./use").expect(0)
    project.run(sys.executable, project.write("use.py", FROM_PYTHON), *LIBRARIES).expect(0)


def test_the_benchmark_for_a_card_saves_every_result(project, repository):
    command = [sys.executable, repository / "benchmarks" / "card.py", "--output=results"]
    project.run(*command, "--examples", "sum_reduction", "--budget=3", "--trials=1", "--minutes=30").expect(0)
    results = json.loads((project.folder / "results" / "results.json").read_text())
    assert {step["outcome"] for step in results["steps"].values()} == {"ok"} and len(results["steps"]) == 7
    assert results["emulated"] != IS_REAL
    assert len(results["kernels"]) == 5 and all(
        kernel["measured"] > 0 < kernel["modelled"] for kernel in results["kernels"]
    )
