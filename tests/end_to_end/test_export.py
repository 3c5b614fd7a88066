import json
import shutil
import sys

import pytest

# `slow` names the side that is a hundred times slower, so that no race can choose otherwise.
SMOOTH = """
    import halide as hl

    @hl.alias(smooth_loud={"gain": 8.0})
    @hl.generator(name="smooth")
    class Smooth:
        gain = hl.GeneratorParam(1.0)
        slow = hl.GeneratorParam("tuned")
        image = hl.InputBuffer(hl.Float(32), 2)
        offset = hl.InputScalar(hl.Int(32))
        out = hl.OutputBuffer(hl.Float(32), 2)

        def generate(self):
            x, y, xi, yi = hl.vars("x y xi yi")
            pair = hl.Func("pair")
            pair[x, y] = self.image[x, y] + self.image[x + 1, y]
            value = (pair[x, y] + pair[x, y + 1]) * hl.f32(self.gain) + self.offset
            if (self.slow == "tuned") == self.using_autoscheduler():
                ballast, r = hl.Func("ballast"), hl.RDom([(0, 100)], "r")
                ballast[x, y] = value
                ballast[x, y] = hl.sin(ballast[x, y] + r.x)
                value = hl.select(ballast[x, y] > 2, 0.0, value)
            self.out[x, y] = value
            self.image.set_estimates([(0, 65), (0, 33)])
            self.offset.set_estimate(3)
            self.out.set_estimates([(0, 64), (0, 32)])
            if self.target().has_gpu_feature() and not self.using_autoscheduler():
                self.out.gpu_tile(x, y, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
            elif not self.using_autoscheduler():
                self.out.parallel(y)
"""
TEST = """
    import pytest

    @pytest.mark.halide("smooth.py::smooth", params={"gain": [0.1], "slow": ["manual"]})
    def test_tuned_wins(halide_tune):
        boxes = lambda a: a[:-1, :-1] + a[1:, :-1] + a[:-1, 1:] + a[1:, 1:]
        halide_tune(reference=lambda image, offset: 0.1 * boxes(image) + offset)

    @pytest.mark.halide("smooth.py::smooth_loud")
    def test_manual_wins(halide_tune):
        halide_tune()
"""
PROGRAM = """
    #include <math.h>
    #include <stdio.h>
    #include "halide_tuned.h"

    static float image[33][65], out[32][64];

    static int is_right(double gain, const char *slow) {
        halide_dimension_t from[] = {{0, 65, 1}, {0, 33, 65}}, to[] = {{0, 64, 1}, {0, 32, 64}};
        halide_buffer_t b = {.host = (uint8_t *)out, .type = {halide_type_float, 32, 1}, .dimensions = 2, .dim = to};
        halide_buffer_t a = b;
        a.host = (uint8_t *)image, a.flags = halide_buffer_flag_host_dirty, a.dim = from;
        if (!tuned_smooth_exists(gain, slow) || tuned_smooth(gain, slow, &a, 5, &b)) return 0;
        if (halide_copy_to_host(0, &b)) return 0;
        for (int y = 0; y < 32; y++)
            for (int x = 0; x < 64; x++) {
                float box = image[y][x] + image[y][x + 1] + image[y + 1][x] + image[y + 1][x + 1];
                if (fabs(out[y][x] - (gain * box + 5)) > 1e-3) return 0;
            }
        return 1;
    }

    int main(void) {
        for (int i = 0; i < 33 * 65; i++) image[i / 65][i % 65] = i % 17;
        printf("%d %d ", is_right(0.1f, "manual"), is_right(8, "tuned"));
        printf("%d %d", tuned_smooth_exists(8, "manual"), tuned_smooth(2, "tuned", 0, 0, 0));
    }
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(app C)
    find_package(HalideTuned REQUIRED)
    foreach(kind static shared)
      add_executable(${kind} main.c)
      target_link_libraries(${kind} PRIVATE HalideTuned::${kind} m)
    endforeach()
"""
LOADER = """
    import sys
    sys.modules.update(halide=None, pytest=None, pytest_halide_tune=None)
    sys.path.insert(0, sys.argv[1])
    import numpy as np, halide_tuned as tuned

    def refusal(*arguments, **keywords):
        try:
            tuned.call(*arguments, **keywords)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    image = np.random.default_rng(0).random((33, 65), np.float32)
    boxes = lambda a: a[:-1, :-1] + a[1:, :-1] + a[:-1, 1:] + a[1:, 1:]
    np.testing.assert_allclose(tuned.call("smooth", {"gain": 8}, image=image, offset=2), 8 * boxes(image) + 2, 1e-5)
    small, out = image[::2, ::2], np.empty((32, 16), np.float32).T
    tuned.call("smooth", {"gain": 8}, image=small, offset=0, out=out)
    np.testing.assert_allclose(out, 8 * boxes(small), 1e-5)
    assert tuned.exists("smooth", {"gain": np.float32(0.1), "slow": "manual"}) and not tuned.exists("smooth")
    assert "LookupError: smooth has no variant" in refusal("smooth", image=image, offset=0)
    assert "array of float32, not 2-D float64" in refusal("smooth", {"gain": 8}, image=image.astype(float), offset=0)
    assert "gain takes float, not '8'" in refusal("smooth", {"gain": "8"}, image=image, offset=0)
    assert "offset is a scalar of type int32" in refusal("smooth", {"gain": 8}, image=image, offset=2**31)
    assert "so pass out too" in refusal("smooth", {"gain": 8}, image=small, offset=0)
    assert "HalideError: Input buffer image" in refusal("smooth", {"gain": 8}, image=small, offset=0, out=+image)
"""
RIGHT = "1 1 0 -1000"


def variants(folder):
    return json.loads((folder / "manifest.json").read_text())["generators"]["smooth"]["variants"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def smooth(project):
    project.write("smooth.py", SMOOTH)
    project.write("test_smooth.py", TEST)
    project.write("main.c", PROGRAM)
    return project


def test_the_winners_ship_and_give_the_references_results(smooth, device, program):
    searching = "Anderson2021" if "opencl" in device else "Adams2019"
    options = [device, f"--halide-autoschedulers={searching}", "--halide-autoscheduler-params=beam_size=1"]
    run = smooth.tune(*options, "--halide-export=first place").expect(0, "Exported 2 variants")
    shipped = shutil.move(smooth.folder / "first place", smooth.folder / "moved here")
    tuned, manual = sorted(variants(shipped), key=lambda variant: variant["params"]["gain"])
    assert (manual["role"], manual["params"], manual["schedule_files"]) == (
        "manual",
        {"gain": 8.0, "slow": "tuned"},
        [],
    )
    assert tuned["object"] in {row["object"] for row in run.rows if row["role"] == "tuned"}
    assert tuned["speedup"]["low"] > 1.03 and tuned["withheld"] == {}
    assert sorted(path.rpartition(".")[2] for path in tuned["schedule_files"]) == ["h", "py"]

    link = ["main.c", f"-I{shipped}/include", shipped / "lib/libhalide_tuned.a", "-lm", "-ldl", "-lpthread"]
    smooth.run(program("cc"), *link, "-o", "plain").expect(0)
    assert " pipeline" not in smooth.run("nm", "-g", shipped / "lib/libhalide_tuned.a").expect(0, "tuned_smooth").text
    smooth.run("./plain").expect(0, RIGHT)
    smooth.write("CMakeLists.txt", CMAKE)
    smooth.run(program("cmake"), "-S.", "-Bbuild", f"-DCMAKE_PREFIX_PATH={shipped}").expect(0)
    smooth.run(program("cmake"), "--build", "build").expect(0)
    for kind in ("static", "shared"):
        smooth.run(f"build/{kind}").expect(0, RIGHT)
    smooth.run(sys.executable, smooth.write("use.py", LOADER), shipped).expect(0)

    # In the user's own generator; and then in one whose algorithm has changed.
    (schedule,) = (path for path in tuned["schedule_files"] if path.endswith(".py"))
    shutil.copy(shipped / schedule, smooth.folder / "committed.py")
    applying = SMOOTH.split("            if self.target()")[0].replace(
        '(self.slow == "tuned") == self.using_autoscheduler()', "False"
    )
    applying += f"            if self.target().has_gpu_feature() == {'opencl' in device}:\n"
    applying += "                __import__('committed').apply_schedule(hl.Pipeline([self.out]))\n"
    arguments = [device, "own_generator.py", "--halide-args=gain=0.1"]
    smooth.write("own_generator.py", applying)
    smooth.tune(*arguments).expect(0, "1 passed")
    smooth.write("own_generator.py", applying.replace("pair[x, y + 1]", "pair[x, y]"))
    smooth.tune(*arguments).expect(1, "The algorithm has changed since the schedule")


def test_the_store_exports_and_a_failure_leaves_the_last_export(smooth):
    shipped, options = smooth.folder / "shipped", ["--halide-autoschedulers=Mullapudi2016"]
    smooth.tune(*options).expect(0)
    smooth.write("shipped/notes.txt", "Mine")
    smooth.cli("export", "shipped").expect(2, "is not empty, and holds no export")
    smooth.tune("--halide-export=shipped").expect(4, "is not empty, and holds no export")
    shutil.rmtree(shipped)

    # The accepted code ships, whatever has become of its source. Its schedule no longer proves itself.
    smooth.write("smooth.py", SMOOTH.replace("+ self.offset", "- self.offset"))
    run = smooth.run("halide-tune", "export", "shipped", CXX="no-such-c++")
    run.expect(
        0,
        "Exported 2 variants",
        "has changed since it was accepted",
        "Python file is withheld, since it can't be replayed: today's generator does not define the accepted",
    )
    assert {variant["origin"]["from"] for variant in variants(shipped)} == {"baseline"}
    smooth.run(sys.executable, smooth.write("use.py", LOADER), shipped).expect(0)
    smooth.write("shipped/notes.txt", "Mine")
    before = contents(shipped)
    smooth.run("halide-tune", "export", "shipped", CXX="no-such-c++").expect(0, "is up to date")

    smooth.tune("--halide-export=shipped").expect(1, "Nothing was exported", "A test failed")
    # A dispatcher that goes the wrong way.
    swap = "from pytest_halide_tune.export import dispatch as d\nfinder = d.Dispatcher.finder\n"
    swap += "d.Dispatcher.finder = lambda self: [line.replace('return 1', 'return 0') for line in finder(self)]"
    smooth.write("conftest.py", swap)
    smooth.write("smooth.py", SMOOTH)
    smooth.tune("--halide-export=shipped").expect(1, "2 passed", "fails in the merged library: wrong output")
    assert contents(shipped) == before and not list(smooth.folder.glob(".shipped*"))

    (smooth.folder / "conftest.py").unlink()
    smooth.cli("export", "shipped", "loud").expect(0, "Exported 1 variant")
    assert (shipped / "notes.txt").read_text() == "Mine\n"


@pytest.mark.usefixtures("cpp_programs")
def test_a_header_applies_in_a_cpp_generator_until_the_algorithm_changes(project, program):
    program("c++")
    source = """
        #include "Halide.h"
        {include}
        using namespace Halide;
        struct Twice : Generator<Twice> {{
            GeneratorParam<int> reach{{"reach", 1}};
            Input<Buffer<float, 1>> src{{"src"}};
            Output<Buffer<float, 1>> out{{"out"}};
            void generate() {{
                Var x;
                RDom r(0, 4);
                Func pair;
                pair(x) = src(x) + src(x + reach);
                out(x) = sum(pair(x + r));
                src.set_estimates({{{{0, 300}}}});
                out.set_estimates({{{{0, 256}}}});
            }}
            void schedule() {{ {schedule}; }}
        }};
        HALIDE_REGISTER_GENERATOR(Twice, twice)
    """
    project.write("twice_generator.cpp", source.format(include="", schedule="assert(using_autoscheduler())"))
    run = project.tune("--halide-autoschedulers=Adams2019", "--halide-export=shipped")
    run.expect(0, "schedules/twice.h")
    assert "withheld" not in run.text and "no Python pipeline" in (project.folder / "shipped/manifest.json").read_text()
    applying = {"include": '#include "shipped/schedules/twice.h"', "schedule": "apply_schedule_twice(get_pipeline())"}
    project.write("twice_generator.cpp", source.format(**applying))
    run = project.tune("--halide-args=reach=1 reach=2")
    run.expect(1, "1 failed, 1 passed", "The algorithm has changed since the schedule twice was tuned")
