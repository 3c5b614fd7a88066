"""Values, types and schedules that verification must accept, and those that it must refuse."""

import numpy as np
import pytest
from direct import AWKWARD, fault

from pytest_halide_tune.common.failure import TuneError

ONE_LINER = """
import halide as hl

@hl.generator(name="odd")
class Odd:
    src = hl.InputBuffer(hl.{src}, 1)
    out = hl.OutputBuffer(hl.{out}, 1)

    def generate(self):
        x, xi = hl.vars("x xi")
        src, out, auto = self.src, self.out, self.using_autoscheduler()
        {body}
        src.set_estimates([(0, {sizes[0]})]); out.set_estimates([(0, {sizes[1]})])
"""


def odd(direct, *body, src="Float(32)", out="Float(32)", sizes=(256, 256), **given):
    return direct.source(ONE_LINER.format(src=src, out=out, body="\n        ".join(body), sizes=sizes), **given)


def test_an_input_estimate_that_is_too_small_is_widened(direct):
    prepared = odd(direct, "out[x] = src[x - 1] + src[x + 2]")
    assert str(prepared.raced.workload) == "src float32[-1:258], out float32[256]"
    assert fault(prepared) == fault(prepared, "Li2018") == ""


def test_estimates_too_large_for_memory_are_refused(direct):
    with pytest.raises(TuneError, match="too large for this machine"):
        direct.awkward("tone", estimates={"a": (1000000, 1000000)})


# Halide folds the constants unless told not to, which rounds differently.
ROUNDED = "(src[x] * 1234.567) * 47.891 / 1.1"
RARELY = "(hl.i32(x % 400 == 0) - hl.i32(x % 400 == 1))"


@pytest.mark.parametrize(
    ("value", "error", "phrase"),
    [
        (ROUNDED, f"9 * {RARELY}", "values of out are wrong (rtol=0, atol=4)"),
        (ROUNDED, "1", "values of out are wrong (rtol=0, atol=0)"),
        ("src[x] * 256", "hl.i32(x % 200 == 0)", "None is off by more than 1: 328 are too high, and 0 too low"),
        ("x * 0 + 9", RARELY, "values of out are wrong (rtol=0, atol=0)"),
    ],
)
def test_integers_get_no_more_slack_than_rounding_explains(direct, value, error, phrase):
    body = f"out[x] = 1 + hl.u16({value}) + hl.u16(({error}) * int(auto))"
    assert phrase in fault(odd(direct, body, out="UInt(16)", sizes=(2**16, 2**16)), "Li2018")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (["out[x] = src[x] * src[x] + 1"], {"src": "Float(16)", "out": "Float(16)"}),
        (["out[x] = hl.strict_float(hl.sqrt(src[x] - 0.5) / hl.floor(src[x] + 0.2))"], {}),
        (["out[x] = src[hl.unsafe_promise_clamped(src[x], 0, 255)]"], {"src": "Int(32)", "out": "Int(32)"}),
        (["r = hl.RDom([(0, 2**21)])", "out[x] += src[r.x] * src[r.x]"], {"sizes": (2**21, 1)}),
    ],
    ids=["float16", "nan and infinity", "indices", "long sum"],
)
def test_unusual_values_are_accepted(direct, body, options):
    prepared = odd(direct, *body, **options)
    assert fault(prepared) == fault(prepared, "Li2018") == ""


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (["out[x] = hl.undef(hl.Float(32)) if auto else src[x]"], "256 were never written"),
        (["r = hl.RDom([(0, 256 - auto)])", "out[x] += src[r.x]"], "256 of 256 values"),
        (["out[x] = hl.strict_float(hl.sqrt(src[x] - 2 * auto))"], "nan, expected"),
    ],
    ids=["writes nothing", "missing tap", "nan"],
)
def test_wrong_values_are_caught(direct, body, phrase):
    assert phrase in fault(odd(direct, *body), "Li2018")


def test_a_pipeline_that_never_writes_has_no_reference(direct):
    with pytest.raises(TuneError, match="it never writes out"):
        odd(direct, "out[x] = hl.undef(hl.Float(32))")


@pytest.mark.parametrize("name", ["gamma_sharpen", "ink_mask"])
def test_differences_that_rounding_explains_are_allowed(direct, name):
    prepared = direct.awkward(name)
    assert fault(prepared) == fault(prepared, "Mullapudi2016") == fault(prepared, "Li2018") == ""


def test_strides_tuples_and_mins(direct, device):
    x_minus_y = np.arange(-20, 108) - np.arange(7, 71)[:, None]
    prepared = direct.on(device).awkward(
        "interleaved_tuple_window", reference=lambda src: (src[::-1], np.where(src[::-1] > 127, x_minus_y, 0))
    )
    assert fault(prepared) == fault(prepared, "Li2018") == ""


def test_a_deadlock_is_called_one(direct):
    said = fault(direct.awkward("async_chain"))
    assert all(phrase in said for phrase in ("hangs", "async()", "fold_storage()")), said
    assert fault(direct.awkward("async_chain", params={"fold": 8})) == ""


def test_a_work_group_too_large_for_the_device(direct, opencl):
    tile = "if self.target().has_gpu_feature(): out.gpu_tile(x, xi, 2**16)"
    prepared = odd(direct.on(opencl), "out[x] = src[x]", tile, sizes=(2**16, 2**16))
    assert "more GPU threads in a block than the device allows" in fault(prepared)


def test_a_write_past_the_output_fails_on_a_device(direct, opencl):
    schedule = "self.out.split(x, xo, xi, 64, hl.TailStrategy.RoundUp)"
    on_a_gpu = f"self.target().has_gpu_feature() and {schedule}.gpu_blocks(xo).gpu_threads(xi)"
    source = (AWKWARD / "rounded_up_generator.py").read_text().replace(f"{schedule}.vectorize(xi)", on_a_gpu)
    prepared = direct.on(opencl, "host-no_asserts-no_bounds_query-opencl").source(source)
    assert "It writes 24 values past the end of out." in fault(prepared)
