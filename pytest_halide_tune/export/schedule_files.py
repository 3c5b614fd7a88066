"""Writes each winning schedule as source, and keeps only the files that prove themselves when applied."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common import templates
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.export.choice import contest
from pytest_halide_tune.export.offer import Offer
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.generators.front_end import EXPORTED, Applied
from pytest_halide_tune.generators.installation import Installation
from pytest_halide_tune.generators.jobs import PluginJob
from pytest_halide_tune.pipeline import directives, fingerprint, printed, source
from pytest_halide_tune.pipeline.directives import Schedule, UnreplayableError
from pytest_halide_tune.pipeline.lifting import lift
from pytest_halide_tune.pipeline.model import Model
from pytest_halide_tune.pipeline.rendering import render
from pytest_halide_tune.pipeline.signature import Estimates
from pytest_halide_tune.run.workload import describe_shape
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.subject import Case

FOLDER = "schedules"


@dataclass
class Draft:
    """One variant's files by their suffix, h or py; and why any is withheld."""

    offer: Offer
    winner: Candidate
    name: str
    texts: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    # The compiled header.
    plugin: Path | None = None
    # The Funcs that the files leave with the schedule that the generator gives them.
    kept: tuple[str, ...] = ()

    def withhold(self, suffix: str, reason: str) -> None:
        self.texts.pop(suffix, None)
        self.withheld[suffix] = reason


def draft(context: RunContext, offer: Offer, winner: Candidate, name: str) -> Draft:
    result = Draft(offer, winner, name)
    try:
        _write(context, result)
    except (UnreplayableError, TuneError) as error:
        for suffix in ("h", "py"):
            result.withhold(suffix, f"it can't be replayed: {error}")
    if not context.tree.file_of(offer.variant).endswith(".py"):
        result.withhold("py", "a C++ generator has no Python pipeline to apply it to")
    return result


def _write(context: RunContext, into: Draft) -> None:
    offer, recipe = into.offer, into.winner.recipe
    context.builder.pipelines.generator(context.tree, offer.variant)
    request = context.builder.request_for(context.tree, offer.variant, recipe, context.device.target)
    if isinstance(
        model := context.builder.pipelines.model(context.tree, replace(request, autoscheduler_params={})), Failure
    ):
        raise UnreplayableError(explain(model))
    schedule = _calls_of(into.winner, model)
    into.kept = directives.kept(schedule)
    values: dict[str, object] = {
        "name": into.name,
        "recipe": str(recipe),
        "variant": offer.name,
        "workload": describe_shape(offer.shape),
    }
    values |= {"device": context.device.name, "target": context.device.target}
    values |= {"fingerprint": model.algorithm, "counters": fingerprint.COUNTERS}
    values |= {"changes": list(map(str, into.winner.changes)), "is_manual": recipe.is_manual}
    for suffix, write in (("h", source.as_cpp), ("py", source.as_python)):
        into.texts[suffix] = templates.render("export", f"schedule.{suffix}", body=write(schedule, model), **values)


def _calls_of(winner: Candidate, model: Model) -> Schedule:
    if winner.recipe.edited:
        return directives.from_lines(winner.recipe.edited, model)
    if not winner.recipe.is_manual:
        return printed.parse(winner.schedule, model)
    if (tree := lift(model)) is None:
        raise UnreplayableError("a manual schedule can't be read without a C++ compiler")
    return render(tree)


def compile_headers(context: RunContext, drafts: Sequence[Draft]) -> None:
    by_halide = defaultdict(list)
    for one in (one for one in drafts if "h" in one.texts):
        by_halide[context.builder.pipelines.halide(context.tree, one.offer.variant)].append(one)
    for halide, some in by_halide.items():
        _compile(context, some, halide)


def _compile(context: RunContext, drafts: Sequence[Draft], halide: Installation) -> None:
    """All in one go, since Halide.h takes seconds. If that fails, in halves, to find which is at fault."""
    files = {f"{one.name}.h": one.texts["h"] for one in drafts}
    names = {"names": [one.name for one in drafts], "autoscheduler": EXPORTED}
    files["replay.cpp"] = templates.render("export", "replay.cpp", **names)
    try:
        compiled = context.executor.run(PluginJob(files, "replay.cpp", halide), context.builder.shared_limits)
    except TuneError as error:
        for one in drafts:
            one.withhold("h", f"it can't be checked: {error}")
        return
    if isinstance(compiled, bytes):
        plugin = Path(tempfile.mkdtemp(dir=context.executor.scratch), "replay.so")
        plugin.write_bytes(compiled)
        for one in drafts:
            one.plugin = plugin
    elif len(drafts) == 1:
        drafts[0].withhold("h", f"it does not compile: {explain(compiled)}")
    else:
        _compile(context, drafts[: len(drafts) // 2], halide)
        _compile(context, drafts[len(drafts) // 2 :], halide)


def check(context: RunContext, one: Draft, case: Case, is_right: Callable[[Candidate], Failure | None]) -> None:
    offer, declared = one.offer, context.runner.signature(one.winner.code)
    estimates: Estimates = {
        argument.name: argument.estimate for argument in declared.arguments if argument.estimate is not None
    }
    bare = Recipe(one.winner.recipe.scheduler, knobs=one.winner.recipe.knobs)
    request = context.builder.request_for(context.tree, offer.variant, bare, context.device.target, estimates)

    def build(suffix: str) -> Candidate | Failure:
        applied = Applied(python=one.texts["py"]) if suffix == "py" else Applied(plugin=one.plugin, name=one.name)
        return context.builder.apply(context.tree, request, one.winner.recipe, applied, one.kept)

    suffixes = list(one.texts)
    for suffix, replayed in zip(suffixes, context.executor.map(build, suffixes), strict=True):
        if isinstance(replayed, Failure):
            one.withhold(suffix, f"its replay fails: {explain(replayed)}")
        elif replayed.code == one.winner.code:
            continue
        elif failure := is_right(replayed):
            one.withhold(suffix, f"its replay fails: {explain(failure)}")
        elif (
            raced := contest(context, replayed, one.winner, lambda: case.workload, offer.shape, offer.include_transfers)
        ).is_slower:
            one.withhold(suffix, f"its replay takes {interval(raced.ratio)} as long as the winner")
