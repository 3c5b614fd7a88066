from pathlib import Path

import pytest

from pytest_halide_tune.frontend import targets
from pytest_halide_tune.frontend.cmake import library

HOST = "x86-64-linux-avx-avx2-f16c-fma-sse41"
REST = "-n wide -d 0 -g blur -f ns::wide -e c_header,object -o . target=host-no_asserts-no_runtime radius=3"


@pytest.mark.parametrize(
    ("line", "program", "folder"),
    [
        (f'  COMMAND = cd "/b/a $$x" && "/b/a $$x/gen" {REST}', "/b/a $x/gen", "/b/a $x"),
        (f"\t./gen {REST}", "/b/gen", "/b"),
        (f"\tcd /b/sub && ../gen {REST} && cmake -E touch done", "/b/gen", "/b/sub"),
        (f"\tcmake -E env PYTHONPATH=/h -- /usr/bin/python3 /s/blur.py {REST}", "/s/blur.py", "/b"),
    ],
)
def test_a_library_is_read_from_its_command(line, program, folder):
    found = library.in_build_file(f"all: x\n{line}\n\t./gen -r runtime -o . target=host\n", Path("/b"))
    wanted = ("host-no_asserts-no_runtime",)
    assert found == [library.Library("wide", program, "blur", "ns::wide", (("radius", "3"),), wanted, folder)]


@pytest.mark.parametrize(("old", "new", "word"), [("-d 0", "-d 1", "GRADIENT"), ("object", "c_source", "C_BACKEND")])
def test_what_can_not_be_gated_says_so(old, new, word):
    assert word in library.in_build_file(f"\t./gen {REST.replace(old, new)}", Path("/b"))[0].obstacle


def test_a_whole_target_keeps_its_own_instruction_sets():
    wanted = targets.first_that_runs(HOST, ["x86-64-linux-avx512", "x86-64-linux-sse41-no_runtime", "x86-64-linux"])
    assert targets.merged(f"{HOST}-opencl", wanted) == "x86-64-linux-opencl-sse41"
    assert targets.merged(HOST, "host-cuda-cuda_capability_50-strict_float") == f"{HOST}-strict_float"
    assert targets.merged(HOST, "host") == HOST


@pytest.mark.parametrize(
    ("wanted", "words"),
    [("arm-64-android", "arm-64-android"), ("host-cuda", "--halide-device=cuda"), ("x86-64-linux-avx512", "lacks")],
)
def test_a_library_for_another_machine_has_an_obstacle(wanted, words):
    assert words in targets.why_unrunnable(HOST, wanted)
