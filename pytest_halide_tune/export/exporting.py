"""The whole export: choose, merge, check what was merged, and only then replace the last export."""

import importlib.metadata
import re
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common import dates, digest
from pytest_halide_tune.common.compilers import has_cxx_compiler
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export import dispatch, folder, library, schedule_files
from pytest_halide_tune.export.choice import contest
from pytest_halide_tune.export.dispatch import Dispatcher, Member
from pytest_halide_tune.export.offer import Offer
from pytest_halide_tune.export.schedule_files import Draft
from pytest_halide_tune.gate.statistics import Ratio
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.pipeline.signature import ArgumentKind
from pytest_halide_tune.run.race import Group
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Case, Subject
from pytest_halide_tune.verify.verification import Verification

_TIMING_SECONDS = 0.1
# Merged code is the same code. This much slower, in this many processes in a row, means that something is wrong.
_SUSPECT = (1.25, 3)
_DISPATCH_SECONDS = 2e-6


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: dict[str, Any]
    was_up_to_date: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Winner:
    offer: Offer
    candidate: Candidate
    # Manual's time over tuned's, when there are both.
    speedup: Ratio | None
    member: Member


def export(context: RunContext, offers: Sequence[Offer], destination: Path) -> Export:
    """Raises `TuneError`, and leaves `destination` as it was, if anything is wrong."""
    destination = destination.resolve()
    earlier = folder.earlier_manifest(destination)
    offers, notes = _one_for_each_variant(offers)
    if not offers:
        raise TuneError("There is no variant to export.")
    inputs = digest.of_values(
        importlib.metadata.version("pytest-halide-tune"),
        context.device_kind,
        # Whether a schedule file proves itself depends on today's sources, and on there being a compiler.
        [[_pipeline_today(context, one.variant, one.tuned.recipe), has_cxx_compiler()] for one in offers if one.tuned],
        [[one.variant, one.configuration, one.manual, one.tuned, one.shape, one.include_transfers] for one in offers],
    )
    if earlier and earlier.get("inputs") == inputs and folder.is_intact(destination, earlier):
        return Export(destination, earlier, True, notes)

    winners = {offer.name: _choose(context, offer) for offer in offers}
    codes = {name: winner.candidate.code for name, winner in winners.items()}
    if len({code.runtime for code in codes.values()}) > 1:
        raise TuneError(
            "These were built by different versions of Halide, so no one runtime suits them. "
            "Export them apart, or if they all use one now, run with --halide-update."
        )
    dispatchers = dispatch.dispatchers([winner.member for winner in winners.values()])
    drafts = _draft_schedules(context, list(winners.values()))
    with folder.replacing(destination, earlier) as new:
        context.say(f"merging {len(winners)} variants")
        library.write(context, new, dispatchers, codes)
        generators = {
            one.generator: _describe(
                one, [_finish(context, new, one, winners[m.name], drafts.get(m.name)) for m in one.members]
            )
            for one in dispatchers
        }
        date = dates.now()
        head = {
            "date": date,
            "commit": context.revisions.head(),
            "device": asdict(context.device_kind),
            "inputs": inputs,
        }
        manifest = folder.seal(new, head | {"generators": generators})
    return Export(destination, manifest, False, notes)


def _pipeline_today(context: RunContext, variant: Variant, recipe: Recipe) -> str:
    try:
        return context.builder.pipelines.key(
            context.tree, context.builder.request_for(context.tree, variant, recipe, context.device.target)
        )
    except TuneError as error:
        return str(error)


def _one_for_each_variant(offers: Sequence[Offer]) -> tuple[list[Offer], tuple[str, ...]]:
    """A preset, a default and a test can each lead to the same values, and a dispatcher can go only one way."""
    first: dict[str, Offer] = {}
    notes = [note for offer in offers for note in offer.notes]
    for offer in sorted(offers, key=lambda one: one.name):
        key = digest.of_values(offer.variant.path, offer.configuration.generator, offer.configuration.typed)
        kept = first.setdefault(key, offer)
        if _supersedes(offer, kept):
            first[key] = offer
            notes.append(f"Of two baselines of {offer.name} with different code, the one accepted later was exported.")
        elif kept is not offer:
            notes.append(f"{offer.name} has the same parameters as an earlier {kept.name}, which was exported instead.")
    return list(first.values()), tuple(notes)


def _supersedes(offer: Offer, other: Offer) -> bool:
    """Only one of two tests may have been run since the generator changed."""
    is_same = offer.manual and other.manual and offer.manual.code == other.manual.code
    return not is_same and (offer.origin.get("date") or "") > (other.origin.get("date") or "")


def _choose(context: RunContext, offer: Offer) -> _Winner:
    candidate, speedup = offer.manual or offer.tuned, None
    if (manual := offer.manual) and offer.tuned:
        context.say(f"racing {offer.variant}")
        with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
            raced = contest(
                context,
                manual,
                offer.tuned,
                lambda: offer.case(Path(work), manual).workload,
                offer.shape,
                offer.include_transfers,
            )
        candidate, speedup = offer.tuned if raced.is_slower else offer.manual, raced.ratio
    assert candidate
    member = Member(offer.name, offer.variant.path, offer.configuration, context.runner.arguments(candidate.code))
    return _Winner(offer, candidate, speedup, member)


def _draft_schedules(context: RunContext, winners: list[_Winner]) -> dict[str, Draft]:
    context.say("writing the schedules")
    names: dict[str, _Winner] = {}
    for winner in (one for one in winners if one.candidate is one.offer.tuned):
        name = re.sub(r"[^A-Za-z0-9]+", "_", str(winner.offer.variant).replace("=-", "=m")).strip("_")[:100]
        names[f"{name}_{digest.of_values(winner.offer.name)[:6]}" if name in names else name] = winner
    drafts = context.executor.map(
        lambda name: schedule_files.draft(context, names[name].offer, names[name].candidate, name), names
    )
    schedule_files.compile_headers(context, drafts)
    return {one.offer.name: one for one in drafts}


def _finish(
    context: RunContext, new: Path, dispatcher: Dispatcher, winner: _Winner, draft: Draft | None
) -> dict[str, Any]:
    """Verifies and times one variant in the merged library, and tries its schedule files. Gives its manifest entry."""
    offer, candidate = winner.offer, winner.candidate
    context.say(f"checking {offer.variant} in the merged library")
    with tempfile.TemporaryDirectory(dir=context.executor.scratch) as work:
        case = offer.case(Path(work), candidate)
        subject = Subject(context, context.tree, offer.variant, {}, offer.tolerance, case)

        def fault(code: Code) -> Failure | None:
            return None if isinstance(result := subject.check(code, case), Verification) else result

        merged = library.as_candidate(context, new, dispatcher, winner.member, candidate.code)
        checked = subject.check(merged, case)
        # An earlier release may have accepted it without this check.
        failure = (
            checked
            if isinstance(checked, Failure)
            else context.verifier.unsteadiness(candidate.code, case.workload, checked)
        )
        if failure:
            raise TuneError(f"{offer.name} fails in the merged library: {explain(failure)}")
        seconds = _time(context, offer, case, merged, candidate.code)
        if draft:
            schedule_files.check(context, draft, case, lambda replayed: fault(replayed.code))
    files = {suffix: f"{schedule_files.FOLDER}/{draft.name}.{suffix}" for suffix in draft.texts} if draft else {}
    for suffix, path in files.items():
        assert draft
        (new / path).parent.mkdir(exist_ok=True)
        (new / path).write_text(draft.texts[suffix], encoding="utf-8")
    return {
        "variant": offer.name,
        "params": {one.name: one.value_in(winner.member) for one in dispatcher.parameters},
        "role": "tuned" if candidate is offer.tuned else "manual",
        "schedule": str(candidate.recipe),
        "recipe": msgspec.to_builtins(candidate.recipe),
        "object": candidate.code.pipeline,
        "origin": offer.origin,
        "speedup": winner.speedup and asdict(winner.speedup),
        "seconds": seconds,
        "schedule_files": list(files.values()),
        "withheld": draft.withheld if draft else {},
        "arguments": [
            {"name": one.name, "kind": one.kind.name.lower(), "type": one.type}
            | ({} if one.kind is ArgumentKind.SCALAR else {"region": one.region})
            for one in offer.shape.arguments
        ],
    }


def _time(context: RunContext, offer: Offer, case: Case, merged: Code, alone: Code) -> float:
    for _ in range(_SUSPECT[1]):
        group = Group({"merged": merged, "alone": alone}, _TIMING_SECONDS)
        if isinstance(heat := context.runner.heat([group], case.workload, offer.include_transfers), Failure):
            raise TuneError(f"{offer.name} fails in the merged library: {explain(heat)}")
        ours, theirs = (heat.timings[label].samples for label in group.entrants)
        # Our best, since on a busy machine any one sample may be long.
        if min(ours) < _SUSPECT[0] * statistics.median(theirs) + _DISPATCH_SECONDS:
            return statistics.median(ours)
    raise TuneError(f"{offer.name} is {min(ours) / statistics.median(theirs):.1f} times slower in the merged library.")


def _describe(dispatcher: Dispatcher, variants: list[dict[str, Any]]) -> dict[str, Any]:
    defaults = dispatcher.members[0].configuration.defaults
    return {
        "function": dispatcher.function,
        "parameters": [
            {"name": one.name, "kind": one.kind, "default": defaults.get(one.name)} for one in dispatcher.parameters
        ],
        "arguments": [{"name": one.name, "type": one.type} for one in dispatcher.slots],
        "variants": variants,
    }
