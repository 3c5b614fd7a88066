"""Writes each winning schedule as source, and keeps only the files that prove themselves when applied."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_halide_tune.common import digest, templates
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.common.text import c_string
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.export.choice import race_pair
from pytest_halide_tune.export.export_plan import ExportPlan, Winner
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.frontend.installation import Installation
from pytest_halide_tune.frontend.interface import EXPORTED, ScheduleFile
from pytest_halide_tune.frontend.jobs import PluginJob
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.ir import fingerprint
from pytest_halide_tune.schedule import directives, printing
from pytest_halide_tune.schedule.directives import UnreplayableError
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import Case
from pytest_halide_tune.workload.workload import describe_shape

FOLDER = "schedules"
NO_PYTHON = "a C++ generator has no Python pipeline to apply it to"


@dataclass
class ScheduleFiles:
    """One winner's files by their suffix, h or py; and why any is withheld."""

    context: RunContext
    winner: Winner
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


def generate_all(export_plans: Sequence[ExportPlan]) -> list[ScheduleFiles]:
    """For each tuned winner. Each variant's first has its plain name."""
    context, drafts = export_plans[0].context, dict[str, ScheduleFiles]()
    context.say("writing the schedules")
    for export_plan in export_plans:
        # Nobody can apply a schedule file to a generator that Inductor writes.
        if inductor.kernel_at(context.tree.locate(export_plan.export_input.variant.path)):
            continue
        for winner in (winner for winner in export_plan.winners if winner.role == "tuned"):
            export_input = winner.export_input
            name = re.sub(r"[^A-Za-z0-9]+", "_", str(export_input.variant).replace("=-", "=m")).strip("_")[:100]
            if name in drafts:
                name += "_" + digest.of_values(export_input.name, export_input.workload, export_plan.machine.target)[:6]
            drafts[name] = ScheduleFiles(export_plan.context, winner, name)
    context.executor.map(_draft, drafts.values())
    by_halide = defaultdict(list)
    for schedule in (files for files in drafts.values() if "h" in files.texts):
        by_halide[context.builder_of(schedule.winner.export_input.variant).halide].append(schedule)
    for halide, some in by_halide.items():
        _compile(context, some, halide)
    return list(drafts.values())


def _draft(into: ScheduleFiles) -> None:
    try:
        _write(into)
    except (UnreplayableError, TuneError) as error:
        for suffix in ("h", "py"):
            into.withhold(suffix, f"it can't be replayed: {error}")
    if not into.context.tree.file_of(into.winner.export_input.variant).endswith(".py"):
        into.withhold("py", NO_PYTHON)


def _write(into: ScheduleFiles) -> None:
    context, export_input, candidate = into.context, into.winner.export_input, into.winner.candidate
    context.builder.pipelines.generator(context.tree, export_input.variant)  # It says why, if that is gone.
    if not export_input.is_todays(context):
        raise UnreplayableError("today's generator does not define the accepted algorithm")
    bare = candidate.recipe.bare
    if isinstance(model := context.builder_of(export_input.variant).model(bare), Failure):
        raise UnreplayableError(explain(model))
    schedule = candidate.scheduling_calls(model)
    into.kept = directives.kept(schedule)
    values: dict[str, object] = {"name": into.name, "recipe": str(candidate.recipe), "variant": export_input.name}
    values |= {"workload": export_input.workload, "device": context.device.name, "target": context.device.target}
    values |= {"fingerprint": model.algorithm, "counters": fingerprint.COUNTERS, "needs": _needs(into.winner)}
    values |= {"changes": list(map(str, candidate.changes)), "is_manual": candidate.recipe.is_manual}
    values["has_a_fast_path"] = any(call.method == directives.FAST_PATH for call in schedule)
    for suffix, write in (("h", printing.as_cpp), ("py", printing.as_python)):
        into.texts[suffix] = templates.render("export", f"schedule.{suffix}", body=write(schedule, model), **values)


def _needs(winner: Winner) -> list[str]:
    """Lines for the top of a file, which has no fallback as the library has."""
    if not winner.tried:
        return ["SIZES: it could not be tried at others, and may need the one that it was tuned at."]
    refused = [(shape, failure) for shape, failure in winner.tried if failure]
    if not refused:
        return [f"SIZES: it was right at all {len(winner.tried)} others that were tried, odd, tiny and larger."]
    lines = ["SIZES: it does not run at every size that it did before. Keep your own schedule for such as these:"]
    for shape, failure in refused:
        lines += [f"  {c_string(describe_shape(shape))}", f"    {c_string(failure.message.splitlines()[0])}"]
    right = [f"  {c_string(describe_shape(shape))}" for shape, failure in winner.tried if not failure]
    return [*lines, *["It was right at:"] * bool(right), *right]


def _compile(context: RunContext, drafts: Sequence[ScheduleFiles], halide: Installation) -> None:
    """All in one go, since Halide.h takes seconds. If that fails, in halves, to find which is at fault."""
    files = {f"{files.name}.h": files.texts["h"] for files in drafts}
    names = {"names": [files.name for files in drafts], "autoscheduler": EXPORTED}
    files["replay.cpp"] = templates.render("export", "replay.cpp", **names)
    try:
        compiled = context.executor.run(PluginJob(files, "replay.cpp", halide), context.builder.shared_limits)
    except TuneError as error:
        for schedule in drafts:
            schedule.withhold("h", f"it can't be checked: {error}")
        return
    if isinstance(compiled, bytes):
        plugin = Path(tempfile.mkdtemp(dir=context.executor.scratch), "replay.so")
        plugin.write_bytes(compiled)
        for draft in drafts:
            draft.plugin = plugin
    elif len(drafts) == 1:
        drafts[0].withhold("h", f"it does not compile: {explain(compiled)}")
    else:
        _compile(context, drafts[: len(drafts) // 2], halide)
        _compile(context, drafts[len(drafts) // 2 :], halide)


def write_verified(files: ScheduleFiles, case: Case, folder: Path) -> list[str]:
    """Gives the paths, within the export's folder, of the files that were kept."""
    _try(files, case)
    paths = {suffix: f"{FOLDER}/{files.name}.{suffix}" for suffix in files.texts}
    for suffix, path in paths.items():
        (folder / FOLDER).mkdir(exist_ok=True)
        (folder / path).write_text(files.texts[suffix], encoding="utf-8")
    return list(paths.values())


def _try(files: ScheduleFiles, case: Case) -> None:
    context, export_input, winner = files.context, files.winner.export_input, files.winner.candidate
    estimates = context.inspector.signature(winner.code).estimates
    builder = replace(context.builder_of(export_input.variant), estimates=estimates)
    prepared = export_input.prepared(context, case)

    def build(suffix: str) -> Candidate | Failure:
        if suffix == "py":
            return builder.apply(winner.recipe, ScheduleFile(python=files.texts["py"]), files.kept)
        return builder.apply(winner.recipe, ScheduleFile(plugin=files.plugin, name=files.name), files.kept)

    suffixes = list(files.texts)
    for suffix, replayed in zip(suffixes, context.executor.map(build, suffixes), strict=True):
        if isinstance(replayed, Failure):
            files.withhold(suffix, f"its replay fails: {explain(replayed)}")
        elif replayed.code == winner.code:
            continue
        elif isinstance(checked := prepared.check(replayed.code, case), Failure):
            files.withhold(suffix, f"its replay fails: {explain(checked)}")
        else:
            transfers = export_input.include_transfers
            raced = race_pair(context, replayed, winner, lambda _: case.workload, export_input.workload, transfers)
            if raced.is_slower:
                files.withhold(suffix, f"its replay takes {interval(raced.ratio)} as long as the winner")
