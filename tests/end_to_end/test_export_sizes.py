"""An export runs wherever manual ran, on whatever machine it finds itself."""

import json
import re
import shutil
import sys

import pytest

# Manual is a hundred times slower, and takes any size. Under an autoscheduler it needs whole tiles, or is `sly`.
TILED = """
    import halide as hl

    @hl.generator(name="tiled")
    class Tiled:
        sly = hl.GeneratorParam(False)
        has_manual = hl.GeneratorParam(True)
        image = hl.InputBuffer(hl.Float(32), 2)
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            x, y = hl.vars("x y")
            assert self.has_manual or self.using_autoscheduler()
            value = self.image[x, y] + self.image[x + 1, y]
            if not self.using_autoscheduler():
                ballast, r = hl.Func("ballast"), hl.RDom([(0, 10)], "r")
                ballast[x, y] = value
                ballast[x, y] = hl.sin(ballast[x, y] + r.x)
                value = hl.select(ballast[x, y] > 2, 0.0, value)
            elif self.sly:
                value = hl.select(self.image.dim(1).min() == 0, value, 7.0)
            self.out[x, y] = value
            if not self.using_autoscheduler():
                self.out.specialize(self.image.dim(1).extent() == 200)
            self.image.set_estimates([(0, 257), (0, 192)])
            self.out.set_estimates([(0, 256), (0, 192)])
"""
TWO_SIZES = """
    import pytest

    @pytest.mark.halide("tiled.py")
    def test_both(halide_tune):
        halide_tune(estimates={"image": (32, 65), "out": (32, 64)})
        halide_tune()
"""
ANY_SIZE = """
    import sys
    sys.path.insert(0, sys.argv[1])
    import numpy as np, halide_tuned as tuned
    params = tuned.variants("tiled")[0]
    for height, width in [(1, 1), (3, 5), (120, 160), (191, 255), (192, 256), (33, 1), (400, 700)]:
        image = np.random.default_rng(0).random((height, width + 9), np.float32)[:, : width + 1]
        out = tuned.call("tiled", params, image=image, out=np.empty((height, width), np.float32))
        np.testing.assert_allclose(out, image[:, 1:] + image[:, :-1], 1e-6)
"""
SEARCH = ("--halide-autoschedulers=Adams2019", "--halide-autoscheduler-params=beam_size=1", "--halide-edits=0")


def targets(project, folder="shipped"):
    manifest = json.loads((project.folder / folder / "manifest.json").read_text())
    return manifest["generators"]["tiled"]["variants"][0]["targets"]


@pytest.fixture
def tiled(project):
    project.write("tiled.py", TILED)
    project.write("any_size.py", ANY_SIZE)
    return project


def test_both_sizes_ship_by_either_command_and_manual_stands_behind_them(tiled):
    tiled.write("test_sizes.py", TWO_SIZES)
    tiled.tune(*SEARCH, "--halide-export=shipped").expect(0, "Exported 1 variant", "other shapes")
    (target,) = targets(tiled)
    large, small = target["workloads"]
    assert (large["role"], small["role"], target["fallback"]["role"]) == ("tuned", "tuned", "manual")
    assert {large["object"], small["object"]} == {route["object"] for route in target["routes"]}
    assert any("elements" in route["serves"] for route in target["routes"])
    assert "image float32[1, 2] with strides (2, 1), out float32[1, 1] with strides (1, 1)" in target["verified_at"]
    header = (tiled.folder / "shipped/include/halide_tuned.h").read_text()
    assert "image [192, 257], out [192, 256], unless (image.extent.1 == 200): tuned (Adams2019" in header
    assert "any other call: manual" in header
    tops = [(tiled.folder / "shipped" / path).read_text() for path in large["schedule_files"]]
    assert len(tops) == 2 and all("does not run at every size" in top and "out float32[1, 1]" in top for top in tops)
    tiled.run(sys.executable, "any_size.py", "shipped").expect(0)
    assert "out [32, 64]" in header and len({*large["schedule_files"], *small["schedule_files"]}) == 4

    assert "has changed" not in tiled.cli("export", "again").expect(0, "Exported 1 variant").text
    for name in ("lib/libhalide_tuned.a", "include/halide_tuned.h"):
        assert (tiled.folder / "again" / name).read_bytes() == (tiled.folder / "shipped" / name).read_bytes()


@pytest.mark.parametrize(
    ("option", "fallback"),
    [("--halide-args=has_manual=false", "general"), ("-ohalide_features=tiled = no_asserts no_bounds_query", "manual")],
)
def test_with_no_manual_schedule_or_no_checks_it_still_runs_at_any_size(tiled, option, fallback):
    tiled.tune("tiled.py", *SEARCH, option, "--halide-export=shipped").expect(0, "other shapes")
    (target,) = targets(tiled)
    assert target["fallback"]["role"] == fallback and re.search("elements|of any size", target["routes"][-1]["serves"])
    tiled.run(sys.executable, "any_size.py", "shipped").expect(0)


def test_a_winner_that_is_wrong_elsewhere_serves_only_its_own_call(tiled):
    run = tiled.tune("tiled.py", *SEARCH, "--halide-args=sly=true", "--halide-export=shipped")
    run.expect(0, "serves only that very call", "wrong output")
    assert [route["serves"].split()[0] for route in targets(tiled)[0]["routes"]] == ["exactly"]


def test_a_library_whose_winner_does_not_decline_is_refused(tiled):
    loud = "from pytest_halide_tune.export import library\nrename = library._rename\n"
    tiled.write(
        "conftest.py",
        loud + "library._rename = lambda *both, declines, has_cuda: rename(*both, declines=False, has_cuda=has_cuda)",
    )
    tiled.write("tiled.py", TILED + "            if self.using_autoscheduler(): self.image.dim(1).set_min(0)")
    run = tiled.tune("tiled.py", *SEARCH, "--halide-export=shipped")
    run.expect(1, "1 passed", "fails in the merged library at image")


WHICH = """
    #include <stdio.h>
    #include "halide_tuned.h"
    static float image[64][129], out[64][128];
    int main(void) {
        halide_dimension_t from[] = {{0, 129, 1}, {0, 64, 129}}, to[] = {{0, 128, 1}, {0, 64, 128}};
        halide_buffer_t b = {.host = (uint8_t *)out, .type = {halide_type_float, 32, 1}, .dimensions = 2, .dim = to};
        halide_buffer_t a = b;
        a.host = (uint8_t *)image, a.flags = halide_buffer_flag_host_dirty, a.dim = from, image[5][5] = 3;
        int status = tuned_blur(1, false, &a, &b), on_device = b.device != 0;
        halide_copy_to_host(0, &b);
        printf("status %d, device %d, value %g", status, on_device, out[5][4]);
    }
"""


def test_one_library_serves_several_machines_and_refuses_the_rest(project, opencl, program):
    project.blur()
    for option in ("--halide-target=x86-64-linux-sse41", "--halide-target=host", opencl):
        project.tune(option).expect(0)
    project.cli("export", "shipped").expect(0, "Exported 1 variant", "target 3: x86-64-linux-sse41")
    link = ["-Ishipped/include", "shipped/lib/libhalide_tuned.a", "-lm", "-ldl", "-lpthread", "-o", "which"]
    project.run(program("cc"), project.write("which.c", WHICH), *link).expect(0)
    project.run("./which").expect(0, "status 0, device 1, value 3")
    project.run("./which", HALIDE_TUNED_DEVICE="cpu").expect(0, "status 0, device 0, value 3")
    project.run("./which", OCL_ICD_VENDORS="nowhere").expect(0, "status 0, device 0, value 3")
    # An emulator ends the program at any instruction that its processor lacks.
    qemu = program("qemu-x86_64")
    project.run(qemu, "-cpu", "Nehalem", "./which").expect(0, "status 0, device 0, value 3")
    project.run(qemu, "-cpu", "Conroe", "./which").expect(0, "status -1001", "no code that this machine can run")

    project.blur(result="2 * value")
    project.tune(opencl, "--halide-update").expect(0)
    project.cli("export", "shipped").expect(2, "is not known to be the algorithm that was accepted for")
    project.cli("export", "shipped", "--device=x86-64-linux-sse41", "--device=cpu").expect(0, "target 2")


CURVE = """
    import halide as hl

    @hl.generator(name="curve")
    class Curve:
        power = hl.GeneratorParam(1)
        image = hl.InputBuffer(hl.UInt(8), 2)
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            x, y = hl.vars("x y")
            table = hl.Func("table")
            table[x] = hl.pow(hl.f32(x), self.power)
            self.out[x, y] = table[hl.i32(self.image[x, y])]
            table.compute_root().memoize()
            self.image.set_estimates([(0, 256), (0, 192)])
            self.out.set_estimates([(0, 256), (0, 192)])
"""
BOTH_CURVES = """
    import numpy as np, halide_tuned as tuned
    image = np.full((192, 256), 3, np.uint8)
    assert [tuned.call("curve", {"power": power}, image=image)[0, 0] for power in (1, 2, 1)] == [3, 9, 3]
"""


def test_variants_share_no_memoized_results_and_their_code_lies_as_it_was_raced(project, program):
    project.write("curve_generator.py", CURVE)
    project.tune("--halide-args=power=1 power=2", "--halide-export=shipped").expect(0, "Exported 2 variants")
    shutil.copy(project.write("both.py", BOTH_CURVES), project.folder / "shipped")
    project.run(sys.executable, "shipped/both.py").expect(0)
    symbols = project.run(program("nm"), "shipped/lib/libhalide_tuned.so").text.splitlines()
    assert [int(line.split()[0], 16) % 64 for line in symbols if line.endswith("_schedule_0")] == [0, 0]
