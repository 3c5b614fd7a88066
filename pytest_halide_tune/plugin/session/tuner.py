"""What the `halide_tune` fixture gives: turns a test's call into a task, and keeps what came of it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError, explain_error
from pytest_halide_tune.compile.externs import files_among
from pytest_halide_tune.compile.recipe import with_cost_model
from pytest_halide_tune.devices.device import Device
from pytest_halide_tune.export import export_input
from pytest_halide_tune.export.export_input import ExportInput
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.gate.decision import Remarks
from pytest_halide_tune.gate.obsolete import CALL_MARK
from pytest_halide_tune.plugin.collection.usage import Usage
from pytest_halide_tune.plugin.collection.variants import ItemVariant, Variants
from pytest_halide_tune.plugin.options import knobs
from pytest_halide_tune.plugin.options.per_generator import Line, select
from pytest_halide_tune.plugin.options.rootdir import is_a_guess
from pytest_halide_tune.plugin.options.settings import Settings
from pytest_halide_tune.plugin.output import rerun_commands, terminal
from pytest_halide_tune.plugin.output.annotations import pointed_at_the_func
from pytest_halide_tune.plugin.public import TuneResult
from pytest_halide_tune.plugin.session import bisecting
from pytest_halide_tune.report import messages
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.retrain.sampling import TrainingVariant
from pytest_halide_tune.store.store import DEFAULT_FOLDER, Store
from pytest_halide_tune.tune.compile_only import compile_only
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.tune.tune import searched, tune
from pytest_halide_tune.verify.cases import WorkloadSpec
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant


class NoResult(BaseException):
    """Ends a test that has no result to go on with. Like pytest's own outcomes, `except Exception` lets it by."""


@dataclass
class Shared:
    """What the session lends to every test's tuner."""

    settings: Settings
    variants: Variants
    usage: Usage = field(default_factory=Usage)
    # This machine's CPU, with --halide-compile-only.
    host: Device | None = None
    # For the tests to fill, with --halide-retrain and --halide-export.
    training_variants: list[TrainingVariant] | None = None
    export_inputs: list[ExportInput] | None = None
    # For a variant whose baselines spell its parameters otherwise: by its repr, their variant.
    spellings: dict[str, Variant] = field(default_factory=dict)

    def stored_as(self, of: ItemVariant) -> Variant:
        return self.spellings.get(repr(of.variant), of.variant)


class Tuner:
    def __init__(self, item: pytest.Item, of: ItemVariant, context: RunContext, shared: Shared) -> None:
        self.entries: list[Entry] = []
        # Of a search that ran ahead of the item.
        self.search_notes: Sequence[str] = ()
        self.generator = (of.variant.path, of.generator.base or of.variant.generator)
        self._item = item
        self._of = of
        self._context = context
        self._shared = shared

    def __call__(
        self,
        *,
        inputs: Mapping[str, Any] | None = None,
        reference: Callable[..., Any] | None = None,
        estimates: Mapping[str, Any] | None = None,
        sizes: Sequence[Mapping[str, Any]] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> TuneResult:
        """Returns even on a regression; the test fails once its body is done."""
        __tracebackhide__ = True
        called = {"estimates": estimates, "sizes": sizes, "rtol": rtol, "atol": atol}
        keywords = self._of.keywords | {name: value for name, value in called.items() if value is not None}
        call = f"{CALL_MARK}{len(self.entries) + 1}" if self.entries else ""
        entry = Entry(self._item.name + call, self._of.variant.path, self._of.generator.line, None, Remarks())
        usage = None if self.entries else self._shared.usage.amounts.get(self._item.nodeid)
        entry = replace(entry, variant=self._shared.stored_as(self._of), test=self._of.test + call, usage=usage)
        self._context.builder.forget()
        try:
            task = self._task(keywords, inputs, reference, call)
            with self._context.executor.progress.following(entry.name):
                if self._shared.settings.bisect:
                    bisecting.bisect_into(self._shared.settings.bisect, self._context, task, entry.name)
                elif self._shared.host:
                    entry = self._compile(entry, task, self._shared.host)
                else:
                    entry = self._tune(entry, task)
        except (TuneError, OSError) as error:
            problem = f"{entry.name}: {explain_error(error)}"
            self.entries.append(replace(entry, remarks=Remarks([problem])))
            raise terminal.failure(problem) from None
        if entry.outcome is None:
            self.entries.append(entry)
            raise NoResult
        self.entries.append(replace(entry, outcome=entry.outcome.thinned(task.gate.variants_in_run)))
        return TuneResult(entry.outcome)

    def search_ahead(self) -> Sequence[str]:
        """As a call with no arguments would search. Gives the notes."""
        with tempfile.TemporaryDirectory(dir=self._context.executor.scratch) as folder:
            return searched(self._context, self._task(self._of.keywords, None, None, ""), Path(folder)).result.notes

    def _compile(self, entry: Entry, task: Task, host: Device) -> Entry:
        training = self._shared.settings.training
        probes = training.batches * training.probes if training else 0
        with tempfile.TemporaryDirectory(dir=self._context.executor.scratch) as folder:
            built = compile_only(self._context, self._context.on(host), task, Path(folder), probes)
        notes = messages.describe_failed_candidates(
            built.failed_candidates, rerun_commands.for_item(self._item), verbose=self._verbose
        )
        return replace(entry, compilation=built, remarks=Remarks(warnings=self._context.news(), notes=notes))

    def _tune(self, entry: Entry, task: Task) -> Entry:
        shared, again = self._shared, rerun_commands.for_item(self._item)
        folder, all_prepared = Path(tempfile.mkdtemp(dir=self._context.executor.scratch)), list[PreparedVariant]()
        search = ""
        try:
            outcome = tune(self._context, task, folder, all_prepared.append)
            search = outcome.search
        finally:
            if shared.training_variants is not None and all_prepared:
                trained = with_cost_model(gpu=self._context.device.is_gpu)
                bare = replace(task, given=WorkloadSpec())
                variant = TrainingVariant(entry.name, all_prepared[0], bare, trained, again.repeat, search)
                shared.training_variants.append(variant)
            elif shared.export_inputs is None or not export_input.is_the_users_own(task):
                shutil.rmtree(folder, ignore_errors=True)
        if shared.export_inputs is not None:
            shared.export_inputs.append(export_input.from_run(all_prepared[0], task, outcome))
        remarks = messages.compose(outcome, task.gate, again, verbose=self._verbose)
        remarks.notes += self.search_notes
        remarks.notes += messages.profiles(outcome) if task.profile else []
        return pointed_at_the_func(replace(entry, outcome=outcome, remarks=remarks), self._context.tree)

    @property
    def _verbose(self) -> bool:
        return self._item.config.get_verbosity() > 0

    def _task(self, keywords: dict[str, Any], inputs: Any, reference: Any, call: str) -> Task:
        of, settings = self._of, self._shared.settings.overridden(keywords)
        estimates, sizes = keywords.get("estimates", {}), keywords.get("sizes")
        if not isinstance(estimates, Mapping):
            raise TuneError(f"estimates takes a dict from arguments' names to shapes or values, not {estimates!r}.")
        if sizes is not None and not (isinstance(sizes, Sequence) and all(isinstance(size, Mapping) for size in sizes)):
            raise TuneError(f"sizes takes a list of dicts from arguments' names to shapes, not {sizes!r}.")
        if not isinstance(inputs := {} if inputs is None else inputs, Mapping):
            raise TuneError(f"inputs takes a dict from the inputs' names to their values, not {type(inputs).__name__}.")
        lines = settings.per_generator

        def configured(some: list[Line]) -> dict[str, Any]:
            return {line.argument: line.value for line in select(some, of.generator, of.variant.params)}

        files = {
            name: self._item.path.parent / value
            for name, value in inputs.items()
            if isinstance(value, str | os.PathLike)
        }
        if sizes is None:
            sizes = [line.value for line in select(lines.sizes, of.generator, of.variant.params)]
        given = WorkloadSpec(
            inputs={**configured(lines.input), **inputs, **files},
            reference=reference,
            estimates={**configured(lines.estimates), **estimates},
            sizes=sizes,
            tolerance=settings.tolerance,
            optional=self._shared.variants.optional([*lines.input, *lines.estimates]),
        )
        factor = self._shared.usage.budget_factors.get(self._item.nodeid, 1)
        search = replace(
            settings.search,
            recipes=of.preset_recipes,
            budget=factor * settings.search.budget,
            edits=round(factor * settings.search.edits),
            is_weighed=self._item.nodeid in self._shared.usage.budget_factors,
            knobs=knobs.fitted(settings.configured_knobs | settings.knobs, keywords.get("knobs", {}), of.generator),
        )
        configuration = of.generator.configuration(of.variant.params)
        task = Task(of.variant, of.params, of.test + call, of.ad_hoc, given, search, settings.gate, configuration)
        self._require_its_files(task)
        return replace(task, profile=settings.profile, stored_as=self._shared.stored_as(of))

    def _require_its_files(self, task: Task) -> None:
        """Neither would stop the run, which would then gate other code than was meant, or against nothing."""
        tree, variant, config = self._context.tree, task.variant, self._item.config
        for name in files_among(tree.extras_of(variant).externs):
            if not tree.locate(name).is_file():
                raise TuneError(f"halide_externs names {name}, and there is no file {tree.locate(name)}.")
        if (
            not is_a_guess(config)
            or task.gate.update
            or task.gate.revision
            or Baselines(self._context.store).paths_of(variant)
        ):
            return
        for folder in Path(variant.path).parents[:-1]:
            there = replace(variant, path=os.path.relpath(variant.path, folder))
            if Baselines(store := Store(tree.locate(str(folder / DEFAULT_FOLDER)))).paths_of(there):
                raise TuneError(
                    f"Its baseline is in {store.folder}, and this run's store is {self._context.store.folder}. Add "
                    f"--rootdir={store.folder.parent} to race it, or --halide-update to start a baseline here."
                )

    def verdict_on_the_test(self) -> str:
        """Why the test fails although every call returned. Empty if it does not."""
        return "\n\n".join(
            f"{entry.name}: " + "\n".join(entry.remarks.problems)
            for entry in self.entries
            if entry.outcome and entry.remarks.problems
        )
