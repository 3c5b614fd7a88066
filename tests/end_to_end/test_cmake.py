"""--halide-build, on the example project."""

import platform
import shutil

import pytest

BUILD = "--halide-build=build"
NAMES = ["blur_narrow", "blur_wide", "tone_map"]


@pytest.fixture
def configure(project, repository, program):
    shutil.copytree(
        repository / "example_project", project.folder, dirs_exist_ok=True, ignore=lambda *_: ["build", ".halide-tune"]
    )
    project.write(".gitignore", "build\n.halide-tune")

    def run(tool):
        program({"Ninja": "ninja", "Unix Makefiles": "make"}[tool])
        project.run(program("cmake"), "-B", "build", "-G", tool).expect(0)

    return run


def edit(project, name, old, new):
    text = (project.folder / name).read_text()
    assert old in text
    (project.folder / name).write_text(text.replace(old, new))


def verdicts(run):
    return {row["generator"]: row["verdict"] for row in run.rows if row["role"] == "manual"}


def test_a_fresh_project_is_gated_rebuilt_and_exported(project, configure):
    configure("Ninja")
    run = project.tune(BUILD).expect(0, "3 passed", "With no estimates to go by", "gamma=2.2,")
    assert verdicts(run) == dict.fromkeys(NAMES, "new")
    assert {row["path"] for row in run.rows} == {"CMakeLists.txt"}
    wide = next(row for row in run.rows if row["generator"] == "blur_wide")
    assert (wide["params"], wide["workload"]) == ({"radius": 3}, "image uint8[1030, 1030], blurred uint8[1024, 1024]")

    project.tune(BUILD, "-k", "tone_map", "--halide-autoschedulers=Mullapudi2016", "--halide-export=shipped").expect(0)
    assert "tuned_tone_map" in (project.folder / "shipped/include/halide_tuned.h").read_text()

    # The extern stage is part of what is raced, and a parameter in CMakeLists.txt is no new variant.
    edit(
        project, "curve.cpp", "    return 0;", "    for (volatile int i = 0; i < 30000000; i = i + 1) {}\n    return 0;"
    )
    edit(project, "CMakeLists.txt", "radius=1", "radius=1 nonsense=2")
    run = project.tune(BUILD).expect(1, "no GeneratorParam named: nonsense")
    assert verdicts(run) == {"blur_wide": "unchanged", "tone_map": "regressed"}, run.text

    edit(project, "filter_generators.cpp", '#include "Halide.h"', "#error not today")
    project.tune(BUILD).expect(1, "filters.generator does not build", "not today", "3 failed")
    assert "obsolete" not in project.tune("--collect-only", "curve.cpp").text


CALLER = """
    #include "HalideBuffer.h"
    #include "blur_narrow.h"
    #include "mangled.h"
    #include <cstdio>

    int middle() {
        Halide::Runtime::Buffer<uint8_t> raw(162, 122), narrow(160, 120), again(160, 120);
        raw.fill(100);
        void *argv[] = {raw.raw_buffer(), again.raw_buffer()};
        int status = blur_narrow_argv(argv) || a::b::soft(nullptr, raw, narrow);
        return printf("%d %d %d %s", status, narrow(9, 9), again(9, 9), blur_narrow_metadata()->name) < 0;
    }
"""
MORE = """
add_halide_library(mangled FROM filters.generator GENERATOR box_blur FUNCTION_NAME soft NAMESPACE a::b
                   FEATURES c_plus_plus_name_mangling user_context)
add_library(middle STATIC caller.cpp)
target_link_libraries(middle PRIVATE blur_narrow mangled Halide::Runtime)
add_executable(caller main.cpp)
target_link_libraries(caller PRIVATE middle)
"""


def test_one_line_of_cmake_switches_to_the_export(project, configure, program):
    project.write("caller.cpp", CALLER)
    project.write("main.cpp", "int middle(); int main() { return middle(); }")
    edit(project, "CMakeLists.txt", "add_executable", f"{MORE}add_executable")
    configure("Ninja")
    project.tune(BUILD, "CMakeLists.txt::blur_narrow", "CMakeLists.txt::mangled").expect(0, "2 passed")
    run = project.cli("export", "shipped").expect(0, "a::b::soft", 'include("shipped/drop_in.cmake")')
    assert "has changed" not in run.text

    def calls_the_export():
        project.run("cmake", "--build", "build", "--target", "caller").expect(0)
        project.run("build/caller").expect(0, "0 100 100 blur_narrow")
        symbols = project.run(program("nm"), "build/caller").text
        return "blur_narrow_par_for" not in symbols and "tuned_mangled_variant_0" in symbols

    assert not calls_the_export()
    edit(project, "CMakeLists.txt", "find_package(", "include(shipped/drop_in.cmake)\nfind_package(")
    assert calls_the_export()
    assert project.tune(BUILD, "CMakeLists.txt::mangled").expect(0).verdicts == {"manual": "unchanged"}

    one_more = 'Input<int> more{"more"};\n    Output<Buffer<uint8_t, 2>> blurred'
    edit(project, "filter_generators.cpp", "Output<Buffer<uint8_t, 2>> blurred", one_more)
    project.run("cmake", "--build", "build", "--target", "mangled").expect(1, "mangled has another name or other")
    edit(project, "CMakeLists.txt", "add_halide_library(mangled", "message(mangled")
    edit(project, "CMakeLists.txt", "add_halide_library(blur_narrow", "# add_halide_library(blur_narrow")
    project.run("cmake", "--build", "build", "--target", "clean").expect(0)
    assert calls_the_export()


def test_a_revision_is_configured_and_built_as_todays_is(project, configure):
    edit(
        project,
        "CMakeLists.txt",
        "add_executable",
        "add_halide_library(as_c FROM filters.generator GENERATOR tone_map C_BACKEND)\nadd_executable",
    )
    edit(project, "CMakeLists.txt", "radius=1", "radius=${NARROW}")
    configure("Unix Makefiles")
    project.run("cmake", "build", "-DNARROW=1").expect(0)
    project.commit()
    edit(
        project,
        "filter_generators.cpp",
        "toned(x, y) = curve(image(x, y));",
        """RDom r(0, 40);
        toned(x, y) = select(sum(sin(image(x, y) + 1.0f * r)) > 99, 0, curve(image(x, y)));""",
    )
    run = project.tune(BUILD, "--halide-baseline=HEAD").expect(1, "as_c was not gated", "1 skipped")
    assert verdicts(run) == {"blur_narrow": "unchanged", "blur_wide": "unchanged", "tone_map": "regressed"}


def test_a_python_generator_in_a_subfolder_is_a_library_too(project, program):
    project.blur("filters/blur.py")
    project.write(
        "filters/CMakeLists.txt",
        """
        add_halide_generator(blur.generator SOURCES blur.py)
        add_halide_library(flipped FROM blur.generator GENERATOR blur PARAMS flip=true AUTOSCHEDULER Halide::Li2018)
        """,
    )
    project.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.28)
        project(python CXX)
        find_package(Python 3 REQUIRED Interpreter)
        find_package(Halide REQUIRED Python)
        add_subdirectory(filters)
        """,
    )
    project.write("bindings/model_test.py", "import a_package_that_is_not_here")
    project.run(program("cmake"), "-B", "build").expect(0)
    assert project.pytest(BUILD, "--collect-only", "-q").expect(0).ids == ["filters/CMakeLists.txt::flipped"]
    run = project.tune(BUILD, "--halide-autoschedulers=Li2018", "--halide-edits=0").expect(0)
    assert (run.row("tuned")["schedule"], run.row("tuned")["params"]) == ("Li2018", {"flip": True})


def test_a_folder_that_is_no_build_is_a_usage_error(project):
    project.tune("--halide-build=nowhere").expect(4, "nowhere is not a CMake build folder")


CHAINED = """
    #include "Halide.h"
    using namespace Halide;

    struct Inner : Generator<Inner> {
        Input<Buffer<float, 1>> input{"input"};
        Output<Buffer<float, 1>> output{"output"}, other{"other"};
        void generate() {
            Var x("x");
            Func twice("twice");
            twice(x) = 2 * input(x);
            output = twice;
            other(x) = input(x);
        }
    };
    struct Outer : Generator<Outer> {
        Input<Buffer<float, 1>> input{"input"};
        Output<Buffer<float, 1>> output{"output"};
        void generate() {
            Var x("x");
            Func called("called");
            called.define_extern("inner", {input}, {Float(32), Float(32)}, 1);
            output(x) = called(x)[0] + called(x)[1];
            called.compute_root();
        }
    };
    HALIDE_REGISTER_GENERATOR(Inner, inner)
    HALIDE_REGISTER_GENERATOR(Outer, outer)
"""
CHAINED_LISTS = """
    cmake_minimum_required(VERSION 3.28)
    project(chained CXX)
    find_package(Halide REQUIRED)
    add_halide_generator(gen SOURCES gen.cpp)
    add_halide_generator(unwanted_gen SOURCES unwanted.cpp)
    add_halide_library(inner FROM gen TARGETS ${Halide_CMAKE_TARGET}-FEATURE ${Halide_CMAKE_TARGET})
    add_halide_library(outer FROM gen)
    add_halide_library(plain FROM gen GENERATOR inner)
    add_halide_library(unwanted FROM unwanted_gen)
    include(shipped/drop_in.cmake OPTIONAL)
"""


def test_an_extern_for_several_targets_an_assigned_output_and_a_generator_that_is_not_selected(project, program):
    project.write("gen.cpp", CHAINED)
    project.write("unwanted.cpp", "int main() {}")
    project.write(
        "CMakeLists.txt", CHAINED_LISTS.replace("FEATURE", "avx2" if platform.machine() == "x86_64" else "armv81a")
    )
    project.run(program("cmake"), "-B", "build", "-G", "Ninja").expect(0)
    project.tune(BUILD, "-k", "outer or plain").expect(0, "2 passed")
    assert "unwanted.cpp" not in (project.folder / "build/.ninja_log").read_text()

    project.cli("export", "shipped", "plain").expect(0)
    project.run("cmake", "-B", "build").expect(0)
    project.run("cmake", "--build", "build", "--target", "plain").expect(0)
    edit(project, "gen.cpp", 'output{"output"}, other{"other"}', 'other{"other"}, output{"output"}')
    project.run("cmake", "--build", "build", "--target", "plain").expect(1, "plain has another name or other")


def test_a_missing_file_of_externs_is_an_error(project):
    project.blur()
    project.write("pytest.ini", "[pytest]\nhalide_externs = blur = nowhere.c")
    project.tune().expect(1, "halide_externs names nowhere.c, and there is no file")
