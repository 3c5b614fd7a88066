"""The whole export: choose, merge, check what was merged, and only then replace the last export."""

import importlib.metadata
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pytest_halide_tune.build.recipe import MANUAL
from pytest_halide_tune.common import dates, digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.export import checking, dispatch, edition, folder, library, manifest, rebuilding, schedule_files
from pytest_halide_tune.export.dispatch import Dispatcher, Member
from pytest_halide_tune.export.edition import Edition
from pytest_halide_tune.export.offer import Offer
from pytest_halide_tune.export.schedule_files import Draft
from pytest_halide_tune.generators import targets
from pytest_halide_tune.verify.context import RunContext

# The offers that were tuned on one kind of device, which the context runs.
Batch = tuple[RunContext, Sequence[Offer]]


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
    if not any(offers for _, offers in batches):
        raise TuneError("There is no variant to export.")
    notes = [note for _, offers in batches for offer in offers for note in offer.notes]
    by_variant = _by_variant(batches)
    inputs = digest.of_values(
        importlib.metadata.version("pytest-halide-tune"),
        folder.LAYOUT,
        sorted(_inputs(context, one) for context, offers in batches for one in offers),
        [max(offers, key=lambda one: one.date).algorithm for some in by_variant for _, offers in some],
    )
    if earlier and earlier.get("inputs") == inputs and folder.is_intact(destination, earlier):
        return Export(destination, earlier, True, tuple(notes))

    planned = [_plan(some) for some in by_variant]
    editions = {member.name: some for member, some in planned}
    dispatchers = dispatch.dispatchers([member for member, _ in planned])
    every = [one for some in editions.values() for one in some]
    context, runtime = every[0].context, _runtime(every, notes)
    drafts = schedule_files.draft_all(every)
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as staging:
        new = Path(staging)
        context.say(f"merging {len(planned)} variants")
        library.write(context, new, dispatchers, runtime)
        generators = {
            one.generator: manifest.of_generator(
                one, [_finish(new, one, member, editions[member.name], drafts) for member in one.members]
            )
            for one in dispatchers
        }
        head = {"date": dates.now(), "commit": context.revisions.head(), "device": asdict(context.device_kind)}
        sealed = folder.seal(new, head | {"inputs": inputs, "generators": generators})
        notes += folder.install(new, destination)
    return Export(destination, sealed, False, tuple(notes))


def _inputs(context: RunContext, offer: Offer) -> str:
    """What is built for a tuned or an unchecked candidate depends on today's sources."""
    today: list[object] = []
    for recipe in (
        (MANUAL, offer.tuned.recipe) if offer.tuned else [MANUAL] * rebuilding.is_unchecked(context, offer.first)
    ):
        try:
            request = context.builder.pipelines.request_for(context.tree, offer.variant, recipe, context.device.target)
            today.append(context.builder.pipelines.key(context.tree, request))
        except TuneError as error:
            today.append(str(error))
    settings = [offer.configuration, offer.workload, offer.include_transfers, offer.tolerance, offer.algorithm]
    return digest.of_values(context.device_kind, offer.variant, offer.manual, offer.tuned, settings, today)


def _by_variant(batches: Sequence[Batch]) -> list[list[Batch]]:
    """A preset, a default and a test can each lead to the same values, and a dispatcher can go only one way."""
    found: dict[str, dict[int, list[Offer]]] = defaultdict(lambda: defaultdict(list))
    numbered = [(offer, index) for index, (_, offers) in enumerate(batches) for offer in offers]
    for offer, index in sorted(numbered, key=lambda pair: pair[0].name):
        key = digest.of_values(offer.variant.path, offer.configuration.generator, offer.configuration.typed)
        found[key][index].append(offer)
    return [[(batches[index][0], offers) for index, offers in some.items()] for some in found.values()]


def _plan(batches: Sequence[Batch]) -> tuple[Member, list[Edition]]:
    editions = sorted((edition.plan(*one) for one in batches), key=lambda one: one.machine.rank)
    offers = [offer for _, some in batches for offer in some]
    latest, first = max(offers, key=lambda one: one.date), offers[0]
    taken = [
        one.context.inspector.declared(each.candidate.code).arguments for one in editions for each in one.schedules
    ]
    if len({tuple(map(str, arguments)) for arguments in taken}) > 1:
        raise TuneError(f"The schedules of {first.name} take different arguments. Run each with --halide-update.")
    for one in editions[:-1]:
        checking.has_the_algorithm_of(one, editions[-1])
        checking.against_another_device(one, editions[-1])
    routings = tuple(one.routing for one in editions)
    member = Member(first.name, first.variant.path, latest.configuration, taken[0], routings)
    for one, routing in zip(editions, routings, strict=True):
        if (function := latest.configuration.function) and routing not in member.routings_for_its_library:
            backend = routing.machine.backend
            one.notes.append(
                f"the code for {backend} does not serve {function.name}(), whose callers expect results on the host. "
                f"Call the {dispatch.PREFIX} function, or add {backend} to the library's FEATURES"
            )
    return member, editions


def _runtime(editions: Sequence[Edition], notes: list[str]) -> str:
    """One for all their devices, and with no instruction that an old processor lacks."""
    own: dict[str, set[str]] = defaultdict(set)
    for one in editions:
        own[one.context.device.target] |= {each.candidate.code.runtime for each in one.schedules}
    for one in editions:
        context, variant = one.context, one.winners[0].offer.variant
        with suppress(TuneError):
            if all(
                names == {context.builder.runtimes.get(context.tree, variant, target)} for target, names in own.items()
            ):
                return context.builder.runtimes.get(context.tree, variant, targets.plainest(sorted(own)))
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
    new: Path, dispatcher: Dispatcher, member: Member, editions: Sequence[Edition], drafts: Sequence[Draft]
) -> manifest.Entry:
    """Checks one variant in the merged library, and writes those of its schedule files that prove themselves."""
    described = []
    for one, routing in zip(editions, member.routings, strict=True):
        context, workloads = one.context, []
        context.say(f"checking {member.name} in the merged library")
        merged = library.as_candidate(context, new, dispatcher, member, routing)
        for winner in one.winners:
            draft = next((each for each in drafts if each.winner is winner), None)
            with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
                case = winner.offer.case(Path(work), winner.candidate)
                seconds = checking.at_its_workload(context, winner, case, merged)
                files = schedule_files.write_proven(draft, case, new) if draft else []
            workloads.append(manifest.of_workload(winner, seconds, files, draft.withheld if draft else {}))
        described.append(manifest.of_target(one, routing, workloads, checking.at_other_shapes(one, merged)))
    return manifest.of_variant(dispatcher, member, described)
