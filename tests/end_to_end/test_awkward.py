"""Generators that break Halide, or a harness. Each stands for a kind."""

import re

import pytest

ALL = "--halide-autoschedulers=Mullapudi2016,Li2018,Adams2019,Anderson2021"
LI = "--halide-autoschedulers=Li2018"

ONE_LINER = """
import halide as hl

@hl.generator(name="odd")
class Odd:
    src = hl.InputBuffer({src}, 1)
    out = hl.OutputBuffer({out}, 1)

    def generate(self):
        x, xi = hl.vars("x xi")
        src, out, auto = self.src, self.out, self.using_autoscheduler()
        {body}
        {estimates}
"""


def odd(project, *body, src="hl.Float(32)", out="hl.Float(32)", sizes=(256, 256), estimates=None):
    estimates = estimates or f"src.set_estimates([(0, {sizes[0]})]); out.set_estimates([(0, {sizes[1]})])"
    text = ONE_LINER.format(src=src, out=out, body="\n        ".join(body), estimates=estimates)
    project.write("odd_generator.py", text)


@pytest.mark.parametrize(
    ("name", "on", "phrase"),
    [
        ("scalar_argmax", "opencl", "Anderson2021: autoscheduler error: Halide raised an error with no text"),
        ("scalar_index", "cpu", "Adams2019: crashed while autoscheduling: the process died of signal 6"),
        ("undef_scatter", "cpu", "Adams2019: autoscheduler error"),
    ],
)
def test_one_autoscheduler_fails_and_the_others_give_a_result(project, opencl, name, on, phrase):
    project.awkward(name)
    failing = phrase.partition(":")[0]
    run = project.tune(f"--halide-autoschedulers=Li2018,{failing}", f"--halide-device={on}")
    run.expect(0, phrase, f"--halide-autoschedulers={failing}")
    assert run.row("tuned")["schedule"] == "Li2018"


def test_an_answer_that_does_not_fit_has_its_tails_guarded(project, opencl):
    project.awkward("matrix_product")
    run = project.tune("--halide-autoschedulers=Mullapudi2016", opencl).expect(0, "tuned: Mullapudi2016 edited")
    assert "does not fit" not in run.text


def test_a_candidate_that_crashes_while_running_is_left_out(project, opencl):
    project.awkward("recursive_smoothing")
    # Its manual schedule is fully inlined, and takes over a second a call.
    path = project.folder / "recursive_smoothing_generator.py"
    path.write_text(path.read_text().replace("x, y, c = ", "assert self.using_autoscheduler()\n        x, y, c = "))
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", opencl).expect(0)
    # It writes out of bounds; what comes of that depends on the heap.
    assert re.search("Mullapudi2016: (crashed|wrong output|out of time)", run.text)
    assert [row["schedule"] for row in run.rows] == ["Li2018"]


def test_wrong_gpu_schedules_fail_the_test_and_are_not_timed_or_stored(project, opencl):
    project.awkward("bool_mask")
    run = project.tune(ALL, opencl).expect(1, "Every autoscheduler failed")
    assert re.search(r"\d+ of 16384 values of out are wrong.*The first is at \[\d+, \d+\]", run.text)
    assert [row["role"] for row in run.rows] == ["manual"]
    assert project.baselines() == {}


def test_a_winner_that_needs_the_estimated_size_is_flagged_and_can_be_ruled_out(project):
    # Which sizes a real schedule takes depends on the machine, so here one says so outright.
    requirement = "if self.autoscheduler().name == 'Li2018': self.add_requirement(src.width() >= 200, 'too small')"
    odd(project, "out[x] = src[x]", requirement)
    project.tune(LI).expect(0, "fails at a size where manual runs: src float32[127], out float32[127]")
    sizes = "halide_sizes=odd = {'src': (150,)}"
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", "-o", sizes, "--halide-store=other")
    run.expect(0, "Li2018: does not fit the workload: at src float32[150]")
    assert run.row("tuned")["schedule"] == "Mullapudi2016"


def test_an_input_estimate_that_is_too_small_is_widened(project):
    odd(project, "out[x] = src[x - 1] + src[x + 2]")
    assert project.tune(LI).expect(0).row("tuned")["workload"] == "src float32[-1:258], out float32[256]"


def test_integers_rounded_from_floats_get_slack_and_exact_ones_do_not(project):
    def tune(value, error):
        odd(
            project,
            f"out[x] = 1 + hl.u16({value}) + hl.u16(({error}) * int(auto))",
            out="hl.UInt(16)",
            sizes=(2**16, 2**16),
        )
        return project.tune(LI, "--halide-update", "--halide-threshold=1e9")

    # Halide folds the constants unless told not to, which rounds differently.
    rounded = "(src[x] * 1234.567) * 47.891 / 1.1"
    rarely = "(hl.i32(x % 400 == 0) - hl.i32(x % 400 == 1))"
    tune(rounded, rarely).expect(0, "out is rounded from floats, so a few values may be off by up to")
    tune(rounded, f"9 * {rarely}").expect(1, "values of out are wrong (rtol=0, atol=4)")
    tune(rounded, "1").expect(1, "values of out are wrong (rtol=0, atol=0)")
    tune("src[x] * 256", "hl.i32(x % 200 == 0)").expect(
        1, "None is off by more than 1: 328 are too high, and 0 too low"
    )
    tune("x * 0 + 9", rarely).expect(1, "values of out are wrong (rtol=0, atol=0)")


def test_an_unsupported_type_is_named_with_its_backend(project, opencl):
    project.awkward("bfloat_row_mean")
    project.tune(LI, opencl).expect(1, "src is bfloat16, which Halide can't compile for opencl")
    project.tune(LI).expect(0)


def test_missing_estimates_can_come_from_outside(project):
    project.awkward("missing_estimates")
    project.write(
        "test_it.py",
        """
        import numpy as np, pytest
        pytestmark = pytest.mark.halide("missing_estimates_generator.py")

        @pytest.mark.halide(estimates={"src": (32, 66), "out": (32, 64)})
        def test_marker(halide_tune):
            halide_tune()

        def test_inputs(halide_tune):
            halide_tune(inputs={"src": np.ones((48, 82), np.float32)})
        """,
    )
    run = project.tune(LI, "-o", "halide_estimates=missing_estimates.src = (16, 130)").expect(0, "3 passed")
    outputs = [row["workload"].partition("out ")[2] for row in run.rows if row["role"] == "tuned"]
    assert outputs == ["float32[16, 128]", "float32[32, 64]", "float32[48, 80]"]


def test_strides_tuples_and_mins(project, device):
    project.awkward("interleaved_tuple_window")
    project.write(
        "test_it.py",
        """
        import numpy as np, pytest
        @pytest.mark.halide("interleaved_tuple_window_generator.py")
        def test_it(halide_tune):
            x_minus_y = np.arange(-20, 108) - np.arange(7, 71)[:, None]
            halide_tune(reference=lambda src: (src[::-1], np.where(src[::-1] > 127, x_minus_y, 0)))
        """,
    )
    assert len(project.tune(LI, device, "test_it.py").expect(0).rows) == 2


def test_a_search_that_would_blow_up_has_its_pointwise_funcs_inlined(project, opencl):
    project.awkward("pooling_chain")
    options = ["--halide-autoscheduler-params=beam_size=2", "--halide-build-timeout=60"]
    run = project.tune("--halide-autoschedulers=Anderson2021", opencl, *options).expect(0, "Anderson2021 beam 2")
    assert run.verdicts["tuned"] == "new"
    assert b'"inline": true' in next(iter(project.baselines().values()))


def test_a_generator_with_no_manual_schedule_as_inductor_writes_them(project):
    estimates = "if auto: src.set_estimates([(0, 256)]); out.set_estimates([(0, 256)])"
    odd(project, "assert self.using_autoscheduler()", "out[x] = src[x] * 2", estimates=estimates)
    run = project.tune(LI, "--halide-target=host-user_context-strict_float-no_asserts").expect(0)
    assert [row["role"] for row in run.rows] == ["tuned"]
    project.tune().expect(1, "no manual schedule")

    odd(project, "out[x] = src[x] * 2", estimates=estimates)
    assert project.tune(LI, "--halide-update").expect(0).verdicts["manual"] == "new"
    odd(project, "out[x] = src[x] * 2", "if not self.using_autoscheduler(): out.vectorise(x, 8)")
    project.tune(LI).expect(1, "generator error", "vectorise")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (["out[x] = src[x] * src[x] + 1"], {"src": "hl.Float(16)", "out": "hl.Float(16)"}),
        (["out[x] = hl.strict_float(hl.sqrt(src[x] - 0.5) / hl.floor(src[x] + 0.2))"], {}),
        (["out[x] = src[hl.unsafe_promise_clamped(src[x], 0, 255)]"], {"src": "hl.Int(32)", "out": "hl.Int(32)"}),
        (["r = hl.RDom([(0, 2**21)])", "out[x] += src[r.x] * src[r.x]"], {"sizes": (2**21, 1)}),
    ],
    ids=["float16", "nan and infinity", "indices", "long sum"],
)
def test_unusual_values_are_accepted(project, body, options):
    odd(project, *body, **options)
    assert "wrong" not in project.tune(LI).expect(0).text


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (["out[x] = hl.undef(hl.Float(32)) if auto else src[x]"], "256 were never written"),
        (["out[x] = hl.undef(hl.Float(32))"], "it never writes out"),
        (["r = hl.RDom([(0, 256 - auto)])", "out[x] += src[r.x]"], "256 of 256 values"),
        (["out[x] = hl.strict_float(hl.sqrt(src[x] - 2 * auto))"], "nan, expected"),
    ],
    ids=["writes nothing", "nothing ever writes", "missing tap", "nan"],
)
def test_wrong_values_are_caught(project, body, phrase):
    odd(project, *body)
    project.tune(LI).expect(1, phrase)


def test_a_run_that_hangs_is_stopped(project):
    odd(project, "r = hl.RDom([(0, 2**30 if auto else 1)])", "out[x] = src[x]", "out[x] = hl.sin(out[x] + r.x)")
    project.tune(LI, "--halide-run-timeout=5").expect(1, "Li2018: out of time while running")
    assert project.children() == []


def test_a_work_group_too_large_for_the_device(project, opencl):
    tile = "if self.target().has_gpu_feature(): out.gpu_tile(x, xi, 2**16)"
    odd(project, "out[x] = src[x]", tile, sizes=(2**16, 2**16))
    project.tune(opencl).expect(1, "more GPU threads in a block than the device allows")


def test_estimates_too_large_for_memory_are_refused(project):
    project.blur()
    project.tune("-o", "halide_estimates=blur.image = (1000000, 1000000)").expect(1, "too large for this machine")
