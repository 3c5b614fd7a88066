import itertools
import subprocess
from pathlib import Path

import pytest


def test_auto_takes_the_first_that_works_and_says_why(project, opencl):
    project.blur()
    run = project.tune("--halide-device=auto", CUDA_VISIBLE_DEVICES="")
    run.expect(0, "device opencl", "auto: the first that works", "cuda is not available")
    assert "opencl" in run.row("manual")["target"]


def test_a_missing_device_says_what_is_missing(project, opencl):
    project.tune(opencl, OCL_ICD_VENDORS=str(project.folder)).expect(4, "apt install pocl-opencl-icd")
    project.tune(opencl, HL_GPU_DEVICE="99").expect(4, "no OpenCL device matches HL_GPU_DEVICE=99")
    project.tune("--halide-device=cuda", CUDA_VISIBLE_DEVICES="").expect(4, "The device cuda is not available")
    project.tune("--halide-device=cpu", "--halide-target=host-opencl").expect(4, "is for opencl, but the device is cpu")


def test_a_missing_compiler_is_named(project):
    project.tune(PATH="/nowhere").expect(4, "needs a C compiler", "apt install gcc")
    project.tune(CC="no-such-cc").expect(4, "CC=no-such-cc was not found")


@pytest.fixture(scope="module")
def stand_in_cuda(tmp_path_factory, repository, program):
    """The environment of a machine whose NVIDIA libraries are stand-ins that compute nothing."""
    folder = tmp_path_factory.mktemp("stand_in_cuda")
    source = repository / "tests" / "devices" / "stand_in_cuda.c"
    subprocess.run([program("cc"), "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.parametrize(
    ("card", "capability", "sm_count"),
    [("3 7 2496", 35, 13), ("7 0 5120", 70, 80), ("8 0 6912", 80, 108), ("9 0 16896", 86, 132), ("12 0 21760", 86, 7)],
    ids=["K80", "V100", "A100", "H100", "unknown to the table"],
)
def test_cuda_is_described_through_nvml(project, stand_in_cuda, card, capability, sm_count):
    script = "from pytest_halide_tune.devices import cuda; print(cuda.find())"
    run = project.run("python", "-c", script, STAND_IN_CARD=card, **stand_in_cuda)
    run.expect(0, f"parallelism={sm_count}, features=('cuda', 'cuda_capability_{capability}')")


def test_cuda_candidates_build_and_launch_and_a_card_that_writes_nothing_is_caught(project, stand_in_cuda):
    path = project.blur()
    path.write_text(path.read_text().replace("self.target().has_gpu_feature()", "False"))
    log = project.folder / "driver.log"
    options = ["--halide-device=cuda", "--halide-autoschedulers=Anderson2021,Li2018,Mullapudi2016"]
    run = project.tune(*options, STAND_IN_CARD="8 6 10496", STAND_IN_LOG=str(log), **stand_in_cuda)
    run.expect(1, "device cuda, Stand-in GPU", "cuda_capability_86", "parallelism=82", "manual (stayed on the CPU)")
    assert run.text.count("8192 were never written") >= 3
    calls = log.read_text().split()
    assert calls.count("launch") >= 6
    assert all(after == "sync" for call, after in itertools.pairwise(calls) if call == "launch" != after)


@pytest.mark.parametrize("transfers", [False, True])
def test_every_timed_call_is_synchronised_and_copies_only_if_asked(project, stand_in_cuda, transfers):
    script = """
        import sys, pathlib
        sys.path.insert(0, sys.argv[1])
        from workbench import *
        from pytest_halide_tune.run.race import Group

        with temporary_rig(Backend.CUDA) as rig:
            variant = Variant(CALIBRATION, "calibration")
            trials = Trials.of(rig, rig.tree, variant, rig.executor.scratch, seed=0)
            workload = trials.subject(Given()).raced.workload
            heat = rig.runner.heat([Group({"only": trials.code}, 0.01)], workload, sys.argv[2] == "True")
            print(len(heat.timings["only"].samples), heat.timings["only"].calls_per_sample)
    """
    log = project.folder / "driver.log"
    arguments = [project.write("race.py", script), Path(__file__).parents[2] / "benchmarks", str(transfers)]
    run = project.run("python", *arguments, STAND_IN_CARD="8 6 10496", STAND_IN_LOG=str(log), **stand_in_cuda)
    samples, calls = map(int, run.expect(0).text.split())
    between_launches = log.read_text().split("launch")[1:-1][-samples * calls :]
    expected = ["download", "sync", "upload"] if transfers else ["sync"]
    assert len(between_launches) == samples * calls
    assert all(sorted(set(between.split())) == expected for between in between_launches)
