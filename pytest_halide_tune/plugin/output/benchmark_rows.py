"""Puts races into pytest-benchmark's table and JSON. The only user of its private names.

Rows are added where reports arrive, not through the `benchmark` fixture: that gives one row for a test, and
under xdist each worker would overwrite the others' JSON.
"""

from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.report.benchmark_json import extra_info
from pytest_halide_tune.report.summary import Entry


class BenchmarkRows:
    def __init__(self, config: pytest.Config) -> None:
        if not config.pluginmanager.has_plugin("benchmark"):
            raise TuneError("--halide-tune reports through pytest-benchmark, which is disabled or not installed.")
        if config.getoption("benchmark_skip") and not config.getoption("benchmark_only"):
            raise TuneError("--benchmark-skip asks for no timing, and --halide-tune can't gate without it. Drop one.")
        self._config: Any = config
        self._own: list[Any] = []

    def add(self, fullname: str, entry: Entry) -> None:
        from pytest_benchmark.stats import Metadata

        outcome = entry.outcome
        assert outcome is not None
        for row in outcome.rows:
            as_if_a_fixture = SimpleNamespace(
                name=f"{entry.name}:{row.label}",
                fullname=f"{fullname}:{row.label}",
                group=fullname,
                param=entry.name.partition("[")[2].rpartition("]")[0] or None,
                params=outcome.params,
                extra_info={"halide": extra_info(outcome, row)},
                cprofile_stats=None,
                has_error=False,
            )
            timer = "CUDA events" if outcome.conditions.timer == "events" else "CLOCK_MONOTONIC"
            options = {"timer": timer, "disable_gc": True, "warmup": True}
            metadata = Metadata(as_if_a_fixture, iterations=row.timings[0].calls_per_sample, options=options)
            metadata.stats.data.extend(sample for samples in row.samples for sample in samples)
            self._config._benchmarksession.benchmarks.append(metadata)
            self._own.append(metadata)

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self) -> None:
        """Its tables would repeat ours, so they wait for -v, or for one of its options that asks for them."""
        session, given = self._config._benchmarksession, self._config.invocation_params.args
        asked = tuple(
            f"--benchmark-{name}" for name in ("compare", "histogram", "columns", "sort", "group-by", "verbose")
        )
        is_wanted = self._config.get_verbosity() > 0 or any(str(word).startswith(asked) for word in given)
        are_all_ours = len(session.benchmarks) == len(self._own)
        session.quiet |= are_all_ours and not (is_wanted or session.compare or session.histogram)

    def as_dicts(self) -> list[dict[str, Any]]:
        """Without their samples."""
        return [benchmark.as_dict(include_data=False) for benchmark in self._own]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """--benchmark-only skips whatever does not list the `benchmark` fixture at this moment."""
        ours: list[Any] = [item for item in items if item.get_closest_marker("halide")]
        names = [item.fixturenames for item in ours]
        for item in ours if self._config.getoption("benchmark_only") else ():
            item.fixturenames = [*item.fixturenames, "benchmark"]
        try:
            yield
        finally:
            for item, original in zip(ours, names, strict=True):
                item.fixturenames = original

    @pytest.hookimpl(optionalhook=True)
    def pytest_benchmark_update_json(self, benchmarks: list[Any], output_json: dict[str, Any]) -> None:
        """--benchmark-save drops samples unless asked twice, and ours are no use without them."""
        samples = {
            benchmark.fullname: benchmark.stats.data for benchmark in benchmarks if "halide" in benchmark.extra_info
        }
        for saved in output_json["benchmarks"]:
            if saved["fullname"] in samples:
                saved["stats"]["data"] = samples[saved["fullname"]]
