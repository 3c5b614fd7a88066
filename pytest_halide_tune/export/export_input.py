"""What a variant brings to an export, whether from this run or from the store."""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import Algorithm, Candidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.frontend.interface import NO_SCHEDULE
from pytest_halide_tune.frontend.variant import Configuration, Variant
from pytest_halide_tune.gate import algorithms
from pytest_halide_tune.gate.baselines import Baseline, Record
from pytest_halide_tune.gate.decision import GATED
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import ArgumentKind, Estimates, Signature, Span, with_estimates
from pytest_halide_tune.schedule import reduction_order
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.tune.outcome import Outcome
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.comparison import Tolerance
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Case, PreparedVariant
from pytest_halide_tune.verify.verifier import Verifier
from pytest_halide_tune.workload import workload_data
from pytest_halide_tune.workload.workload import Workload, describe_shape, respelled


@dataclass(frozen=True)
class ExportInput:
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
    # None for a baseline before version 5.
    algorithm: Algorithm | None
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.variant.path}::{self.variant}"

    @property
    def workload(self) -> str:
        return describe_shape(self.shape)

    @property
    def codes(self) -> list[str]:
        return [candidate.code.pipeline for candidate in (self.manual, self.tuned) if candidate]

    @property
    def date(self) -> str:
        """Of its acceptance. Those of one run all have none."""
        return self.origin.get("date") or ""

    @property
    def first(self) -> Candidate:
        candidate = self.manual or self.tuned
        assert candidate
        return candidate

    def data(self, folder: Path) -> Workload:
        return self.case(folder, self.first).workload

    def prepared(self, context: RunContext, case: Case) -> PreparedVariant:
        return PreparedVariant(context, context.tree, self.variant, {}, self.tolerance, case)

    def is_todays(self, context: RunContext) -> bool:
        return algorithms.is_todays(context, self.variant, self.algorithm, self.first)

    def has_the_algorithm_of(self, other: "ExportInput", context: RunContext) -> bool:
        if self.algorithm and other.algorithm:
            return self.algorithm.on_device == other.algorithm.on_device
        was_with_it = bool(set(self.codes) & set(other.codes)) or self.date == other.date
        return was_with_it or (self.is_todays(context) and other.is_todays(context))


def from_run(prepared: PreparedVariant, task: Task, outcome: Outcome) -> ExportInput:
    """The workload is made again when it is needed, unless it holds the user's own data or answer.

    The reference's code is kept, since the generator may give another pipeline once the test's fixtures are gone.
    """
    context, shape, reference = prepared.context, prepared.raced.workload.shape, prepared.raced.reference
    kept, variant, seed = prepared.raced if is_the_users_own(task) else None, task.variant, task.search.seed

    def case(folder: Path, _: Candidate) -> Case:
        if kept:
            return kept
        assert isinstance(reference.oracle, Code)
        workload = workload_data.save(shape, workload_data.fill(shape, {}, seed), folder)
        pending = replace(reference, folder=Path(tempfile.mkdtemp(dir=folder)), pending=reference.oracle)
        return replace(prepared.raced, workload=workload, reference=pending)

    manual, tuned = (row.candidate if (row := outcome.row(role)) else None for role in GATED)
    assert task.configuration
    origin = {"from": "run", "test": task.test or None}
    settings = (task.gate.include_transfers, origin, case, prepared.tolerance, algorithms.todays(context, variant))
    return ExportInput(variant, task.configuration, manual, tuned, shape, *settings)


def is_the_users_own(task: Task) -> bool:
    return bool(task.given.inputs) or task.given.reference is not None


def from_baseline(context: RunContext, baseline: Baseline) -> ExportInput:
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
    first = next(iter(records.values()))
    if len({respelled(record.conditions.workload) for record in records.values()}) > 1:
        raise TuneError(f"Manual and tuned of {baseline.identity} have different workloads. Run with --halide-update.")
    code = first.candidate.code
    shape = _shape_from(first.conditions.workload, context.inspector.signature(code))
    configuration, tolerance = baseline.configuration, Tolerance(baseline.rtol, baseline.atol)

    def of_record(role: str, record: Record) -> ExportInput:
        origin = {"from": "baseline", "date": record.history[-1].date, "commit": record.history[-1].commit}
        manual, tuned = (record.candidate if role == gated.value else None for gated in GATED)
        transfers = first.conditions.transfers_included
        return ExportInput(
            variant, configuration, manual, tuned, shape, transfers, origin, case, tolerance, record.algorithm
        )

    def case(folder: Path, candidate: Candidate) -> Case:
        return seeded_case(context.verifier, candidate.code, shape, folder)

    def left_out(role: str, why: str) -> tuple[str]:
        return (f"{baseline.identity}: {role} was left out, since {why}.",)

    by_role = {role: of_record(role, record) for role, record in records.items()}
    if (tuned := by_role.get("tuned")) and not tuned.algorithm and _may_reorder(context, variant, tuned.first):
        why = "it may change the order of a reduction whose result depends on that"
        if "manual" not in by_role:
            raise TuneError(f"{baseline.identity} can't be exported, since {why}. Run with --halide-update.")
        return replace(by_role["manual"], notes=left_out("tuned", why))
    latest = max(by_role.values(), key=lambda export_input: export_input.date)
    for role, export_input in by_role.items():
        if not export_input.has_the_algorithm_of(latest, context):
            return replace(latest, notes=left_out(role, "what was accepted later is another algorithm"))
    return replace(latest, manual=by_role.get("manual", latest).manual, tuned=by_role.get("tuned", latest).tuned)


def _may_reorder(context: RunContext, variant: Variant, tuned: Candidate) -> bool:
    """A schedule in a baseline before version 5 was never checked for that."""
    if tuned.recipe.is_manual and not tuned.recipe.edited:
        return False
    is_suspect = any(re.search(r"\b(atomic|rfactor)\(", line) for line in tuned.schedule)
    with suppress(TuneError):
        model = context.builder_of(variant).model(Recipe(NO_SCHEDULE))
        is_suspect |= isinstance(model, Model) and reduction_order.has_ordered(model)
    return is_suspect and not ((build := algorithms.rebuilt(context, variant, tuned)) and not build.reordering)


def seeded_workload(shape: Signature, folder: Path) -> Workload:
    return workload_data.save(shape, workload_data.fill(shape, {}, 0), folder)


def seeded_case(verifier: Verifier, code: Code, shape: Signature, folder: Path) -> Case:
    """Raises `TuneError` if the code does not run there."""
    workload = seeded_workload(shape, folder)
    reference = verifier.own_outputs(code, workload, Path(tempfile.mkdtemp(dir=folder)))
    return Case(workload, reference, seeded=tuple(buffer.name for buffer in shape.inputs))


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
    return Signature(tuple(replace(argument, strides=strides.get(argument.name)) for argument in arguments))
