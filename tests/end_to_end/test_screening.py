"""The search's own race, on real code."""

import math

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.executor.local import children
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.measure.screen import Entry, MeasureOptions
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.engine.screening import FINAL, QUICK, THOROUGH, screen
from pytest_halide_tune.search.space.placement import Placement
from pytest_halide_tune.search.strategy import credit_assignment
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec

# The first stage takes `work` times as long as the second.
TWO_STAGES = """
import halide as hl

@hl.generator(name="two")
class Two:
    work = hl.GeneratorParam(1)
    image = hl.InputBuffer(hl.Float(32), 1)
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self):
        x, xi = hl.vars("x xi")
        slow, r = hl.Func("slow"), hl.RDom([(0, self.work)], "r")
        slow[x] = self.image[x]
        slow[x] = hl.sin(slow[x] + r.x)
        self.out[x] = slow[x] + 1
        self.image.set_estimates([(0, 4096)])
        self.out.set_estimates([(0, 4096)])
        slow.compute_root()
        for stage in (slow, slow.update(), self.out) if self.target().has_gpu_feature() else ():
            stage.gpu_tile(x, xi, 32)
"""


def subject_of(context, folder, work):
    (folder / "two_generator.py").write_text(TWO_STAGES)
    variant = Variant("two_generator.py", "two", {"work": work})
    return CaseFactory.of(context, SourceTree(folder), variant, folder, 0).prepared(WorkloadSpec())


def test_a_clear_loser_is_cut_off_in_its_first_call_and_the_rest_go_on(context, tmp_path):
    prepared = subject_of(context, tmp_path, 1)
    # The second would take days.
    fast, endless, other = (
        prepared.builder.build(Recipe("manual", knobs={"work": work})).candidate.code for work in (1, 2 * 10**9, 2)
    )
    times = screen(prepared, list(map(Entry, (fast, endless, other))), False, QUICK)
    assert times[endless].log_ratio > math.log(20) and times[other].log_ratio < times[endless].log_ratio


def test_one_process_does_all_of_a_gpus_screening(context, opencl, tmp_path, monkeypatch):
    prepared = subject_of(context.on(select(context.executor, Backend.OPENCL, None)), tmp_path, 1)
    entries = [Entry(prepared.builder.build(Recipe("manual", knobs={"work": work})).candidate.code) for work in (1, 2)]
    started, start = [], children.Child
    monkeypatch.setattr(children, "Child", lambda job, *more: started.append(job) or start(job, *more))
    for options in (THOROUGH, QUICK, THOROUGH, QUICK, FINAL):
        assert all(result.anchor_seconds for result in screen(prepared, entries, False, options).values())
    assert len(started) <= 1


def test_a_profile_charges_each_root_func_for_its_own_time(context, device, tmp_path):
    context = context.on(select(context.executor, Backend(device.partition("=")[2]), None))
    prepared = subject_of(context, tmp_path, 500)
    editor = Editor(prepared)
    tree = editor.tree_of(MANUAL)
    code = prepared.builder.build(MANUAL, profiled="" if context.device.is_gpu else "roots").candidate.code
    shares = credit_assignment.shares(
        credit_assignment.by_root(
            Placement(tree),
            screen(prepared, [Entry(code, roots=("slow", "out"))], False, MeasureOptions(0, 7))[code].stages,
        )
    )
    assert shares.keys() == {"slow", "out"} and shares["slow"] > shares["out"]
