"""The marker and the fixtures."""

HEADER = """
        import numpy as np
        import pytest

        def pairs(image):
            return image[:, :-1] + image[:, 1:]
"""


def test_inputs_reference_and_result(project, device):
    project.blur("filters/blur_generator.py")
    project.write(
        "tests/test_blur.py",
        HEADER
        + """
        @pytest.mark.halide("../filters/blur_generator.py::blur", params={"gain": [0.5]})
        def test_blur(halide_tune, halide_variant, halide_device):
            photo, calls = np.arange(40 * 81, dtype=np.float32).reshape(81, 40).T, []
            gain = halide_variant.params["gain"]
            reference = lambda image: calls.append(1) or gain * pairs(image)
            result = halide_tune(inputs={"image": photo}, reference=reference)
            assert calls == [1]
            assert halide_variant.params["flip"] is False
            assert (halide_variant.generator, halide_variant.path.name) == ("blur", "blur_generator.py")
            assert (halide_device.backend == "opencl") == ("opencl" in halide_device.target)
            assert result.verdicts == {"manual": "new", "tuned": "new"}
            assert result.autoscheduler == "Li2018"
            assert result.speedup(over="li2018") == 1
            assert result.speedup(over="manual") > 0 and result.seconds("manual") > 0
            with pytest.raises(LookupError, match="It has: manual, tuned"):
                result.speedup(over="earlier-tuned")
        """,
    )
    run = project.tune("tests", device, "--halide-autoschedulers=Li2018").expect(0)
    assert run.row("tuned")["workload"] == "image float32[40, 81], out float32[40, 80]"


def test_scalars_several_outputs_and_a_class(project):
    project.write(
        "test_affine.py",
        HEADER
        + """
        import halide as hl

        @hl.generator()
        class Affine:
            values = hl.InputBuffer(hl.Int(16), 1)
            scale = hl.InputScalar(hl.Float(32))
            shift = hl.InputScalar(hl.Int(8))
            scaled = hl.OutputBuffer(hl.Float(32), 1)
            first = hl.OutputScalar(hl.Int(32))

            def generate(self):
                x = hl.Var("x")
                self.scaled[x] = self.values[x] * self.scale + self.shift
                self.first[()] = hl.i32(self.values[0])
                self.shift.set_estimate(-3)

        @pytest.mark.halide(generator=Affine)
        def test_affine(halide_tune):
            inputs = {"values": np.arange(5, 55, dtype=np.int16), "scale": 0.1}
            halide_tune(inputs=inputs, reference=lambda values, scale, shift: (values * scale + shift, values[0]))
            halide_tune(inputs=inputs | {"shift": 7}, reference=lambda values: {"first": 5, "scaled": values * 0.1 + 7})
        """,
    )
    run = project.tune().expect(0)
    assert [row["generator"] for row in run.rows] == ["Affine", "Affine"]
    assert len({benchmark["fullname"] for benchmark in run.benchmarks}) == len(project.baselines()) == 2


def test_tolerances_and_mistakes(project):
    project.blur()
    project.write(
        "test_blur.py",
        HEADER
        + """
        pytestmark = pytest.mark.halide("blur_generator.py::blur")

        def test_passes_with_rtol(halide_tune):
            halide_tune(reference=lambda image: pairs(image) * 1.001, rtol=0.002)

        @pytest.mark.halide(atol=0.02)
        def test_passes_with_atol_on_the_marker(halide_tune):
            halide_tune(reference=lambda image: pairs(image) + 0.01)

        def test_wrong(halide_tune):
            def reference(image):
                out = pairs(image)
                out[3, 7:9] += 0.01
                return out
            halide_tune(reference=reference)

        def test_transposed(halide_tune):
            halide_tune(reference=lambda image: pairs(image).T)

        def test_cropped(halide_tune):
            halide_tune(inputs={"image": np.ones((32, 65), np.float32)}, reference=lambda image: pairs(image)[:8])

        def test_dtype(halide_tune):
            halide_tune(inputs={"image": np.zeros((64, 129))})

        def test_name(halide_tune):
            halide_tune(inputs={"photo": np.zeros((64, 129), np.float32)})

        def test_rank(halide_tune):
            halide_tune(inputs={"image": np.zeros(129, np.float32)})

        @pytest.mark.halide(params={"sigma": [1]})
        def test_parameter(halide_tune): ...

        @pytest.mark.halide(treshold=1)
        def test_keyword(halide_tune): ...

        @pytest.mark.halide("blur_generator.py::blurr")
        def test_generator(halide_tune): ...

        def test_idle(halide_tune): ...
        """,
    )
    project.tune("test_blur.py").expect(
        1,
        "5 failed, 4 passed",
        "takes the reference's shape, (8, 64), though the inputs suggest (32, 64)",
        "2 of 8192 values of out are wrong",
        "The first is at [3, 7]",
        "has shape (128, 64), but the estimates give (64, 128)",
        "image is float32, but the array is float64",
        "no input 'photo'. Its inputs: image",
        "image has 2 dimensions",
        "no parameter 'sigma'. Its parameters: gain, flip",
        "no argument 'treshold'",
        "no generator 'blurr'. Its generators: blur",
        "never called halide_tune()",
    )
    assert len(project.baselines()) == 3


def test_each_workload_has_its_own_baseline_and_a_renamed_test_keeps_it(project):
    project.blur()
    body = """
        @pytest.mark.parametrize("rows", [16, 32])
        @pytest.mark.halide("blur_generator.py::blur", params={{"gain": [{gain}]}})
        def {name}(halide_tune, rows):
            halide_tune(inputs={{"image": np.ones((rows, 65), np.float32)}})
        """
    project.write("test_blur.py", HEADER + body.format(name="test_blur", gain="2"))
    run = project.tune("test_blur.py").expect(0)
    assert [(row["verdict"], row["workload"][-8:]) for row in run.rows] == [("new", "[16, 64]"), ("new", "[32, 64]")]
    project.write("test_blur.py", HEADER + body.format(name="test_renamed", gain="2.0"))
    run = project.tune("test_blur.py").expect(0, "2 obsolete baselines")
    assert [row["verdict"] for row in run.rows if row["role"] == "manual"] == ["unchanged", "unchanged"]
