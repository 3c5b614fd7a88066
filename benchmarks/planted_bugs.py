"""The share of planted bugs that verification catches, and how many correct candidates it fails."""

import argparse
import runpy
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from bugs import BUGS, Bug
from workbench import REPOSITORY, example, temporary_context

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS, MANUAL, Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly

REFERENCES = runpy.run_path(str(REPOSITORY / "example_pipelines/references.py"))
EXAMPLES = sorted({"multiscale_loss", *(bug.example for bug in BUGS)})
# The others say nothing of what a candidate computes.
_FOUND_BY_RUNNING = (FailureKind.WRONG, FailureKind.CRASH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("bugs", "correct"))
    parser.add_argument("--device", type=Backend, default=Backend.CPU)
    parser.add_argument("--probes", type=int, default=2)
    parser.add_argument("-k", default="", help="only those whose kind or example holds this text")
    options = parser.parse_args()
    with temporary_context(options.device) as context:
        if options.what == "bugs":
            bugs = [bug for bug in BUGS if options.k in f"{bug.kind} {bug.example}"]
            print(f"caught {sum(is_caught(context, bug) for bug in bugs)} of {len(bugs)}")
        else:
            found = [
                failure for name in EXAMPLES if options.k in name for failure in failures(context, name, options.probes)
            ]
            print(f"failed {sum(map(bool, found))} of {len(found)} correct candidates")


def is_caught(context: RunContext, bug: Bug) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(REPOSITORY / "example_pipelines", Path(folder, "example_pipelines")))
        file = copy / (bug.file or Path(example(bug.example).path).name)
        if file.read_text().count(bug.old) != 1:
            raise SystemExit(f"{bug.kind}: {file.name} does not hold its text once.")
        file.write_text(file.read_text().replace(bug.old, bug.new))
        if bug.without_asserts:
            context = context.on(replace(context.device, target=f"{context.device.target}-no_asserts-no_bounds_query"))
        failure = verdict(subject_of(replace(context, tree=SourceTree(Path(folder))), bug.example, folder), MANUAL)
    if failure and failure.kind not in _FOUND_BY_RUNNING:
        raise SystemExit(f"{bug.kind}: it must build and run, to test anything. {failure}")
    print(f"{'caught' if failure else 'MISSED'}: {bug.kind}. {str(failure or '')[:110]!r}", flush=True)
    return failure is not None


def failures(context: RunContext, name: str, probes: int) -> list[Failure | None]:
    """One for each candidate that builds and fits the workload."""
    suited = tuple(
        autoscheduler.name for autoscheduler in AUTOSCHEDULERS if autoscheduler.suits(gpu=context.device.is_gpu)
    )
    with tempfile.TemporaryDirectory() as folder:
        prepared = subject_of(context, name, folder)
        inline = plan.needs_inlining(suited, prepared.builder)
        planned = plan.recipes(SearchSettings(suited, probes=probes), context.device, inline=inline)
        recipes = [MANUAL, *(plan.cheaper(recipe) or recipe for recipe in planned)]
        found = context.executor.map(lambda recipe: verdict(prepared, recipe), recipes)
    for recipe, failure in zip(recipes, found, strict=True):
        print(f"{name}, {recipe}: {str(failure or 'right')[:200]!r}", flush=True)
    return [failure for failure in found if failure is None or failure.kind in _FOUND_BY_RUNNING]


def subject_of(context: RunContext, name: str, folder: str) -> PreparedVariant:
    cases = CaseFactory.of(context, context.tree, example(name), Path(folder), seed=0)
    return cases.prepared(WorkloadSpec(reference=REFERENCES[name]))


def verdict(prepared: PreparedVariant, recipe: Recipe) -> Failure | None:
    """All that a gated candidate goes through before its race."""
    if isinstance(attempt := prepared.attempt(recipe), FailedCandidate):
        return attempt.failure
    return verify_thoroughly(prepared, attempt.candidate.code, attempt.verification)


if __name__ == "__main__":
    main()
