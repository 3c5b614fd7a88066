"""When manual and an autoscheduled build disagree, a plain build says which is right."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.prepared_variant import PreparedVariant


def plain_code(prepared: PreparedVariant, *, of_manual: bool = False) -> Code | None:
    """For the CPU, with each Func whole."""
    builder = prepared.context.builder_of(prepared.variant, prepared.tree, for_cpu=True)
    build = (recipe := builder.breadth_first(of_manual=of_manual)) and builder.build(recipe)
    return build.candidate.code if isinstance(build, Build) else None


def fault_of_manual(
    prepared: PreparedVariant, manual: Code, failed_candidates: Sequence[FailedCandidate]
) -> Failure | None:
    """It takes two against one, since no two builds agree where a pipeline amplifies rounding."""
    context, case = prepared.context, prepared.raced
    accused = [failed.recipe for failed in failed_candidates if failed.failure.kind is FailureKind.WRONG]
    if not (accused and isinstance(case.reference.oracle, Code) and (plain := plain_code(prepared, of_manual=True))):
        return None
    context.say("two schedules disagree, so building the pipeline in plain loops to see which is right")
    origin = "a plain build of the same definitions on the CPU"
    reference = context.verifier.reference(origin, plain, case.workload, context.runner.limits.seconds)
    if isinstance(reference, Failure):
        return None
    case = replace(case, reference=reference)
    if not (isinstance(failure := prepared.check(manual, case), Failure) and failure.kind is FailureKind.WRONG):
        return None
    for recipe in accused:
        build = prepared.builder.build(recipe)
        if isinstance(build, Build) and not isinstance(prepared.check(build.candidate.code, case), Failure):
            return replace(failure, message=f"{failure.message} The schedule from {recipe} agrees with that.")
    return None
