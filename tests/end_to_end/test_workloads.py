"""Workloads that nobody typed, and those that come from files, layouts and the configuration."""

import re
import shlex

import imagecodecs
import numpy as np
import pytest

EVERY = (
    "--halide-autoschedulers=Mullapudi2016,Li2018,Adams2019",
    "--halide-edits=0",
    "--halide-strict",
    "--halide-update",
)
GENERATOR = """
import halide as hl

@hl.generator(name="subject")
class Subject:
    a = hl.InputBuffer(hl.Float(32), {dimensions})
    {scalar}
    out = hl.OutputBuffer(hl.Float(32), {dimensions})

    def generate(g):
        x, y, c = hl.vars("x y c")
        {body}
"""
SIZED = "g.a.set_estimates([(0, 66), (0, 34)]); g.out.set_estimates([(0, 64), (0, 32)])"
STENCIL = "g.out[x, y] = g.a[x, y] + g.a[x + 2, y + 2]"


def write(project, *body, dimensions=2, scalar=""):
    project.write(
        "subject_generator.py", GENERATOR.format(body="\n        ".join(body), dimensions=dimensions, scalar=scalar)
    )


@pytest.mark.parametrize(
    "how", ["--halide-target=host-no_bounds_query-no_asserts", "-ohalide_features=subject = no_bounds_query no_asserts"]
)
def test_a_build_with_no_checks_gets_its_strides_and_sizes(project, how):
    write(project, STENCIL, "g.a.dim(1).set_stride(4096)", "g.out.output_buffer().dim(1).set_extent(32)")
    run = project.tune(how, "--halide-export=shipped").expect(0, "With no estimates to go by")
    assert run.row("manual")["workload"] == "a float32[34, 1026] with strides (4096, 1), out float32[32, 1024]"
    project.cli("export", "again").expect(0)
    project.tune(how, "--halide-estimates=out=(33,64)").expect(1, "out.extent.1 is 33, and must be 32")


def test_the_advice_on_estimates_settles_that_generator_alone(project):
    write(project, STENCIL)
    source = (project.folder / "subject_generator.py").read_text()
    project.write("other_generator.py", source.replace('"subject"', '"other"'))
    (option,) = re.findall(r'--halide-estimates="subject\S+"', project.tune("-k", "subject").expect(0).text)
    run = project.tune(*shlex.split(option.replace("1026", "66")), "--halide-update")
    run.expect(0, "To suit the inputs that were given, it was run on out float32[64, 64].")
    assert {row["generator"]: row["workload"] for row in run.rows} == {
        "subject": "a float32[66, 66], out float32[64, 64]",
        "other": "a float32[1026, 1026], out float32[1024, 1024]",
    }
    assert re.findall(r'--halide-estimates="(\w+)', run.text) == ["other"]


def test_a_packed_array_reaches_the_packed_specialization(project, device):
    write(
        project,
        "g.out[x, y, c] = g.a[x, y, c] * 2",
        "g.a.dim(0).set_stride(hl.Expr()); g.out.output_buffer().dim(0).set_stride(hl.Expr())",
        "g.out.specialize((g.a.dim(0).stride() == 3) & (g.out.output_buffer().dim(0).stride() == 3)).reorder(c, x, y)",
        dimensions=3,
    )
    project.write(
        "test_it.py",
        """
        import numpy as np, pytest

        @pytest.mark.halide("subject_generator.py")
        def test_packed(halide_tune):
            packed = np.random.default_rng(0).random((20, 30, 3), np.float32)
            halide_tune(inputs={"a": packed.transpose(2, 0, 1)}, reference=lambda a: 2 * a)
        """,
    )
    run = project.tune(device, "test_it.py").expect(0, "  reached: out if ((a.stride.0 == 3)")
    assert run.row("manual")["workload"].count("with strides (1, 90, 3)") == 2
    project.tune(device, "subject_generator.py").expect(
        0, "not timed, and verified only if a scalar chooses it: out if"
    )


def test_data_comes_from_files(project):
    project.blur()
    write(project, STENCIL)
    (project.folder / "photo.png").write_bytes(imagecodecs.png_encode(np.full((20, 41, 3), 51, np.uint8)))
    project.write(
        "sub/test_it.py",
        """
        import numpy as np, pytest

        @pytest.mark.halide("../blur_generator.py")
        def test_file(halide_tune):
            halide_tune(inputs={"image": "../photo.png"}, reference=lambda: np.full((20, 40), 0.4))
        """,
    )
    run = project.tune("--halide-input=image=photo.png").expect(0, "3 passed", "only the first of its 3 channels")
    assert sorted(row["workload"].partition("],")[0] for row in run.rows if row["role"] == "manual") == [
        "a float32[1026, 1026",
        *["image float32[20, 41"] * 2,
    ], run.text
    run = project.tune("subject_generator.py", "-ohalide_input=subject.a = photo.png").expect(0)
    assert run.row("manual")["workload"] == "a float32[20, 41], out float32[18, 39]"
    project.tune("subject_generator.py", "--halide-input=imag=photo.png").expect(
        1, "has no input 'imag'. Its inputs: a"
    )
    project.tune("--halide-input=imag=photo.png", "-k", "subject").expect(0, "It has no argument imag")
    project.tune("--halide-input=image=gone.png").expect(4, "there is no file")


def test_the_configuration_speaks_of_generators_and_variants(project):
    project.blur("blur_generators.py")
    project.blur("elsewhere.py")
    project.write(
        "pytest.ini",
        """
        [pytest]
        halide_params = blur = gain=2 gain=3;flip=true
        halide_estimates = blur[gain=3].image = (8, 17)
        """,
    )
    run = project.tune().expect(0, "2 passed", "Passed over, though they register generators: elsewhere.py")
    assert {row["params"]["gain"]: row["workload"].partition("out ")[2] for row in run.rows} == {
        2: "float32[64, 128]",
        3: "float32[8, 16]",
    }
    changed = project.tune("-ohalide_features=blur[gain=2] = no_asserts", "--halide-threshold=10000").expect(0)
    objects = [
        {row["params"]["gain"]: row["object"] for row in result.rows if row["role"] == "manual"}
        for result in (run, changed)
    ]
    assert objects[0][2] != objects[1][2] and objects[0][3] == objects[1][3]


def test_an_extern_function_is_linked_from_the_configuration(project):
    write(
        project,
        'made = hl.Func("made"); made.define_extern("fill", [], hl.Float(32), [x]); made.compute_root()',
        "made.split(x, x, c, 1, hl.TailStrategy.GuardWithIf)",
        "g.out[x, y] = g.a[x, y] + made[0]; g.a.dim(1).set_stride(128)",
        SIZED,
    )
    project.write(
        "fill.c",
        """
        #include "HalideRuntime.h"
        int fill(halide_buffer_t *out) { if (out->host) *(float *)out->host = VALUE; return 0; }
        """,
    )
    project.tune().expect(1, "undefined symbol: fill", "halide_externs")
    run = project.tune("-ohalide_externs=subject = fill.c -DVALUE=1").expect(0)
    assert "with strides (128, 1)" in run.row("manual")["workload"]
    project.tune("-ohalide_externs=subject = fill.c -DVALUE=2", "--halide-same-outputs").expect(1, "outputs")


def test_an_argument_with_no_type_names_its_parameter(project):
    write(project, "g.out[x, y] = hl.cast(g.out.type(), g.a[x, y])", SIZED)
    file = project.folder / "subject_generator.py"
    file.write_text(file.read_text().replace("hl.OutputBuffer(hl.Float(32)", "hl.OutputBuffer(None"))
    project.tune().expect(1, '--halide-args="out.type=')
    project.tune("--halide-args=out.type=float64").expect(0)


def test_a_function_works_wherever_a_generator_does(project):
    project.write(
        "pipelines.py",
        """
        import halide as hl
        x, y = hl.vars("x y")

        def doubled(source):
            return source[x, y] * 2

        def brighten(times=1, target=None):
            image, offset = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Float(32), "offset", 0.25)
            out = hl.Func("out")
            out[x, y] = doubled(image) * times + offset
            out.vectorize(x, target.natural_vector_size(hl.Float(32)), hl.TailStrategy.GuardWithIf)
            return out

        def both(image: hl.ImageParam) -> hl.Pipeline:
            low, high = hl.Func("low"), hl.Func("high")
            low[x], high[x] = image[x] / 2, image[x + 1]
            return hl.Pipeline([low, high])
        """,
    )
    arguments = ("pipelines.py", "--halide-args=image.type=uint8;image.dim=1", "--halide-autoschedulers=Li2018")
    run = project.tune(*arguments, "--halide-edits=0", "--halide-export=shipped").expect(0, "2 passed")
    assert {row["generator"] for row in run.rows if row["role"] == "tuned"} == {"brighten", "both"}
    assert any("offset=0.25" in row["workload"] for row in run.rows)
    project.write(
        "test_it.py",
        """
        import pytest
        from pipelines import brighten

        @pytest.mark.halide(generator=brighten, params={"times": [2, 3]}, estimates={"offset": 0.5, "out": (8, 32)})
        def test_it(halide_tune, halide_variant):
            halide_tune(reference=lambda image, offset: image * 2 * halide_variant.params["times"] + offset)
        """,
    )
    project.tune("test_it.py").expect(0, "2 passed")


@pytest.mark.parametrize("features", ["no_runtime", "no_asserts no_bounds_query"])
def test_a_slowdown_with_a_smaller_stencil_is_still_raced(project, features):
    setting = f"-ohalide_features=subject = {features}"
    write(project, STENCIL, "g.out.set_estimates([(0, 64), (0, 32)])")
    project.commit()
    project.tune(setting).expect(0)
    write(
        project,
        "g.out[x, y] = sum(hl.sin(g.a[x, y] + i) for i in range(40))",
        "g.out.set_estimates([(0, 64), (0, 32)])",
    )
    for against in ([], ["--halide-baseline=HEAD"]):
        run = project.tune(setting, *against).expect(1, "So that the earlier code fits too, it got a float32[34, 66]")
        assert run.row("manual")["verdict"] == "regressed" and "keep within" not in run.text


def test_mistakes_in_features_and_in_the_order_of_axes_are_named(project):
    write(project, "g.out[x, y, c] = g.a[x, y, c]", "g.a.dim(2).set_bounds(0, 3)", dimensions=3)
    run = project.tune("-ohalide_features=subject = no_assert").expect(1, "features: no_assert", "halide_features")
    assert "Traceback" not in run.text
    np.save(project.folder / "packed.npy", np.ones((8, 16, 3), np.float32))
    project.tune("--halide-input=a=packed.npy").expect(1, "a.extent.2 is 8, and must be 3", "channels by height by")
