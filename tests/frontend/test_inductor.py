"""Inductor's kernels, on an imitation. tests/end_to_end/test_pytorch.py has real ones."""

import os

import numpy as np
import pytest

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.rules.composing import starts
from pytest_halide_tune.verify.prepared_variant import Verified

# The largest of each row of a slice, keeping NaNs. Its last lines must never run.
KERNEL = """
import halide as hl
from torch._inductor.runtime import halide_helpers

@hl.generator(name="kernel")
class Kernel:
    in_ptr0 = hl.InputBuffer(hl.Float(32), 2)
    out_ptr0 = hl.OutputBuffer(hl.Float(32), 1)

    def generate(g):
        in_ptr0, out_ptr0, (h0, h1), r = g.in_ptr0, g.out_ptr0, hl.vars("h0 h1"), hl.RDom([(0, 100)])[0]
        row, top = hl.Func("row"), hl.Func("top")
        row[h0, h1] = in_ptr0[1 + h0, h1]
        top[h1] = hl.f32(float("-inf"))
        top[h1] = (hl.select((top[h1]>row[r, h1]) | hl.is_nan(top[h1]), top[h1], row[r, h1]))
        out_ptr0[h1] = top[h1]
        assert g.using_autoscheduler()
        in_ptr0.dim(0).set_min(0)
        in_ptr0.dim(0).set_extent(100)
        in_ptr0.set_estimates([hl.Range(0, 100), hl.Range(0, 101)])
        out_ptr0.set_estimates([hl.Range(0, 101)])

if __name__ == "__main__":
    hl.main()
else:
    raise SystemExit("the epilogue ran")
    target = hl.Target('host-strict_float-no_runtime-no_asserts')
    autoscheduler = hl.AutoschedulerParams('Adams2019', {'parallelism': 2})
"""


def test_a_name_depends_on_the_kernel_and_its_device_alone():
    kernel = inductor.parse(KERNEL)
    assert kernel.name.startswith("max_101_") and kernel.autoscheduler_params == {"parallelism": "2"}
    assert inductor.parse(KERNEL.replace("'parallelism': 2", "'parallelism': 8")).name == kernel.name
    for other in (KERNEL.replace("1 + h0", "2 + h0"), KERNEL.replace("host-", "host-cuda-")):
        assert inductor.parse(other).name != kernel.name
    assert "Pass --halide-device=cpu" in kernel.obstacle("cuda", "x86-64-linux-cuda")
    assert inductor.parse("import halide") is None


def test_the_oldest_copy_stands_for_a_kernel(tmp_path):
    for age, folder in enumerate(("aa", "zz", "mm")):
        (path := tmp_path / folder / "k.halide" / inductor.FILE_NAME).parent.mkdir(parents=True)
        path.write_text(KERNEL)
        os.utime(path, (9 - age, 9 - age))
    assert list(inductor.originals(tmp_path, [tmp_path]).values()) == [path]
    (asked,) = inductor.originals(tmp_path, [tmp_path / "aa"]).values()
    assert asked.is_relative_to(tmp_path / "aa")


@pytest.mark.parametrize("comparison", [">", "<"])
def test_an_extremum_that_keeps_nans_is_done_in_lanes(direct, comparison):
    source = KERNEL.replace("]>row", f"]{comparison}row").replace("-inf", "-inf" if comparison == ">" else "inf")
    (direct.folder / inductor.FILE_NAME).write_text(source)
    values = np.random.default_rng(0).standard_normal((101, 101), np.float32)
    np.fill_diagonal(values[:, :60], np.nan)
    reduce = np.max if comparison == ">" else np.min
    prepared = direct.file(
        inductor.FILE_NAME, inputs={"in_ptr0": values}, reference=lambda in_ptr0: reduce(in_ptr0[:, 1:], 1)
    )
    editor, origin = Editor(prepared), Recipe("Li2018")
    tree = next(starts(editor.as_generated(origin), editor.machine))
    assert tree["top_intm"].nests[1].of_kind("vectorized")
    assert isinstance(result := prepared.attempt(editor.recipe(origin, tree)), Verified), result
    assert {"strict_float", "no_asserts"} < {
        *prepared.context.inspector.declared(result.candidate.code).target.split("-")
    }
