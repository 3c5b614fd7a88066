"""What a retraining has to say."""

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import counted, duration
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.retrain.promotion import FAILURE_PENALTY
from pytest_halide_tune.retrain.retraining import Retraining


def describe(result: Retraining) -> list[str]:
    counts = result.counts
    lines = [
        f"{counted(counts['new'], 'new sample')}; {counts['repeated']} repeats and {counts['failed']} failures."
        + f" {counts['imported']} were imported." * bool(counts["imported"])
    ]
    if result.problem:
        return [*lines, *result.notes, f"Retraining failed, and no weights changed. {result.problem}"]
    before = f"the weights {result.before}" if result.before else "the built-in weights"
    table = [["variant", "before", "after", "speedup"]]
    table += [
        [race.name, duration(race.before_seconds), duration(race.after_seconds) or "fails", interval(race.speedup)]
        for race in result.duels
    ]
    table.append(["geometric mean", "", "", interval(result.speedup)])
    correlations = "unknown, since no pipeline has three of them"
    if None not in result.correlations:
        correlations = "{:.2f} before, {:.2f} after".format(*result.correlations)
    lines += [
        f"This device has {counted(result.samples, 'sample')} of {counted(result.pipelines, 'pipeline')}.",
        f"The one-shot search with {before}, and with the best of {result.trained} new ones, raced afresh:",
        "",
        *as_text(table),
        "",
        f"Rank correlation on held-out samples: {correlations}.",
    ]
    if slower := [race.name for race in result.duels if race.got_slower]:
        lines.append(f"Slower with the new weights: {', '.join(slower)}.")
    if any(race.after_seconds is None for race in result.duels):
        lines.append(f"In the mean, a variant that fails counts as {FAILURE_PENALTY:g} times slower.")
    if result.promoted_to:
        lines.append(f"Promoted the weights {result.after}. Later runs use them.")
        lines.append(f"For your own build: autoscheduler.weights_path={result.promoted_to}")
    else:
        lines.append(f"Nothing was promoted: the new weights are not measurably faster. Runs go on with {before}.")
    return [*lines, *result.notes]
