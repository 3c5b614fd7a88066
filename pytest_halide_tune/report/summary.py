"""The table of a whole run."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.units import duration
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.decision import GATED, Remarks, Role, Row
from pytest_halide_tune.gate.statistics import CONFIDENCE, interval
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.report import costs
from pytest_halide_tune.report.messages import describe_origin
from pytest_halide_tune.tune.outcome import Compilation, Outcome
from pytest_halide_tune.verify.verification import Placement

CHANGED = "changed"
_SAME_CODE = "same code"
COLUMNS = (
    "variant",
    "schedule",
    "time",
    "speedup",
    "earlier",
    "now / earlier",
    "verdict",
    "outputs",
    "regressed in",
    "of peak",
    "device, launch",
    "first call",
    "copy in + out",
)
_PLACEMENTS = {Placement.CPU: " (stayed on the CPU)", Placement.MIXED: " (partly on the CPU)", Placement.DEVICE: ""}


@dataclass(frozen=True)
class Entry:
    """One call of the tuner. With no outcome, the first of the problems says why."""

    name: str
    # From the rootdir: the generator's file and line, or those of the Func that a regression is in.
    path: str
    line: int
    outcome: Outcome | None
    remarks: Remarks
    # In place of an outcome, with --halide-compile-only.
    compilation: Compilation | None = None
    # What its baseline belongs to.
    variant: Variant | None = None
    test: str = ""
    # Its calls, or its share of the time, in the usage file.
    usage: float | None = None


def cells(entries: Sequence[Entry]) -> list[list[str]]:
    """The header, then a line for each gated role. Columns with nothing in them are left out."""
    lines = [line for entry in entries for line in lines_of(entry)]
    used = [column for column in COLUMNS if any(line.get(column) for line in lines)]
    return [used, *([line.get(column, "") for column in used] for line in lines)]


def lines_of(entry: Entry) -> list[dict[str, str]]:
    outcome = entry.outcome
    if outcome is None:
        return [{"variant": entry.name, "verdict": "failed"}]
    lines = []
    if shipped := outcome.row(Role.SHIPPED):
        lines.append({"schedule": _schedule(shipped, outcome), "time": duration(shipped.seconds), "verdict": ""})
    for role in GATED:
        if row := outcome.row(role):
            judgement = outcome.judgements[role]
            lines.append(
                {
                    "schedule": _schedule(row, outcome),
                    "time": duration(row.seconds),
                    "speedup": _speedup(outcome) if role is Role.TUNED else "",
                    "earlier": duration(judgement.earlier_seconds),
                    "now / earlier": _SAME_CODE if judgement.same_code else interval(judgement.ratio),
                    "verdict": judgement.verdict.value,
                    "outputs": CHANGED * (judgement.same_outputs is False),
                    "regressed in": ", ".join(
                        change.cost.value
                        for change in outcome.cost_changes.get(role, ())
                        if change.verdict is Verdict.REGRESSED
                    ),
                    "of peak": "" if _elsewhere(row, outcome) else costs.share_of(outcome.limit, row.seconds),
                    "device, launch": ", ".join(map(duration, row.device_and_launch or ())),
                    "first call": duration(row.first_call),
                }
            )
    if outcome.failed_candidates and not outcome.row(Role.TUNED):
        lines.append({"schedule": Role.TUNED.value, "verdict": "failed"})
    lines[0]["variant"] = entry.name
    if outcome.transfers:
        lines[0]["copy in + out"] = f"{duration(outcome.transfers.to_device)} + {duration(outcome.transfers.to_host)}"
    return lines


def _speedup(outcome: Outcome) -> str:
    standard, tuned = outcome.standard, outcome.row(Role.TUNED)
    is_same = standard and tuned and standard.candidate.code == tuned.candidate.code
    return _SAME_CODE if is_same else interval(outcome.speedup)


def _schedule(row: Row, outcome: Outcome) -> str:
    name = "manual" if row.role is Role.MANUAL else f"{row.role.value}: {row.candidate.recipe}"
    return name + _elsewhere(row, outcome)


def _elsewhere(row: Row, outcome: Outcome) -> str:
    """Empty for one that ran on the run's device."""
    return "" if outcome.device.backend == "cpu" else _PLACEMENTS[row.placement]


def legend(entries: Sequence[Entry], revision: str | None) -> list[str]:
    outcomes = [entry.outcome for entry in entries if entry.outcome]
    if not outcomes:
        return []
    shown = [line for entry in entries for line in lines_of(entry)]
    has_speedup, has_ratio = (
        any(line.get(column) not in (None, "", _SAME_CODE) for line in shown) for column in ("speedup", "now / earlier")
    )
    lines = [
        "Times are medians, per call."
        + " Speedup is manual's time over tuned's."
        * (has_speedup and any(outcome.standard == outcome.row(Role.MANUAL) for outcome in outcomes if outcome.speedup))
        + f" Brackets hold {CONFIDENCE:.0%} confidence intervals." * (has_speedup or has_ratio)
    ]
    if any(outcome.row(Role.SHIPPED) for outcome in outcomes):
        lines.append("Shipped is the autoscheduler that you use today, and tuned's speedup is over that.")
    if any(line.get("of peak") for line in shown):
        lines.append("Of peak is an estimate of how much of the device's memory bandwidth or arithmetic rate is used.")
    if any(outcome.transfers for outcome in outcomes):
        included = any(outcome.conditions.transfers_included for outcome in outcomes)
        lines.append(
            "Transfers are included in the times."
            if included
            else "Transfers are not included: inputs and outputs stay on the device (see --halide-transfers)."
        )
    if any(outcome.conditions.timer == "events" for outcome in outcomes):
        cache = "flushed before each call" if outcomes[0].conditions.cold else "warm"
        lines.append(f"Times are by CUDA events, with the L2 cache {cache}. The JSON has the wall times too.")
        lines.append("A time is the longer of the device's own and the host's to launch the work.")
    raced = (judgement for outcome in outcomes for judgement in outcome.judgements.values() if judgement.ratio)
    origins = dict.fromkeys(judgement.origin for judgement in raced if judgement.origin)
    if origins:
        lines.append(f"The earlier code is {'; or '.join(describe_origin(origin, revision) for origin in origins)}.")
    return lines
