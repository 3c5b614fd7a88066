"""--halide-baseline: tunes a git revision's generator, to serve as the earlier code."""

from dataclasses import replace

from pytest_halide_tune.build.candidate import Setback
from pytest_halide_tune.build.programs import is_prebuilt
from pytest_halide_tune.build.recipe import MANUAL
from pytest_halide_tune.common.failure import FailureKind, TuneError
from pytest_halide_tune.gate.decision import GATED, Origin, Role
from pytest_halide_tune.gate.earlier import Earlier
from pytest_halide_tune.search.search import search
from pytest_halide_tune.tuning.task import Task
from pytest_halide_tune.verify import sizing
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.subject import Case, Subject, Verified


def from_revision(cases: CaseFactory, today: Subject, task: Task, revision: str) -> dict[Role, Earlier]:
    """Tune the revision's generator on today's workload. Empty if the variant did not exist then."""
    context = today.context
    context.say(f"building {revision}")
    tree = context.revisions.export(context.revisions.resolve(revision), context.tree)
    try:
        if not tree.locate(task.variant.path).is_file():
            if is_prebuilt(task.variant.path):
                raise TuneError("git does not hold this executable. Name its source file, or use the store's baseline")
            return {}
        catalog = context.builder.describe(tree, task.variant.path)
        namesakes = [one for one in catalog.generators if one.name == task.variant.generator]
        if not any(set(task.variant.params) <= set(one.parameters) for one in namesakes):
            return {}
        then = CaseFactory.of(context, tree, task.variant, cases.folder, cases.seed)
        workload = today.raced.workload
        if difference := then.declared.difference(workload.shape):
            raise TuneError(difference)
        # Its own reference, since the algorithm may have been edited since.
        raced = Case(workload, then.default_reference(workload))
        estimates = sizing.changed_estimates(then.declared, workload.shape)
        return _tune(replace(today, tree=tree, estimates=estimates, raced=raced, required=()), task)
    except TuneError as error:
        return dict.fromkeys(GATED, Earlier(Origin.REVISION, None, obstacle=f"at {revision}: {error}"))


def _tune(subject: Subject, task: Task) -> dict[Role, Earlier]:
    found = {}
    manual = subject.attempt(MANUAL)
    if isinstance(manual, Setback) and manual.failure.kind is not FailureKind.NO_MANUAL:
        raise TuneError(f"the manual schedule fails: {manual.failure}")
    result = search(subject, task.search, None, task.gate.include_transfers)
    for role, verified in zip(GATED, (manual, next(iter(result.finalists), None)), strict=True):
        if isinstance(verified, Verified):
            if leaks := subject.context.revisions.leaks(verified.sources, subject.tree):
                raise TuneError(
                    f"the generator still reads today's {leaks[0]}. Make its folder importable through pytest's "
                    "pythonpath setting, not an editable install or an absolute path"
                )
            found[role] = Earlier(Origin.REVISION, verified.candidate)
    return found
