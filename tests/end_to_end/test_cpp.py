import shutil
import subprocess
import sys

import pytest

SOURCE = """
    #include "Halide.h"
    #include "amount.h"
    using namespace Halide;
    Expr shifted(Expr value);

    class Mix : public Generator<Mix> {
    public:
        GeneratorParam<float> gain{"gain", 1.5f};
        GeneratorParam<bool> flip{"flip", true};
        Input<Buffer<float, 1>[2]> src{"src"};
        Input<int> offset{"offset"};
        Output<Buffer<float, 1>[2]> out{"out"};

        void generate() {
            Var x("x");
            Func ballast("ballast");
            RDom r(0, WORK);
            ballast(x) = src[0](x);
            ballast(x) = sin(ballast(x) + r);
            for (int i = 0; i < 2; i++) {
                Expr value = shifted(src[flip ? 1 - i : i](x) * gain) + offset + EXTRA;
                out[i](x) = WORK ? select(ballast(x) > 2, 0.0f, value) : value;
                if (!using_autoscheduler()) out[i].vectorize(x, 8);
            }
        }
    };

    class Tuned : public Generator<Tuned> {
    public:
        Input<Buffer<>> src{"src"};
        Output<Buffer<float, 1>> out{"out"};
        void generate() {
            assert(using_autoscheduler());
            out(_) = cast<float>(src(_));
            src.set_estimates({{0, 64}});
            out.set_estimates({{0, 64}});
        }
    };

    HALIDE_REGISTER_GENERATOR(Mix, mix)
    HALIDE_REGISTER_GENERATOR(Tuned, only_tuned)
    HALIDE_REGISTER_GENERATOR_ALIAS(mix_loud, mix, {{"gain", "4"}})
    HALIDE_REGISTER_GENERATOR_ALIAS(mix_li, mix, {{"autoscheduler", "Li2018"}})
"""
TEST = """
    import numpy as np, pytest

    @pytest.mark.halide("my filters/mix_generator.cpp::mix_loud", params={"flip": ["false"]})
    def test_mix(halide_tune, halide_variant):
        assert halide_variant.params == {"gain": 4.0, "flip": False}
        ramp = np.arange(4096, dtype=np.float32)
        inputs = {"src_0": ramp, "src_1": -ramp, "offset": 3}
        halide_tune(inputs=inputs, reference=lambda src_0, src_1: (4 * src_0 + 14, 4 * src_1 + 14))

    @pytest.mark.halide("my filters/mix_generator.cpp::only_tuned", params={"src.type": "uint8", "src.dim": 1})
    def test_only_tuned(halide_tune):
        assert halide_tune(reference=lambda src: src).verdicts == {"tuned": "new"}
"""


@pytest.fixture(autouse=True)
def compiler(program):
    program("c++")


def test_cpp_generators_are_treated_like_python_ones(project):
    words = "'my filters/shift.cpp' -I 'my headers' -DEXTRA=10"
    project.write("pytest.ini", f"[pytest]\nhalide_cxx =\n    mix_generator.cpp = {words}")
    project.write("my filters/mix_generator.cpp", SOURCE)
    project.write("my filters/shift.cpp", '#include "Halide.h"\nHalide::Expr shifted(Halide::Expr e) { return e + 1; }')
    header = project.write("my headers/amount.h", "#define WORK 0")
    project.write("test_mix.py", TEST)
    ids = project.pytest("--halide-tune", "--collect-only", "-q", "my filters").expect(0).ids
    assert [name.partition("::")[2] for name in ids] == ["mix", "mix_loud", "only_tuned"]

    run = project.tune(
        "test_mix.py", "--halide-autoschedulers=Adams2019", "--halide-candidates=1", "--halide-edits=2"
    ).expect(0)
    assert any(b'"edited":["func' in path.read_bytes() for path in project.builds())
    assert [row["role"] for row in run.rows if row["role"] != "contender"] == ["manual", "tuned", "tuned"]
    assert any(b"random_dropout_seed" in path.read_bytes() for path in project.builds())
    project.commit()

    builds = project.builds()
    header.touch()
    assert project.tune("-k", "test_mix and loud or test_mix and false").expect(0).verdicts == {"manual": "unchanged"}
    assert project.builds() == builds

    project.write("my headers/amount.h", "#define WORK 20")
    project.tune("test_mix.py::test_mix").expect(1, "manual regressed", "produce ballast")
    project.tune("test_mix.py::test_mix", "--halide-baseline=HEAD").expect(1, "manual regressed", "git revision HEAD")
    project.tune("my filters", "--halide-args=gian=2").expect(4, "mix: gain, flip")


def test_a_compiler_error_is_shown_as_the_compiler_wrote_it(project):
    project.write("bad_generator.cpp", "// For Halide.\nint broken() { return missing_name; }")
    project.blur()
    project.tune().expect(1, "1 failed, 1 passed", "bad_generator.cpp:2:", "missing_name")


@pytest.mark.usefixtures("cpp_programs")
def test_a_generator_executable_from_the_users_cmake(project, program, repository, opencl):
    shutil.copy(repository / "example_pipelines" / "sharpen_generator.cpp", project.folder / "sharpen.cpp")
    project.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.28)
        project(sharpen CXX)
        set(CMAKE_CXX_STANDARD 17)
        find_package(Halide REQUIRED)
        add_executable(sharpen.generator sharpen.cpp)
        target_link_libraries(sharpen.generator PRIVATE Halide::Generator)
        """,
    )
    where = [sys.executable, "-c", "import halide; print(halide.install_dir(), end='')"]
    halide = subprocess.run(where, capture_output=True, text=True, check=True).stdout
    packages = [f"-D{name}_DIR={halide}/lib64/cmake/{name}" for name in ("Halide", "HalideHelpers")]
    project.run(program("cmake"), "-S.", "-Bbuild", *packages).expect(0)
    project.run(program("cmake"), "--build", "build").expect(0)
    small = "halide_estimates=sharpen.image = (96, 128)"
    run = project.tune("build/sharpen.generator::sharpen", opencl, "--halide-autoschedulers=Li2018", "-o", small)
    assert run.expect(0).verdicts == {"manual": "new", "tuned": "new"}
