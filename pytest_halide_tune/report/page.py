"""The HTML report: one page that needs no network and runs no script."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_halide_tune.build.candidate import Candidate, Change
from pytest_halide_tune.common import templates
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.units import duration, times
from pytest_halide_tune.gate.baselines import Baseline, Baselines, Identity
from pytest_halide_tune.gate.decision import GATED, Remarks, Role
from pytest_halide_tune.report import charts, summary
from pytest_halide_tune.report.charts import Chart
from pytest_halide_tune.report.last_run import Run
from pytest_halide_tune.report.messages import without_diff
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.predictions import Predictions, load_predictions
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tuning.outcome import Outcome

# Worst first.
_VERDICTS = ("failed", "regressed", "inconclusive", "incomparable", "improved", "new", "unchanged", "not run")
_STYLES = {Role.MANUAL: "manual", Role.TUNED: "tuned", Role.CONTENDER: "contender"}


@dataclass
class _Section:
    name: str
    verdict: str
    lines: list[dict[str, str]]
    workload: str = ""
    remarks: Remarks = field(default_factory=Remarks)
    changes: Sequence[Change] = ()
    charts: list[Chart] = field(default_factory=list)
    # Each has a title and lines.
    schedules: list[tuple[str, Sequence[str]]] = field(default_factory=list)
    diffs: list[tuple[str, Sequence[str]]] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    history: list[list[str]] = field(default_factory=list)


def write(path: Path, store: Store, runs: Sequence[Run], *, with_other_baselines: bool) -> None:
    errors: list[str] = []
    baselines = list(Baselines(store).read_all(errors))
    by_identity = {repr(one.identity): one for one in baselines}
    predictions = {one.device: one for one in load_predictions(store)}
    runs = list(runs)
    if with_other_baselines:
        kinds = dict.fromkeys(one.identity.device for one in baselines)
        runs += [Run(kind, False, "", ()) for kind in kinds if all(kind != run.device for run in runs)]
    parts = []
    for run in runs:
        sections = [
            _from_entry(
                entry,
                by_identity.pop(repr(Identity(entry.variant, run.device, entry.test)), None) if entry.variant else None,
            )
            for entry in run.entries
        ]
        if with_other_baselines:
            sections += [_from_baseline(one) for one in by_identity.values() if one.identity.device == run.device]
        sections.sort(key=lambda one: _VERDICTS.index(one.verdict))
        columns = [
            name for name in summary.COLUMNS[1:] if any(line.get(name) for one in sections for line in one.lines)
        ]
        tally = {verdict: count for verdict in _VERDICTS if (count := sum(one.verdict == verdict for one in sections))}
        parts.append(
            {
                "run": run,
                "sections": sections,
                "columns": columns,
                "tally": tally,
                "changed": [one.name for one in sections if any(line.get("outputs") for line in one.lines)],
                "training": _training(predictions.get(run.device)),
            }
        )
    page = templates.render("report", "page.html", parts=parts, errors=errors, width=charts.WIDTH)
    write_atomically(path, page.encode(errors="replace"))


def _from_entry(entry: Entry, baseline: Baseline | None) -> _Section:
    lines = summary.lines_of(entry)
    verdicts = [line["verdict"] for line in lines] + ["failed"] * bool(entry.remarks.problems)
    verdict = "regressed" if "regressed" in verdicts else min(verdicts, key=_VERDICTS.index)
    # The diff has a place of its own.
    problems = [without_diff(text) for text in entry.remarks.problems]
    section = _Section(entry.name, verdict, lines, remarks=replace(entry.remarks, problems=problems))
    if outcome := entry.outcome:
        section.workload = outcome.conditions.workload
        section.charts = _charts(outcome)
        section.changes = [change for row in outcome.rows if row.role is Role.TUNED for change in row.candidate.changes]
        section.failures = [(str(one.recipe), explain(one.failure)) for one in outcome.setbacks]
        for role in reversed(GATED):
            if row := outcome.row(role):
                section.schedules.append((_title(role.value, row.candidate), row.candidate.schedule))
                if (earlier := outcome.judgements[role].earlier) and earlier.schedule != row.candidate.schedule:
                    diff = difflib.unified_diff(earlier.schedule, row.candidate.schedule, "earlier", "now", lineterm="")
                    section.diffs.append((f"What changed in {role.value}", list(diff)))
    _add_history(section, baseline)
    return section


def _title(role: str, candidate: Candidate) -> str:
    return "Manual's loop nest" if role == Role.MANUAL.value else f"The tuned schedule: {candidate.recipe}"


def _charts(outcome: Outcome) -> list[Chart]:
    ratios = [
        (f"{role.value} / earlier", _STYLES[role], one.ratio.value, one.ratio.low, one.ratio.high)
        for role, one in outcome.judgements.items()
        if one.ratio
    ]
    if speedup := outcome.speedup:
        ratios.insert(0, ("tuned / manual", "tuned", 1 / speedup.value, 1 / speedup.high, 1 / speedup.low))
    samples = [
        (row.label, _STYLES.get(row.role, "earlier"), [one for some in row.samples for one in some])
        for row in outcome.rows
    ]
    drawn = [*([charts.intervals(ratios)] if ratios else []), charts.distributions(samples)]
    manual, tuned = outcome.row(Role.MANUAL), outcome.row(Role.TUNED)
    if tuned and outcome.progress:
        # The search knows only ratios. Its end is pinned to the tuned candidate's time in the race.
        scale = tuned.seconds / outcome.progress[-1][1]
        drawn.append(
            charts.search_progress(
                [(at, scale * ratio) for at, ratio in outcome.progress], manual.seconds if manual else None
            )
        )
    return drawn


def _from_baseline(baseline: Baseline) -> _Section:
    records = baseline.records
    lines = [
        {"schedule": str(one.candidate.recipe), "time": duration(one.history[-1].seconds), "verdict": "not run"}
        for one in records.values()
    ]
    section = _Section(str(baseline.identity), "not run", lines, next(iter(records.values())).conditions.workload)
    samples = [(role, role, [sample for some in one.samples for sample in some]) for role, one in records.items()]
    section.charts.append(charts.distributions(samples))
    section.changes = [change for one in records.values() for change in one.candidate.changes]
    section.schedules = [(_title(role, one.candidate), one.candidate.schedule) for role, one in records.items()]
    _add_history(section, baseline)
    return section


def _add_history(section: _Section, baseline: Baseline | None) -> None:
    accepted = {role: record.history for role, record in baseline.records.items()} if baseline else {}
    section.history = [
        [
            role,
            one.date,
            (one.commit or "")[:10],
            one.recipe,
            duration(one.seconds),
            times(one.ratio, 3) if one.ratio else "",
        ]
        for role, history in accepted.items()
        for one in history
    ]
    if any(len(history) > 1 for history in accepted.values()):
        section.charts.append(
            charts.history({role: [(one.date, one.seconds) for one in some] for role, some in accepted.items()})
        )


def _training(last: Predictions | None) -> dict[str, object] | None:
    if last is None or not last.predictions:
        return None
    drawn, by_pipeline = [], defaultdict(list)
    for one in last.predictions:
        by_pipeline[one.pipeline].append(one)
    for pipeline, some in by_pipeline.items():
        for when in ("before", "after"):
            # The cost models predict milliseconds.
            points = [(one.seconds, max(getattr(one, when), 1e-6) / 1000, one.held_out) for one in some]
            drawn.append(charts.predictions(f"{pipeline}: predicted {when} retraining", points))
    return {"date": last.date, "promoted": last.promoted, "charts": drawn}
