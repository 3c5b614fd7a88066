import subprocess
import sys

import pytest

from pytest_halide_tune.build.recipe import AUTOSCHEDULERS, sort_params
from pytest_halide_tune.generators import wheel


def test_a_bare_name_goes_to_all_that_have_it_and_a_qualified_one_wins():
    assert sort_params({"adams2019.beam_size": 4, "beam_size": "8", "randomize_tilings": True}) == {
        "Adams2019": {"beam_size": "4"},
        "Anderson2021": {"beam_size": "8", "randomize_tilings": "1"},
    }


@pytest.mark.parametrize("autoscheduler", AUTOSCHEDULERS, ids=lambda one: one.name)
def test_halide_accepts_every_parameter_that_we_list(autoscheduler):
    # An unknown name makes Halide list all that it does not know.
    script = f"""
import halide as hl
hl.load_plugin({str(wheel.autoscheduler_library(autoscheduler.name))!r})
f, x = hl.Func("f"), hl.Var("x")
f[x] = x
params = dict.fromkeys({[*autoscheduler.parameters, "bogus"]}, "1")
hl.Pipeline(f).apply_autoscheduler(hl.Target("host"), hl.AutoschedulerParams({autoscheduler.name!r}, params))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    unknown = (done.stdout + done.stderr).partition("unknown keys:")[2].split()
    assert "bogus" in unknown
    assert not set(unknown) & set(autoscheduler.parameters)
