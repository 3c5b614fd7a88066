import signal
import subprocess
import sys

import pytest

from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS, sort_params
from pytest_halide_tune.frontend import wheel


def test_a_bare_name_goes_to_all_that_have_it_and_a_qualified_one_wins():
    assert sort_params({"adams2019.beam_size": 4, "beam_size": "8", "randomize_tilings": True}) == {
        "Adams2019": {"beam_size": "4"},
        "Anderson2021": {"beam_size": "8", "randomize_tilings": "1"},
    }


@pytest.mark.parametrize("autoscheduler", AUTOSCHEDULERS, ids=lambda autoscheduler: autoscheduler.name)
def test_halide_accepts_every_parameter_that_we_list(autoscheduler):
    def apply(params):
        script = f"""
import halide as hl
hl.load_plugin({str(wheel.autoscheduler_library(autoscheduler.name))!r})
f, x = hl.Func("f"), hl.Var("x")
f[x] = x
f.set_estimates([(0, 1024)])
target = hl.Target({"host" if autoscheduler.for_cpu else "host-opencl"!r})
hl.Pipeline(f).apply_autoscheduler(target, hl.AutoschedulerParams({autoscheduler.name!r}, {params}))
"""
        return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode

    off = ("disable", "experimental", "freeze", "randomize")
    values = {"search_space_options": "1111", "memory_limit": "-1", "num_passes": "1"}
    names = [name for name in autoscheduler.parameters if not name.endswith("_path")]
    params = {name: values.get(name, "0" if name.startswith(off) else "32") for name in names}
    assert apply(params) == 0
    assert apply(params | {"bogus": "1"}) == -signal.SIGABRT
