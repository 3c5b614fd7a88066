"""Writes each winning schedule as source, and keeps only the files that prove themselves when applied."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_halide_tune import templates
from pytest_halide_tune.candidate import Candidate
from pytest_halide_tune.diagnosis import explain
from pytest_halide_tune.export.choice import contest
from pytest_halide_tune.export.offer import Offer
from pytest_halide_tune.failure import Failure, TuneError
from pytest_halide_tune.generators.front_end import Applied, Order
from pytest_halide_tune.generators.jobs import PluginJob
from pytest_halide_tune.rig import Rig
from pytest_halide_tune.run.workload import describe_shape
from pytest_halide_tune.schedules import fingerprint, printed, source
from pytest_halide_tune.schedules.directives import UnreplayableError
from pytest_halide_tune.search.subject import Trial
from pytest_halide_tune.signature import Estimates
from pytest_halide_tune.units import interval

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

    def withhold(self, suffix: str, reason: str) -> None:
        self.texts.pop(suffix, None)
        self.withheld[suffix] = reason


def draft(rig: Rig, offer: Offer, winner: Candidate, name: str) -> Draft:
    result = Draft(offer, winner, name)
    try:
        _write(rig, result)
    except (UnreplayableError, TuneError) as error:
        for suffix in ("h", "py"):
            result.withhold(suffix, f"it can't be replayed: {error}")
    if not offer.variant.path.endswith(".py"):
        result.withhold("py", "a C++ generator has no Python pipeline to apply it to")
    return result


def _write(rig: Rig, into: Draft) -> None:
    offer, recipe = into.offer, into.winner.recipe
    rig.builder.describe(rig.tree, offer.variant.path)
    anatomy = rig.builder.anatomy(rig.tree, Order(offer.variant, rig.device.target, recipe.schedule))
    if isinstance(anatomy, Failure):
        raise UnreplayableError(explain(anatomy))
    schedule = printed.replayable(recipe.edited, into.winner.schedule, anatomy)
    values = {"name": into.name, "recipe": str(recipe), "variant": offer.name, "workload": describe_shape(offer.shape)}
    values |= {"device": rig.device.name, "target": rig.device.target}
    values |= {"fingerprint": anatomy.algorithm, "counters": fingerprint.COUNTERS}
    for suffix, write in (("h", source.as_cpp), ("py", source.as_python)):
        into.texts[suffix] = templates.render("export", f"schedule.{suffix}", body=write(schedule, anatomy), **values)


def compile_headers(rig: Rig, drafts: Sequence[Draft]) -> None:
    """All in one go, since Halide.h takes seconds. If that fails, in halves, to find which is at fault."""
    if not (drafts := [one for one in drafts if "h" in one.texts]):
        return
    files = {f"{one.name}.h": one.texts["h"] for one in drafts}
    files["replay.cpp"] = templates.render("export", "replay.cpp", names=[one.name for one in drafts])
    try:
        compiled = rig.executor.run(PluginJob(files, "replay.cpp"), rig.builder.shared_limits)
    except TuneError as error:
        for one in drafts:
            one.withhold("h", f"it can't be checked: {error}")
        return
    if isinstance(compiled, bytes):
        plugin = Path(tempfile.mkdtemp(dir=rig.executor.scratch), "replay.so")
        plugin.write_bytes(compiled)
        for one in drafts:
            one.plugin = plugin
    elif len(drafts) == 1:
        drafts[0].withhold("h", f"it does not compile: {explain(compiled)}")
    else:
        compile_headers(rig, drafts[: len(drafts) // 2])
        compile_headers(rig, drafts[len(drafts) // 2 :])


def check(rig: Rig, one: Draft, trial: Trial, is_right: Callable[[Candidate], Failure | None]) -> None:
    offer, declared = one.offer, rig.runner.signature(one.winner.code)
    estimates: Estimates = {
        argument.name: argument.estimate for argument in declared.arguments if argument.estimate is not None
    }
    order = Order(offer.variant, rig.device.target, one.winner.recipe.schedule, {}, estimates)

    def build(suffix: str) -> Candidate | Failure:
        applied = Applied(python=one.texts["py"]) if suffix == "py" else Applied(plugin=one.plugin, name=one.name)
        return rig.builder.apply(rig.tree, order, one.winner.recipe, applied)

    suffixes = list(one.texts)
    for suffix, replayed in zip(suffixes, rig.executor.map(build, suffixes), strict=True):
        if isinstance(replayed, Failure):
            one.withhold(suffix, f"its replay fails: {explain(replayed)}")
        elif replayed.code == one.winner.code:
            continue
        elif failure := is_right(replayed):
            one.withhold(suffix, f"its replay fails: {explain(failure)}")
        elif (
            raced := contest(rig, replayed, one.winner, lambda: trial.workload, offer.shape, offer.include_transfers)
        ).is_slower:
            one.withhold(suffix, f"its replay takes {interval(raced.ratio)} as long as the winner")
