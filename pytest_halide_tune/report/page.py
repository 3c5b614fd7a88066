"""The HTML report: one page that needs no network and runs no script."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_halide_tune.common import templates
from pytest_halide_tune.frontend.variant import params_id
from pytest_halide_tune.gate.baselines import Baselines, Identity
from pytest_halide_tune.gate.decision import GATED
from pytest_halide_tune.report import charts, summary
from pytest_halide_tune.report.charts import Chart
from pytest_halide_tune.report.last_run import Run
from pytest_halide_tune.report.sections import VERDICTS, from_baseline, from_entry
from pytest_halide_tune.report.summary import Entry
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.predictions import Predictions, load_predictions
from pytest_halide_tune.store.store import Store


def write(path: Path, store: Store, runs: Sequence[Run], *, with_other_baselines: bool) -> None:
    errors: list[str] = []
    baselines = list(Baselines(store).read_all(errors))
    by_identity = {repr(baseline.identity): baseline for baseline in baselines}
    predictions = {predictions.device: predictions for predictions in load_predictions(store)}
    runs = list(runs)
    if with_other_baselines:
        kinds = dict.fromkeys(baseline.identity.device for baseline in baselines)
        runs += [Run(kind, False, "", ()) for kind in kinds if all(kind != run.device for run in runs)]
    parts = []
    for run in runs:
        sections = []
        for entry in run.entries:
            identity = entry.variant and Identity(entry.variant, run.device, entry.test)
            sections.append(from_entry(entry, by_identity.pop(repr(identity), None)))
        if with_other_baselines:
            sections += [
                from_baseline(baseline) for baseline in by_identity.values() if baseline.identity.device == run.device
            ]
        sections.sort(key=lambda section: VERDICTS.index(section.verdict))
        columns = [
            name
            for name in summary.COLUMNS[1:]
            if any(line.get(name) for section in sections for line in section.lines)
        ]
        columns.sort(key=lambda name: name != "verdict")  # A narrow screen shows only the first.
        parts.append(
            {
                "run": run,
                "sections": sections,
                "columns": columns,
                "tally": Counter(section.verdict for section in sections),
                "changed": [section.name for section in sections if any(line.get("outputs") for line in section.lines)],
                "families": _families(run.entries),
                "training": _training(predictions.get(run.device)),
            }
        )
    page = templates.render("report", "page.html", parts=parts, errors=errors, width=charts.WIDTH)
    write_atomically(path, page.encode(errors="replace"))


def _families(entries: Sequence[Entry]) -> Iterator[Chart]:
    """For each generator that has several variants, their times on one axis."""
    by_generator = defaultdict(list)
    for entry, outcome in ((entry, entry.outcome) for entry in entries if entry.outcome):
        by_generator[outcome.variant.path, outcome.variant.generator].append((entry.name, outcome))
    for (_, generator), some in (item for item in by_generator.items() if len(item[1]) > 1):
        shared = set.intersection(*(set(outcome.params.items()) for _, outcome in some))
        labels = [
            params_id(dict(param for param in outcome.params.items() if param not in shared)) for _, outcome in some
        ]
        if len(set(labels)) < len(some):
            labels = [name for name, _ in some]
        seconds = [{row.label: row.seconds for row in outcome.rows if row.role in GATED} for _, outcome in some]
        yield from charts.variants(generator, [(a or "defaults", b) for a, b in zip(labels, seconds, strict=True)])


def _training(last: Predictions | None) -> dict[str, object] | None:
    if last is None or not last.predictions:
        return None
    drawn, by_pipeline = [], defaultdict(list)
    for prediction in last.predictions:
        by_pipeline[prediction.pipeline].append(prediction)
    for pipeline, some in by_pipeline.items():
        for when in ("before", "after"):
            # The cost models predict milliseconds.
            points = [(point.seconds, max(getattr(point, when), 1e-6) / 1000, point.held_out) for point in some]
            drawn.append(charts.predictions(f"{pipeline}: predicted {when} retraining", points))
    return {"date": last.date, "promoted": last.promoted, "charts": drawn}
