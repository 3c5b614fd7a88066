"""--halide-compile-only for one variant: build what a search would, and run none of it."""

from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate, list_failed
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.database import prebuilt
from pytest_halide_tune.tune.outcome import Built, Compilation
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.gpu_limits import resources_of
from pytest_halide_tune.workload import sizing


def compile_only(
    context: RunContext, host: RunContext, task: Task, folder: Path, training_probes: int = 0
) -> Compilation:
    """`host` is this machine's CPU. A build for it works out the workload's shapes, which schedules depend on."""
    tree, variant, device = context.tree, task.variant, context.device
    context.say("working out the workload")
    cases = CaseFactory.of(host, tree, variant, folder, task.search.seed, needs_manual=False)
    workload = cases.workload_from(task.given).workload
    runs_here = device.target.split("-")[:3] == host.device.target.split("-")[:3]
    builder = replace(context.builder_of(variant), estimates=sizing.changed_estimates(cases.declared, workload.shape))
    inline = plan.needs_inlining(task.search.autoschedulers, builder)
    planned = plan.recipes(replace(task.search, probes=max(task.search.probes, training_probes)), device, inline=inline)
    baselines = Baselines(context.store).of_variant(variant) if planned else []
    alike = (baseline for baseline in baselines if baseline.identity.device.target == device.target)
    accepted = [record.candidate.recipe for baseline in alike for record in baseline.records.values()]

    def build(recipe: Recipe) -> Built | FailedCandidate:
        made = builder.build(recipe)
        if isinstance(made, Failure):
            return FailedCandidate(recipe, made)
        used = resources_of(context, made.candidate.code, workload if runs_here else None)
        return FailedCandidate(recipe, used) if isinstance(used, Failure) else Built(recipe, used)

    context.say(f"building {1 + len(planned)} candidates")
    results = context.executor.map(build, plan.distinct([MANUAL, *planned, *accepted]))
    context.builder_of(variant, for_cpu=True).build(MANUAL)  # The default reference.
    manual, *others = results
    if isinstance(manual, FailedCandidate) and not manual.failure.lacks_manual:
        raise TuneError(f"The manual schedule fails: {explain(manual.failure)}")
    failed_candidates = tuple(result for result in others if isinstance(result, FailedCandidate))
    if others and len(failed_candidates) == len(others):
        raise TuneError(f"Every autoscheduler failed.\n{list_failed(failed_candidates)}")
    prebuilt.record(builder, device, planned)
    return Compilation(tuple(result for result in results if isinstance(result, Built)), failed_candidates)
