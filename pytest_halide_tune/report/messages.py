"""What an outcome has to say to the user: failures, warnings and notes."""

import difflib
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import FailureKind
from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.text import command_line
from pytest_halide_tune.common.units import counted, duration
from pytest_halide_tune.compile.candidate import FailedCandidate, describe_failed
from pytest_halide_tune.compile.recipe import Recipe, autoscheduler_named
from pytest_halide_tune.explain.outline import translated
from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.gate.decision import Judgement, Origin, Remarks, Role
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.gate.statistics import CONFIDENCE, interval
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.report import costs, explanation
from pytest_halide_tune.store.weights import BUILT_IN
from pytest_halide_tune.tune.outcome import Outcome

_MOST_DIFF_LINES = 40
_MOST_CODE_LINES = 25
# What Halide numbers as it goes: a name that is taken, and whatever has no name.
_GENERATED_NUMBER = re.compile(r"(?<=\$)\d+|(?<=(?<![A-Za-z0-9])[fprtv])\d+")
_EARLIER = "earlier schedule"
_NOUNS = {"search": "schedule", "probe": "random schedule", "edit": "edited schedule", "knobs": "knob setting"}


@dataclass(frozen=True)
class Commands:
    """The start of a command that runs this one item again: as it was run, and without the search's options."""

    same: tuple[str, ...]
    bare: tuple[str, ...]

    @property
    def accept(self) -> str:
        return command_line([*self.same, "--halide-update"])

    def repeat(self, recipe: Recipe) -> str:
        if recipe.edited or recipe.is_manual:  # Only its search leads to it.
            return command_line(self.same)
        params = ";".join(f"{name}={shlex.quote(value)}" for name, value in recipe.params.items())
        options = [f"--halide-autoschedulers={recipe.scheduler}", "--halide-candidates=0", "--halide-edits=0"]
        if autoscheduler_named(recipe.scheduler).probe and "weights_path" not in recipe.params:
            options.append(f"--halide-weights={recipe.weights or BUILT_IN}")
        return command_line([*self.bare, *options, *([f"--halide-autoscheduler-params={params}"] if params else [])])


def describe_origin(origin: Origin, revision: str | None) -> str:
    return {
        Origin.STORE: "the baseline, as compiled when it was accepted",
        Origin.REVISION: f"the git revision {revision}",
        Origin.REBUILT: "the baseline, compiled again from its sources",
    }[origin]


def compose(outcome: Outcome, gate: GateSettings, commands: Commands, *, verbose: bool) -> Remarks:
    own = outcome.remarks
    remarks = Remarks(list(own.problems), list(own.warnings), list(own.notes))
    remarks.notes[:0] = _advice(outcome, verbose=verbose)
    # Failed candidates explain a failed search, and are otherwise an aside.
    if own.problems:
        remarks.problems += describe_failed_candidates(outcome.failed_candidates, commands, verbose=verbose)
    elif verbose:
        remarks.notes += describe_failed_candidates(outcome.failed_candidates, commands, verbose=True)
    else:
        remarks.notes += _counted([failed for failed in outcome.failed_candidates if _is_of_interest(failed)])
    unaccepted = False
    for role, judgement in outcome.judgements.items():
        text, verdict = _verdict(outcome, role, judgement, gate), judgement.verdict
        if role in outcome.recorded:
            if verdict is not Verdict.NEW and gate.update:
                remarks.notes.append(f"{role.value} ({verdict.value}) was accepted as the baseline.")
        elif gate.update and not own.problems:
            continue
        elif verdict.fails(strict=gate.strict):
            if verdict is Verdict.REGRESSED:
                details = _shortened(schedule_diff(outcome, role))
            else:
                details = ["--halide-strict fails this."] * (not verdict.fails(strict=False))
            remarks.problems.append("\n".join([text, *details]))
            unaccepted = True
        elif verdict is Verdict.INCONCLUSIVE:
            remarks.warnings.append(text)
        elif verdict is Verdict.IMPROVED and gate.revision is None:
            remarks.notes.append(f"{role.value} improved. To accept it: {commands.accept}")
    unaccepted |= _on_costs(outcome, gate, remarks, is_accepted=gate.update and not own.problems)
    if unaccepted:
        remarks.problems.append(f"To accept this as the baseline: {commands.accept}")
    if outcome.floor in (Verdict.REGRESSED, Verdict.INCONCLUSIVE):
        below = "is below" if outcome.floor is Verdict.REGRESSED else "is too noisy to tell from"
        over = outcome.standard and outcome.standard.label
        text = (
            f"Tuned's speedup over {over}, {interval(outcome.speedup)}, {below} the minimum of {gate.min_speedup:g}x."
        )
        (remarks.problems if outcome.floor.fails(strict=gate.strict) else remarks.warnings).append(text)
    return remarks


def _advice(outcome: Outcome, *, verbose: bool) -> list[str]:
    if not (changes := [change for row in outcome.rows if row.role is Role.TUNED for change in row.candidate.changes]):
        return []
    gains = ", and the speedup from each" * any(change.gain for change in changes)
    lines = [
        f"Tuned is your schedule with these changes{gains}:",
        *(f"  {line}" for change in changes for line in change.lines),
    ]
    if len(outcome.advice) > _MOST_CODE_LINES and not verbose:
        lines.append("Add -v or --halide-report=report.html to get them as code to paste.")
    elif outcome.advice:
        lines += [outcome.advice[0], *(f"  {line}" for line in outcome.advice[1:])]
    return ["\n".join(lines)]


def _on_costs(outcome: Outcome, gate: GateSettings, remarks: Remarks, *, is_accepted: bool) -> bool:
    """Whether one of them fails."""
    before = len(remarks.problems)
    for role, change in ((role, change) for role, changes in outcome.cost_changes.items() for change in changes):
        text, verdict = costs.describe_change(role, change), None if is_accepted else change.verdict
        if verdict is Verdict.REGRESSED or (verdict and gate.strict and not verdict.is_no_slower):
            remarks.problems.append(text + " --halide-strict fails this." * (verdict is not Verdict.REGRESSED))
        elif text:
            is_in_doubt = verdict in (Verdict.INCONCLUSIVE, Verdict.INCOMPARABLE)
            (remarks.warnings if is_in_doubt else remarks.notes).append(text)
        if costs.is_unraced(change) and not is_accepted:
            remarks.warnings.append(
                f"{role.value}'s compile time was compared with a stored one, at a threshold of {change.threshold:g}%, "
                "because git has no commit that builds to the baseline's code. That is much weaker than a race. "
                "Commit the sources that you accept, or use --halide-baseline."
            )
    return len(remarks.problems) > before


def profiles(outcome: Outcome) -> list[str]:
    """For --halide-profile."""
    notes = []
    for role, profile in outcome.profiles.items():
        if role is Role.TUNED and profile == outcome.profiles.get(Role.MANUAL):
            continue
        table = as_text(explanation.cells(profile)) if profile.stages else []
        lines = "".join(f"\n  {line}" for line in (*table, *profile.gaps))
        notes.append(f"The profile of {role.value}, with {costs.describe(outcome.costs[role])}:{lines}")
    for role, kernels in outcome.kernels.items():
        table = as_text(explanation.kernel_cells(kernels)) if kernels else []
        notes += [f"The kernels of {role.value}:" + "".join(f"\n  {line}" for line in table)] * bool(table)
    return [*notes, *([costs.describe_limit(outcome.limit)] if outcome.limit else [])]


def _verdict(outcome: Outcome, role: Role, judgement: Judgement, gate: GateSettings) -> str:
    row = outcome.row(role)
    if row is None or judgement.origin is None:
        where = (
            f"it does not exist at {gate.revision}" if gate.revision else f"it has no baseline on {outcome.device.name}"
        )
        return f"{role.value} is new: {where}."
    if judgement.ratio is None:
        return f"{role.value} is incomparable: {judgement.obstacle.rstrip('.')}."
    start = f"{role.value} is {judgement.verdict.value}: "
    if judgement.verdict is Verdict.REGRESSED:
        profile = outcome.profiles.get(role, Profile())
        stages = textwrap.indent(explanation.explain(profile), "  ")
        start = f"{role.value} regressed{explanation.headline(profile)}:\n{stages}\nIn all, "
    text = (
        f"{start}{duration(row.seconds)} now, {duration(judgement.earlier_seconds)} earlier.\n"
        f"The ratio is {interval(judgement.ratio)} ({CONFIDENCE:.0%} interval, {judgement.processes} processes), and "
        f"the threshold is {judgement.threshold:g}%.\n"
        f"The earlier code is {describe_origin(judgement.origin, gate.revision)}."
    )
    is_narrow = 100 * (judgement.ratio.high - judgement.ratio.low) < judgement.threshold
    if judgement.verdict is Verdict.INCONCLUSIVE and is_narrow:
        text += (
            f" It is {judgement.ratio.value - 1:.1%} slower, which is too near the threshold to call. "
            "Undo that, accept it with --halide-update, or change --halide-threshold."
        )
    elif judgement.verdict is Verdict.INCONCLUSIVE:
        text += " A quieter machine or a longer --halide-race-time would narrow the interval."
    return text


def schedule_diff(outcome: Outcome, role: Role) -> list[str]:
    """Where renames are known, the earlier schedule is given today's names."""
    row, earlier = outcome.row(role), outcome.judgements[role].earlier
    if row is None or earlier is None:
        return []
    comparison = outcome.profiles.get(role, Profile()).comparison
    before = [translated(line, comparison.words if comparison else {}) for line in earlier.schedule]
    names = f"{_EARLIER} ({earlier.recipe})", f"this schedule ({row.candidate.recipe})"
    return diff_but_for_numbers(before, row.candidate.schedule, *names)


def diff_but_for_numbers(before: Sequence[str], after: Sequence[str], *names: str) -> list[str]:
    """One more Func or RDom renumbers all that follow it. Such lines count as equal, and show today's numbers."""
    blanked = [[_GENERATED_NUMBER.sub("", line) for line in lines] for lines in (before, after)]
    lines = []
    for hunk in difflib.SequenceMatcher(None, blanked[0], blanked[1], autojunk=False).get_grouped_opcodes(2):
        lines.append(f"@@ line {hunk[0][3] + 1} @@")
        for tag, old_start, old_end, start, end in hunk:
            lines += [f"-{line}" for line in before[old_start:old_end] if tag != "equal"]
            lines += [f"{' ' if tag == 'equal' else '+'}{line}" for line in after[start:end]]
    return [f"--- {names[0]}", f"+++ {names[1]}", *lines] if lines else []


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_DIFF_LINES
    return [*lines[:_MOST_DIFF_LINES], *[f"... and {counted(more, 'more line')}"] * (more > 0)]


def without_diff(problem: str) -> str:
    return problem.partition(f"\n--- {_EARLIER}")[0]


def describe_failed_candidates(
    failed_candidates: Sequence[FailedCandidate], commands: Commands, *, verbose: bool
) -> list[str]:
    first_wrong = next((failed for failed in failed_candidates if failed.failure.kind is FailureKind.WRONG), None)

    def in_full(failed: FailedCandidate) -> bool:
        started = failed.failure.kind is not FailureKind.BUDGET or failed.failure.stage
        return verbose or failed is first_wrong or bool(started and _kind(failed.recipe) == "search")

    texts = [
        f"{describe_failed(failed)}\n    To repeat it: {commands.repeat(failed.recipe)}"
        for failed in failed_candidates
        if in_full(failed)
    ]
    return texts + _counted([failed for failed in failed_candidates if not in_full(failed)])


def _is_of_interest(failed: FailedCandidate) -> bool:
    """Random schedules and edits are expected to fail, and the budget to run out."""
    is_expected = _kind(failed.recipe) in ("probe", "edit") or failed.failure.kind is FailureKind.BUDGET
    return not is_expected or failed.failure.kind is FailureKind.WRONG


def _counted(failed_candidates: Sequence[FailedCandidate]) -> list[str]:
    counts = Counter((failed.recipe.origin, _kind(failed.recipe), failed.failure.kind) for failed in failed_candidates)
    parts = [
        f"{counted(count, _NOUNS[kind])} from {origin} ({failure.value})"
        for (origin, kind, failure), count in counts.items()
    ]
    return [f"The search could not use {', '.join(parts)}. Add -v to see why."] * bool(parts)


def _kind(recipe: Recipe) -> str:
    return "edit" if recipe.edited else "knobs" if recipe.knobs else "probe" if recipe.is_probe else "search"
