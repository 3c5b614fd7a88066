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
    run = project.tune(f"--halide-autoschedulers=Li2018,{failing}", f"--halide-device={on}", "-v")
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
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", opencl, "-v").expect(0)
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
    run = project.tune("--halide-autoschedulers=Li2018,Mullapudi2016", "-o", sizes, "--halide-store=other", "-v")
    run.expect(0, "Li2018: does not fit the workload: at src float32[150]")
    assert run.row("tuned")["schedule"] == "Mullapudi2016"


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


def test_a_run_that_hangs_is_stopped(project):
    odd(project, "r = hl.RDom([(0, 2**30 if auto else 1)])", "out[x] = src[x]", "out[x] = hl.sin(out[x] + r.x)")
    project.tune(LI, "--halide-run-timeout=5").expect(1, "Li2018: out of time while running")
    assert project.children() == []


def test_integers_rounded_from_floats_get_slack_and_the_summary_says_so(project):
    # Halide folds the constants unless told not to, which rounds differently.
    rarely = "(hl.i32(x % 400 == 0) - hl.i32(x % 400 == 1)) * int(auto)"
    body = f"out[x] = 1 + hl.u16((src[x] * 1234.567) * 47.891 / 1.1) + hl.u16({rarely})"
    odd(project, body, out="hl.UInt(16)", sizes=(2**16, 2**16))
    project.tune(LI).expect(0, "out is rounded from floats, so a few values may be off by up to")


def test_an_unsupported_type_is_named_with_its_backend(project, opencl):
    project.awkward("bfloat_row_mean")
    project.tune(LI, opencl).expect(1, "src is bfloat16, which Halide can't compute with on opencl")
    project.tune(LI).expect(0)
