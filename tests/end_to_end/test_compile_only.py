import re
import shutil

import pytest

from pytest_halide_tune.compile import ptx

CUDA = "--halide-target=host-cuda-cuda_capability_86"


@pytest.fixture
def assembler(need):
    need("ptxas", ptx.assembler())


@pytest.mark.usefixtures("cpp_programs")
def test_every_examples_cuda_candidates_assemble(project, repository, assembler):
    shutil.copytree(repository / "example_pipelines", project.folder, dirs_exist_ok=True)
    search = ["--halide-candidates=0", "--halide-autoscheduler-params=beam_size=1;randomize_tilings=1"]
    chosen = ["-k", "not test_ and not sigma and not strong"]
    run = project.pytest("--halide-compile-only", CUDA, *search, *chosen, "-v").expect(
        0, "12 passed", "ptxas assembled"
    )
    assert "ptxas rejects" not in run.text
    rows = re.findall(
        r"^(\w*) +(manual|Li2018|Mullapudi2016|Anderson2021 beam 1) +(\d+) +(\d+) +(\d+) +(\d+)$", run.text, re.M
    )
    assert [sum(row[1].startswith(name) for row in rows) >= 9 for name in ("manual", "Li", "Mull", "And")] == [True] * 4
    manual = {row[0]: tuple(map(int, row[2:])) for row in rows if row[1] == "manual"}
    assert all(kernels >= 1 and 1 <= registers <= 64 for kernels, registers, _, _ in manual.values())
    # 32 x 8 values of 16 bits; and none.
    assert (manual["sharpen"][3], manual["edge_strength"][3]) == (512, 0)


def test_ptx_that_does_not_assemble_fails(project):
    project.blur()
    fake = project.write("bin/ptxas", '#!/bin/sh\necho "line 7; error : Unknown symbol"; exit 1')
    fake.chmod(0o755)
    path = f"{fake.parent}:{project.environment['PATH']}"
    project.tune("--halide-compile-only", CUDA, PATH=path).expect(1, "ptxas rejects the PTX", "Unknown symbol")


def test_a_machine_with_the_device_uses_the_builds(project, opencl):
    project.blur()
    project.write(
        "test_it.py",
        "import pytest\n@pytest.mark.halide('blur_generator.py')\ndef test_it(halide_tune): assert halide_tune() and 0",
    )
    options = ["--halide-target=host-opencl", "--halide-autoschedulers=Li2018,Anderson2021", "--halide-candidates=1"]
    no_device = {"OCL_ICD_VENDORS": str(project.folder)}
    run = project.tune("--halide-compile-only", *options, **no_device).expect(
        0, "1 passed, 1 skipped", "Nothing was gated"
    )
    assert run.rows == [] and project.baselines() == {}

    builds = project.builds()
    shutil.move(project.store, project.folder / "carried")
    options += ["--halide-edits=0", "--halide-store=carried", "blur_generator.py"]
    project.tune(*options).expect(0, "The builds of --halide-compile-only were used", "Anderson2021.parallelism=")
    shutil.move(project.folder / "carried", project.store)
    assert project.candidates() == builds


def test_a_target_for_another_machine_builds_and_contradictions_are_refused(project):
    project.blur()
    project.tune("--halide-compile-only", "--halide-target=arm-64-linux-cuda-cuda_capability_70").expect(0, "1 passed")
    project.tune("--halide-compile-only", CUDA.replace("86", "89")).expect(4, "Halide knows is cuda_capability_86")
    project.tune("--halide-compile-only", "--halide-update").expect(4, "needs a race")
