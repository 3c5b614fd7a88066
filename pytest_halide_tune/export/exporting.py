"""The whole export: choose, merge, check what was merged, and only then replace the last export."""

import importlib.metadata
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pytest_halide_tune.common import dates, digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.export import (
    checking,
    dispatch,
    export_plan,
    folder,
    library,
    manifest,
    rebuilding,
    schedule_files,
)
from pytest_halide_tune.export.dispatch import Dispatcher, Member
from pytest_halide_tune.export.export_input import ExportInput
from pytest_halide_tune.export.export_plan import ExportPlan
from pytest_halide_tune.export.schedule_files import ScheduleFiles
from pytest_halide_tune.frontend import targets
from pytest_halide_tune.verify.context import RunContext

# The inputs that were tuned on one kind of device, which the context runs.
Batch = tuple[RunContext, Sequence[ExportInput]]


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: dict[str, Any]
    was_up_to_date: bool
    notes: tuple[str, ...]


def export(batches: Sequence[Batch], destination: Path) -> Export:
    """Raises `TuneError`, and leaves `destination` as it was, if anything is wrong."""
    destination = destination.resolve()
    earlier = folder.earlier_manifest(destination)
    if not any(export_inputs for _, export_inputs in batches):
        raise TuneError("There is no variant to export.")
    notes = [note for _, export_inputs in batches for export_input in export_inputs for note in export_input.notes]
    by_variant = _by_variant(batches)
    inputs = digest.of_values(
        importlib.metadata.version("pytest-halide-tune"),
        folder.LAYOUT,
        sorted(_inputs(context, export_input) for context, export_inputs in batches for export_input in export_inputs),
        [
            max(export_inputs, key=lambda export_input: export_input.date).algorithm
            for some in by_variant
            for _, export_inputs in some
        ],
    )
    if earlier and earlier.get("inputs") == inputs and folder.is_intact(destination, earlier):
        return Export(destination, earlier, True, tuple(notes))

    planned = [_plan(some) for some in by_variant]
    export_plans = {member.name: some for member, some in planned}
    dispatchers = dispatch.dispatchers([member for member, _ in planned])
    every = [other for some in export_plans.values() for other in some]
    context, runtime = every[0].context, _runtime(every, notes)
    drafts = schedule_files.generate_all(every)
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as staging:
        new = Path(staging)
        context.say(f"merging {len(planned)} variants")
        library.write(context.executor, context.store.objects, new, dispatchers, runtime)
        generators = {
            dispatcher.generator: manifest.of_generator(
                dispatcher,
                [_finish(new, dispatcher, member, export_plans[member.name], drafts) for member in dispatcher.members],
            )
            for dispatcher in dispatchers
        }
        head = {"date": dates.now(), "commit": context.revisions.head(), "device": asdict(context.device_kind)}
        sealed = folder.seal(new, head | {"inputs": inputs, "generators": generators})
        notes += folder.install(new, destination)
    return Export(destination, sealed, False, tuple(notes))


def _inputs(context: RunContext, export_input: ExportInput) -> str:
    """What is built for a tuned or an unchecked candidate depends on today's sources."""
    if export_input.tuned:
        recipes = [MANUAL, export_input.tuned.recipe]
    else:
        recipes = [MANUAL] if rebuilding.is_unchecked(context.inspector, export_input.first) else []
    today = []
    for recipe in recipes:
        try:
            today.append(context.builder_of(export_input.variant).key(recipe))
        except TuneError as error:
            today.append(str(error))
    settings = [
        export_input.configuration,
        export_input.workload,
        export_input.include_transfers,
        export_input.tolerance,
        export_input.algorithm,
    ]
    return digest.of_values(
        context.device_kind, export_input.variant, export_input.manual, export_input.tuned, settings, today
    )


def _by_variant(batches: Sequence[Batch]) -> list[list[Batch]]:
    """A preset, a default and a test can each lead to the same values, and a dispatcher can go only one way."""
    found: dict[str, dict[int, list[ExportInput]]] = defaultdict(lambda: defaultdict(list))
    numbered = [(export_input, index) for index, (_, some) in enumerate(batches) for export_input in some]
    for export_input, index in sorted(numbered, key=lambda pair: pair[0].name):
        configuration = export_input.configuration
        key = digest.of_values(export_input.variant.path, configuration.generator, configuration.typed)
        found[key][index].append(export_input)
    return [[(batches[index][0], export_inputs) for index, export_inputs in some.items()] for some in found.values()]


def _plan(batches: Sequence[Batch]) -> tuple[Member, list[ExportPlan]]:
    export_plans = sorted((export_plan.plan(*batch) for batch in batches), key=lambda other: other.machine.rank)
    export_inputs = [export_input for _, some in batches for export_input in some]
    latest, first = max(export_inputs, key=lambda export_input: export_input.date), export_inputs[0]
    taken = [
        other.context.inspector.declared(schedule.candidate.code).arguments
        for other in export_plans
        for schedule in other.schedules
    ]
    if len({tuple(map(str, arguments)) for arguments in taken}) > 1:
        raise TuneError(f"The schedules of {first.name} take different arguments. Run each with --halide-update.")
    for planned in export_plans[:-1]:
        checking.has_the_algorithm_of(planned, export_plans[-1])
        checking.against_another_device(planned, export_plans[-1])
    routings = tuple(other.routing for other in export_plans)
    member = Member(first.name, first.variant.path, latest.configuration, taken[0], routings)
    for planned, routing in zip(export_plans, routings, strict=True):
        if (function := latest.configuration.function) and routing not in member.routings_for_its_library:
            backend = routing.machine.backend
            planned.notes.append(
                f"the code for {backend} does not serve {function.name}(), whose callers expect results on the host. "
                f"Call the {dispatch.PREFIX} function, or add {backend} to the library's FEATURES"
            )
    return member, export_plans


def _runtime(export_plans: Sequence[ExportPlan], notes: list[str]) -> str:
    """One for all their devices, and with no instruction that an old processor lacks."""
    own: dict[str, set[str]] = defaultdict(set)
    for other in export_plans:
        own[other.context.device.target] |= {schedule.candidate.code.runtime for schedule in other.schedules}
    for planned in export_plans:
        context, variant = planned.context, planned.export_input.variant
        with suppress(TuneError):
            if all(
                names == {context.builder.pipelines.runtime(context.tree, variant, target)}
                for target, names in own.items()
            ):
                return context.builder.pipelines.runtime(context.tree, variant, targets.generic_target(sorted(own)))
    (first, *others) = sorted(name for names in own.values() for name in names)
    if others:
        raise TuneError(
            "These were built by different versions of Halide, or by one that is no longer at hand, so no one runtime "
            "suits them. Export them apart, or if they all use one now, run with --halide-update."
        )
    notes.append(
        "The Halide that built these is not at hand, so the library has its stored runtime, which may crash on an "
        "older processor. Run with --halide-update to mend that."
    )
    return first


def _finish(
    new: Path,
    dispatcher: Dispatcher,
    member: Member,
    export_plans: Sequence[ExportPlan],
    drafts: Sequence[ScheduleFiles],
) -> manifest.Entry:
    """Checks one variant in the merged library, and writes those of its schedule files that prove themselves."""
    described = []
    for other, routing in zip(export_plans, member.routings, strict=True):
        context, workloads = other.context, []
        context.say(f"checking {member.name} in the merged library")
        merged = library.as_candidate(context.runner.linker, new, dispatcher, member, routing)
        for winner in other.winners:
            draft = next((files for files in drafts if files.winner is winner), None)
            with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
                case = winner.export_input.case(Path(work), winner.candidate)
                seconds = checking.at_its_workload(context, winner, case, merged)
                files = schedule_files.write_verified(draft, case, new) if draft else []
            workloads.append(manifest.of_workload(winner, seconds, files, draft.withheld if draft else {}))
        described.append(manifest.of_target(other, routing, workloads, checking.at_other_shapes(other, merged)))
    return manifest.of_variant(dispatcher, member, described, reads_outputs=any(map(_may_read_outputs, export_plans)))


def _may_read_outputs(planned: ExportPlan) -> bool:
    """Or leave part of them unwritten. Only today's generator can show that it does not."""
    context, export_input = planned.context, planned.export_input
    if not export_input.is_todays(context):
        return True
    model = context.builder_of(export_input.variant).any_model
    return model is None or any(
        func.extern_function or any("undef" in value for stage in func.stages for value in stage.values)
        for func in model.funcs
    )
