"""Profiles, memory and limits of real pipelines. One stage is a hundred times the others, so no noise can hide it."""

import subprocess

import pytest

from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.explain import profiling, roofline
from pytest_halide_tune.explain.profiled_build import build_profiled
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec


def subject_of(context, folder, name, **params):
    variant = Variant("tests/explain/stages_generator.py", name, params)
    return CaseFactory.of(context, context.tree, variant, folder, 0).prepared(WorkloadSpec())


@pytest.mark.parametrize("forked", [False, True])
def test_a_func_within_anothers_tasks_keeps_its_own_time(context, tmp_path, forked):
    """Halide's own profiler gives about half of it to `out`."""
    prepared = subject_of(context, tmp_path, "strips", forked=forked)
    build = build_profiled(prepared.builder, MANUAL, prepared.raced.workload.shape)
    profile = profiling.profile(prepared, profiling.Entrant(1.0, None, build), None, ())
    stages = {stage.name: stage for stage in profile.stages}
    assert (profile.stages[0].name, profile.gaps) == ("heavy", ())
    assert stages["out"].seconds < stages["heavy"].seconds / 5
    assert (stages["heavy"].holds, stages["heavy"].allocations, stages["light"].allocations) == (("inlined",), 4, 1)
    assert stages["light"].peak_bytes == 256 * 128 * 4


def test_an_outline_shows_what_halides_printer_drops(context, tmp_path):
    prepared = subject_of(context, tmp_path, "subtle")
    outline = build_profiled(prepared.builder, MANUAL, prepared.raced.workload.shape).outline
    assert list(map(outline.readable, outline.by_name["out"].definition)) == [
        "out(x) = (pair(x)[1] + 1e-08f)",
        "out(r.x) = 0.1f, over 5 of r.x from 2",
    ]


def test_the_first_sample_is_not_billed_the_time_since_the_machine_started(tmp_path, repository):
    """A gap in an allocation counts in full."""
    (tmp_path / "main.c").write_text(
        """
        #include "profiler.c"
        int main(void) {
            static struct table given;
            const double start = now();
            *halide_profiler_thread_state() = (struct thread){.func = ALLOCATING, .is_active = 1, .allocated = 4};
            is_running = 1;
            record_into(&given), start_sampling();
            while (!*(volatile double *)&given.funcs[4].seconds) continue;
            record_into(0);
            return given.funcs[4].seconds > now() - start;
        }
        """
    )
    subprocess.run(["cc", f"-I{repository}/pytest_halide_tune/runtime", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], timeout=60).returncode == 0


def test_peak_memory_counts_a_task_on_every_thread(context, tmp_path):
    prepared = subject_of(context, tmp_path, "strips")
    peak = context.measurer.peak_bytes(prepared.builder.build(MANUAL).candidate.code, prepared.raced.workload)
    tasks = min(4, context.device.hardware.parallelism)
    # Halide pads each allocation by a few values.
    assert peak == pytest.approx(256 * 4 * (128 + 32 * tasks), abs=100)


@pytest.mark.parametrize(
    ("name", "moved", "operations"),
    [("product", 4 * (300 + 600 + 200), 2 * 20 * 10 * 30), ("lookup", 100 * (2 + 1 + 1), 100 / 4)],
)
def test_bytes_and_operations_are_those_counted_by_hand(context, tmp_path, name, moved, operations):
    limit = roofline.estimate(subject_of(context, tmp_path, name), MANUAL)
    assert (limit.bytes, limit.operations) == (moved, operations)
    assert limit.seconds == max(limit.memory_seconds, limit.arithmetic_seconds) > 0
