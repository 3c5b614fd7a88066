"""What a variant brings to an export, whether from this run or from the store."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.gate.baselines import Baseline
from pytest_halide_tune.gate.decision import GATED
from pytest_halide_tune.generators.variant import Configuration, Variant
from pytest_halide_tune.pipeline.signature import ArgumentKind, Estimates, Signature, Span, with_estimates
from pytest_halide_tune.run.workload import Workload, describe_shape
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.tuning.outcome import Outcome
from pytest_halide_tune.tuning.task import Task
from pytest_halide_tune.verify import workloads
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.examination import fault_on_other_data
from pytest_halide_tune.verify.subject import Case, Subject


@dataclass(frozen=True)
class Offer:
    variant: Variant
    configuration: Configuration
    manual: Candidate | None
    tuned: Candidate | None
    shape: Signature
    include_transfers: bool
    # For the manifest: the test of this run, or the date and commit of a baseline's acceptance.
    origin: dict[str, str | None]
    # Makes the workload, and the right answer for a candidate, in a folder that is cleared afterwards.
    case: Callable[[Path, Candidate], Case]
    tolerance: Tolerance
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.variant.path}::{self.variant}"

    @property
    def workload(self) -> str:
        return describe_shape(self.shape)

    @property
    def codes(self) -> list[str]:
        return [one.code.pipeline for one in (self.manual, self.tuned) if one]

    @property
    def date(self) -> str:
        """Of its acceptance. Those of one run all have none."""
        return self.origin.get("date") or ""

    def data(self, folder: Path) -> Workload:
        candidate = self.manual or self.tuned
        assert candidate
        return self.case(folder, candidate).workload


@dataclass(frozen=True)
class Likeness:
    is_alike: bool


def from_run(subject: Subject, task: Task, outcome: Outcome) -> Offer:
    """The workload is made again when it is needed, unless it holds the user's own data or answer."""
    context, shape, kept = (
        subject.context,
        subject.raced.workload.shape,
        subject.raced if is_the_users_own(task) else None,
    )
    given = replace(task.given, inputs={}, reference=None, sizes=())
    seed, variant = task.search.seed, task.variant

    def case(folder: Path, _: Candidate) -> Case:
        return kept or CaseFactory.of(context, context.tree, variant, folder, seed).from_given(given)

    manual, tuned = (row.candidate if (row := outcome.row(role)) else None for role in GATED)
    assert task.configuration
    origin = {"from": "run", "test": task.test or None}
    return Offer(
        variant, task.configuration, manual, tuned, shape, task.gate.include_transfers, origin, case, subject.tolerance
    )


def is_the_users_own(task: Task) -> bool:
    return bool(task.given.inputs) or task.given.reference is not None


def from_baseline(context: RunContext, baseline: Baseline) -> Offer:
    """The store holds no data, so the inputs are seeded, and the right answer is what the accepted code gives."""
    variant, records = baseline.identity.variant, baseline.records
    if baseline.configuration is None:
        raise TuneError(
            f"The baseline of {baseline.identity} is from before exports, and lacks the generator's defaults. "
            "Add --halide-update once to the pytest run that made it."
        )
    if not all(context.builder.has(record.candidate.code) for record in records.values()):
        raise TuneError(
            f"The objects of {baseline.identity} are gone from the store. The pytest run that made them builds them "
            "again, and with --halide-export=DIR it exports them too."
        )
    first, last = next(iter(records.values())), max(records.values(), key=lambda one: one.history[-1].date)
    if len({record.conditions.workload for record in records.values()}) > 1:
        raise TuneError(f"Manual and tuned of {baseline.identity} have different workloads. Run with --halide-update.")
    code = first.candidate.code
    shape = _shape_from(first.conditions.workload, context.runner.signature(code))
    origin = {"from": "baseline", "date": last.history[-1].date, "commit": last.history[-1].commit}
    tolerance = Tolerance(baseline.rtol, baseline.atol)
    # Those of one run were verified against one reference.
    outdated = [
        role
        for role, one in records.items()
        if one.history[-1].date != last.history[-1].date
        and not is_alike(context, variant, tolerance, one.candidate.code, last.candidate.code, shape)
    ]
    manual, tuned = (
        records[role].candidate if role in records.keys() - outdated else None for role in ("manual", "tuned")
    )
    return Offer(
        variant,
        baseline.configuration,
        manual,
        tuned,
        shape,
        first.conditions.transfers_included,
        origin,
        lambda folder, candidate: seeded_case(context, candidate.code, shape, folder),
        tolerance,
        tuple(
            f"{baseline.identity}: {role} was left out, since what was accepted later gives other outputs."
            for role in outdated
        ),
    )


def is_alike(
    context: RunContext, variant: Variant, tolerance: Tolerance, code: Code, accepted: Code, shape: Signature
) -> bool | None:
    """Whether `code` gives the outputs of `accepted`. None if that does not run at this shape."""
    if (found := context.store.cache.get(Likeness, key := [code, accepted, shape, tolerance])) is None:
        with tempfile.TemporaryDirectory(dir=context.executor.scratch) as folder:
            try:
                case = seeded_case(context, accepted, shape, Path(folder))
            except TuneError:
                return None
            subject = Subject(context, context.tree, variant, {}, tolerance, case)
            ran = subject.run(code, case)
            found = Likeness(not (isinstance(ran, Failure) or ran.wrong or fault_on_other_data(subject, code, ran)))
        context.store.cache.put(key, found)
    return found.is_alike


def seeded_workload(shape: Signature, folder: Path) -> Workload:
    return workloads.save(shape, workloads.fill(shape, {}, 0), folder)


def seeded_case(context: RunContext, code: Code, shape: Signature, folder: Path) -> Case:
    """Raises `TuneError` if the code does not run there."""
    workload = seeded_workload(shape, folder)
    reference = context.verifier.own_outputs(code, workload, Path(tempfile.mkdtemp(dir=folder)))
    return Case(workload, reference, seeded=tuple(one.name for one in shape.of_kind(ArgumentKind.INPUT)))


def _shape_from(workload: str, signature: Signature) -> Signature:
    """The reverse of a `Workload`'s text."""
    estimates: Estimates = {}
    strides = {
        name: tuple(map(int, reversed(text.split(","))))
        for name, text in re.findall(r"(\S+) \w+\[[^]]*\] with strides \((.*?)\)", workload)
    }
    for argument in signature.arguments:
        if argument.kind is ArgumentKind.SCALAR:
            (text,) = re.findall(rf"(?:^|, ){re.escape(argument.name)}=([^,]+)", workload)
            value = (
                text == "True" if argument.type == "bool" else float(text) if "float" in argument.type else int(text)
            )
            estimates[argument.name] = value
        else:
            (text,) = re.findall(rf"(?:^|, ){re.escape(argument.name)} \w+\[(.*?)\]", workload)
            ranges = re.findall(r"(?:(-?\d+):)?(-?\d+)", text)
            estimates[argument.name] = tuple(
                Span(int(low or 0), int(end) - int(low or 0)) for low, end in reversed(ranges)
            )
    arguments = with_estimates(signature, estimates).arguments
    return Signature(tuple(replace(one, strides=strides.get(one.name)) for one in arguments))
