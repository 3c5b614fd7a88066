"""`halide-tune compare`: a verdict from two files of samples, when the two can't be raced."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pytest_halide_tune.cli.output import say
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import duration
from pytest_halide_tune.gate.decision import GATED
from pytest_halide_tune.gate.statistics import MIN_PROCESSES, combine, interval
from pytest_halide_tune.gate.verdict import Verdict, limit_for, verdict_of
from pytest_halide_tune.measure.log_ratios import median_of, unpaired_log_ratio
from pytest_halide_tune.report import benchmark_json


@dataclass(frozen=True)
class _Info:
    version: int
    role: str
    object: str
    device: str
    target: str
    parallelism: int
    workload: str
    transfers_included: bool
    samples_per_process: list[Annotated[int, msgspec.Meta(gt=0)]]
    timer: str = "wall"
    cold: bool = False


@dataclass(frozen=True)
class _Stats:
    data: list[Annotated[float, msgspec.Meta(gt=0, lt=1e9)]] = field(default_factory=list)


@dataclass(frozen=True)
class _Saved:
    fullname: str
    extra_info: dict[str, Any]
    stats: _Stats


@dataclass(frozen=True)
class _File:
    benchmarks: list[_Saved]


@dataclass(frozen=True)
class _Row:
    info: _Info
    samples: list[list[float]]


def compare(earlier_file: Path, later_file: Path, threshold: float) -> int:
    earlier, later = _read(earlier_file), _read(later_file)
    lines, verdicts = [["row", "earlier", "time", "later / earlier", "verdict"]], []
    for name in earlier | later:
        before, after = earlier.get(name), later.get(name)
        times = [duration(median_of(row.samples)) if row else "" for row in (before, after)]
        if before is None or after is None:
            lines.append([name, *times, "", Verdict.NEW.value if after else "missing"])
        elif differing := _differing_conditions(before.info, after.info):
            lines.append([name, *times, f"another {differing[0]}", Verdict.INCOMPARABLE.value])
        else:
            ratio = combine([unpaired_log_ratio(samples, median_of(before.samples)) for samples in after.samples])
            same_code = before.info.object == after.info.object
            verdicts.append(Verdict.UNCHANGED if same_code else verdict_of(ratio, limit_for(threshold)))
            lines.append([name, *times, interval(ratio) + " (same code)" * same_code, verdicts[-1].value])
    say(*as_text(lines))
    say(f"\nThe threshold is {threshold:g}%. The two were timed at different moments, which is weaker than a race.")
    if not verdicts:
        raise TuneError(f"{earlier_file} and {later_file} have no row that can be compared.")
    return int(Verdict.REGRESSED in verdicts)


def _differing_conditions(before: _Info, after: _Info) -> list[str]:
    names = ("device", "target", "parallelism", "workload", "transfers_included", "timer", "cold")
    return [name for name in names if getattr(before, name) != getattr(after, name)]


def _read(path: Path) -> dict[str, _Row]:
    try:
        saved = msgspec.convert(json.loads(path.read_bytes()), _File).benchmarks
        rows = {benchmark.fullname: _row(benchmark) for benchmark in saved if "halide" in benchmark.extra_info}
    except OSError as error:
        raise TuneError(f"{path} can't be read: {error.strerror}.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise TuneError(f"{path} is not a usable pytest-benchmark JSON file: {error}") from None
    if not rows:
        raise TuneError(f"{path} has no rows from --halide-tune.")
    return {name: row for name, row in rows.items() if row.info.role in (role.value for role in GATED)}


def _row(saved: _Saved) -> _Row:
    info, data = msgspec.convert(saved.extra_info["halide"], _Info), saved.stats.data
    if info.version > benchmark_json.VERSION:
        raise ValueError(f"its rows have format version {info.version}. Upgrade pytest-halide-tune.")
    counts = info.samples_per_process
    if sum(counts) != len(data) or len(counts) < MIN_PROCESSES:
        raise ValueError(f"{saved.fullname} has {len(data)} samples, where its processes took {counts}.")
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return _Row(info, [data[start:end] for start, end in edges])
