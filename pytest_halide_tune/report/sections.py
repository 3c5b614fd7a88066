"""What the HTML report shows of one variant."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.units import duration, times
from pytest_halide_tune.compile.candidate import Candidate, Change
from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.gate.baselines import Acceptance, Baseline
from pytest_halide_tune.gate.decision import GATED, Origin, Remarks, Role
from pytest_halide_tune.report import charts, costs, explanation, summary
from pytest_halide_tune.report.charts import Chart
from pytest_halide_tune.report.messages import schedule_diff, without_diff
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.tune.outcome import Outcome

# Worst first.
VERDICTS = ("failed", "regressed", "inconclusive", "incomparable", "improved", "new", "unchanged", "not run")
_MOST_STAGES = 12
_DECLARATION = re.compile(r"\s*(using |R?Var |Func \w+ = pipeline\.get_func)")
_STYLES = {Role.MANUAL: "manual", Role.TUNED: "tuned", Role.SHIPPED: "shipped"}


@dataclass
class Section:
    name: str
    verdict: str
    lines: list[dict[str, str]]
    workload: str = ""
    remarks: Remarks = field(default_factory=Remarks)
    changes: Sequence[Change] = ()
    advice: Sequence[str] = ()
    charts: list[Chart] = field(default_factory=list)
    # Each has a title and lines.
    schedules: list[tuple[str, Sequence[str]]] = field(default_factory=list)
    diffs: list[tuple[str, Sequence[str]]] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    history: list[list[str]] = field(default_factory=list)
    # Each has a title and cells.
    profiles: list[tuple[str, list[list[str]]]] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)


def from_entry(entry: Entry, baseline: Baseline | None) -> Section:
    lines = summary.lines_of(entry)
    verdicts = [line["verdict"] for line in lines if line["verdict"]] + ["failed"] * bool(entry.remarks.problems)
    verdict = "regressed" if "regressed" in verdicts else min(verdicts, key=VERDICTS.index)
    # The diff has a place of its own.
    problems = [without_diff(text) for text in entry.remarks.problems]
    section = Section(entry.name, verdict, lines, remarks=replace(entry.remarks, problems=problems))
    if outcome := entry.outcome:
        section.workload = outcome.conditions.workload
        section.charts, section.advice = _charts(outcome), outcome.advice
        section.changes = [change for row in outcome.rows if row.role is Role.TUNED for change in row.candidate.changes]
        section.failures = [(str(failed.recipe), explain(failed.failure)) for failed in outcome.failed_candidates]
        for role in reversed(GATED):
            if row := outcome.row(role):
                section.schedules.append(_schedule(role.value, row.candidate))
                if diff := schedule_diff(outcome, role):
                    section.diffs.append((f"What changed in {role.value}", diff))
        section.profiles = [
            (f"The stages of {role.value}", explanation.cells(profile)) for role, profile in _profiles(outcome).items()
        ]
        section.profiles += [
            (f"The kernels of {role.value}", explanation.kernel_cells(kernels))
            for role, kernels in outcome.kernels.items()
            if kernels
        ]
        section.facts = [
            f"{role.value.title()}: {costs.describe(measured)}." for role, measured in outcome.costs.items()
        ]
        section.facts += [costs.describe_limit(outcome.limit)] if outcome.limit else []
    _add_history(section, baseline, outcome)
    return section


def _schedule(role: str, candidate: Candidate) -> tuple[str, list[str]]:
    title = "Manual's loop nest" if role == Role.MANUAL.value else f"The tuned schedule: {candidate.recipe}"
    return title, _declarations_last(candidate.schedule)


def _declarations_last(schedule: Sequence[str]) -> list[str]:
    """The scheduling calls are what one opens it for."""
    lines = [line for line in textwrap.dedent("\n".join(schedule)).split("\n") if line]
    declarations = [line for line in lines if _DECLARATION.match(line)]
    calls = [line for line in lines if line not in declarations]
    return [*calls, *["", "// With these declarations:"] * bool(declarations), *declarations]


def _profiles(outcome: Outcome) -> dict[Role, Profile]:
    """Without tuned's, if it is manual's own."""
    manual = outcome.profiles.get(Role.MANUAL)
    return {
        role: profile
        for role, profile in outcome.profiles.items()
        if profile.stages and (role is Role.MANUAL or profile != manual)
    }


def _charts(outcome: Outcome) -> list[Chart]:
    """Each ratio has the name and the direction that it has in the table."""
    drawn = [
        charts.stages(
            f"The stages of {role.value}",
            [(stage.name, stage.seconds, stage.earlier_seconds) for stage in profile.stages[:_MOST_STAGES]],
            _STYLES[role],
        )
        for role, profile in _profiles(outcome).items()
    ]
    ratios = [
        (role.value, _STYLES[role], judgement.ratio)
        for role, judgement in outcome.judgements.items()
        if judgement.ratio
    ]
    if ratios:
        drawn.append(charts.intervals("Now / earlier", "above 1x, it has become slower", ratios))
    if outcome.speedup:
        ratio = (f"{outcome.standard and outcome.standard.label} / tuned", "tuned", outcome.speedup)
        drawn.append(charts.intervals("Speedup", "above 1x, tuned is faster", [ratio]))
    samples = [
        (row.label, _STYLES.get(row.role, "earlier"), [sample for some in row.samples for sample in some])
        for row in outcome.rows
        if row.role is not Role.CONTENDER
    ]
    drawn.append(charts.distributions(samples))
    manual, tuned = outcome.standard, outcome.row(Role.TUNED)
    if tuned and outcome.progress:
        # The search knows ratios best, so its end is pinned to the tuned candidate's time in the race.
        scale = tuned.seconds / outcome.progress[-1][1]
        points = [(at, scale * ratio) for at, ratio in outcome.progress]
        drawn.append(charts.search_progress(points, manual.seconds if manual else None))
    return drawn


def from_baseline(baseline: Baseline) -> Section:
    records = baseline.records
    lines = [
        {"schedule": str(record.candidate.recipe), "time": duration(record.history[-1].seconds), "verdict": "not run"}
        for record in records.values()
    ]
    section = Section(str(baseline.identity), "not run", lines, next(iter(records.values())).conditions.workload)
    samples = [(role, role, [sample for some in record.samples for sample in some]) for role, record in records.items()]
    section.charts.append(charts.distributions(samples))
    section.changes = [change for record in records.values() for change in record.candidate.changes]
    section.schedules = [_schedule(role, record.candidate) for role, record in records.items()]
    _add_history(section, baseline, None)
    return section


def _add_history(section: Section, baseline: Baseline | None, outcome: Outcome | None) -> None:
    accepted = {role: record.history for role, record in baseline.records.items()} if baseline else {}
    section.history = [
        [
            role,
            acceptance.date,
            (acceptance.commit or "")[:10],
            acceptance.recipe,
            duration(acceptance.seconds),
            times(acceptance.ratio, 3) if acceptance.ratio else "",
        ]
        for role, history in accepted.items()
        for acceptance in history
    ]
    series = {role: _chained(history, _unaccepted(outcome, Role(role))) for role, history in accepted.items()}
    if any(len(points) > 1 for points in series.values()):
        section.charts.append(charts.history(series))


def _unaccepted(outcome: Outcome | None, role: Role) -> list[Acceptance]:
    """This run, if it raced other code than the baseline's and did not replace that."""
    judgement, row = (outcome.judgements.get(role), outcome.row(role)) if outcome else (None, None)
    if not (outcome and judgement and row and judgement.ratio) or judgement.same_code or role in outcome.recorded:
        return []
    ratio = judgement.ratio.value if judgement.origin in (Origin.STORE, Origin.REBUILT) else None
    # Its date sorts after any that is in digits.
    return [Acceptance("now", "now", "", row.seconds, ratio)]


def _chained(accepted: Sequence[Acceptance], today: Sequence[Acceptance]) -> list[tuple[str, str, float]]:
    """Times from different days can't be compared, so each is worked back from the last through the raced ratios."""
    points, later = list[tuple[str, str, float]](), None
    for acceptance in reversed([*accepted, *today]):
        seconds = points[-1][2] / later.ratio if later and later.ratio else acceptance.seconds
        points.append((acceptance.date, (acceptance.commit or "")[:7] or acceptance.date[:10], seconds))
        later = acceptance
    return points[::-1]
