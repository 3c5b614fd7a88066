"""`halide-tune show` and `halide-tune history`."""

import itertools
from collections.abc import Iterator

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import duration, times
from pytest_halide_tune.gate.baselines import Baseline, Baselines
from pytest_halide_tune.gate.verdict import drift
from pytest_halide_tune.store.store import Store


def show(store: Store, name: str, *, schedules: bool) -> None:
    for baselines in _by_device(store, name):
        lines = [["variant", "role", "schedule", "time", "accepted", "objects", "workload"]]
        for baseline in baselines:
            for role, record in baseline.records.items():
                last, code = record.history[-1], record.candidate.code
                paths = [store.objects.path(name) for name in (code.pipeline, code.runtime)]
                intact = store.objects.intact(code.pipeline, code.runtime)
                objects = "present" if intact else "damaged" if all(path.exists() for path in paths) else "gone"
                facts = [str(record.candidate.recipe), duration(last.seconds), last.date[:10], objects]
                lines.append([str(baseline.identity), role, *facts, record.conditions.workload])
        say(*as_text(lines), "")
        for baseline in baselines if schedules else ():
            for role, record in baseline.records.items():
                schedule = record.python or record.candidate.schedule
                changes = (f"{'#' if record.python else '//'} {change}" for change in record.candidate.changes)
                say(f"{baseline.identity}, {role}:", *changes, *schedule, "")


def history(store: Store, name: str) -> None:
    for baselines in _by_device(store, name):
        lines = [["variant", "role", "accepted", "commit", "schedule", "time", "to the last", "to the best"]]
        for baseline in baselines:
            for role, record in baseline.records.items():
                for index, acceptance in enumerate(record.history):
                    ratios = ["not raced", ""]
                    if acceptance.ratio is not None:
                        ratios = [times(acceptance.ratio, 3), times(drift(record.steps[: index + 1]), 3)]
                    commit = (acceptance.commit or "")[:10]
                    facts = [acceptance.date, commit, acceptance.recipe, duration(acceptance.seconds)]
                    lines.append([str(baseline.identity), role, *facts, *ratios])
        say(*as_text(lines), "")


def _by_device(store: Store, name: str) -> Iterator[list[Baseline]]:
    """Prints a heading for each kind of device as it goes."""
    errors: list[str] = []
    chosen = [baseline for baseline in Baselines(store).read_all(errors) if name in str(baseline.identity)]
    if name and not chosen:
        errors.append(f"No baseline in {store.folder} matches {name!r}.")
    if not chosen and not errors:
        say(f"{store.folder} has no baselines.")
    for device, baselines in itertools.groupby(chosen, key=lambda baseline: baseline.identity.device):
        say(device)
        yield list(baselines)
    if errors:
        raise TuneError("\n".join(errors))
