"""Watches collection, before anything is deselected, to learn which baselines are obsolete."""

import os
from pathlib import Path

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.gate.baselines import Baselines
from pytest_halide_tune.gate.obsolete import Census, describe_obsolete
from pytest_halide_tune.plugin.variants import Variants


class CensusTaker:
    def __init__(self, config: pytest.Config, variants: Variants) -> None:
        self._config = config
        self._variants = variants
        self._census = Census()
        self._files: dict[str, Path] = {}
        # Files of which only a part was collected, or of which a part can't be read.
        self._partial = {
            Path(os.path.normpath(config.invocation_params.dir / argument.partition("::")[0]))
            for argument in config.args
            if "::" in argument
        }

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if collector.getparent(pytest.Module):
            self._files[collector.nodeid] = collector.path

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and report.nodeid in self._files:
            self._partial.add(self._files[report.nodeid])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if item.get_closest_marker("halide"):
            try:
                of = self._variants.of_item(item)
            except (TuneError, OSError):
                self._partial.add(item.path)
            else:
                self._census.add(of.variant, of.test)

    def obsolete(self, baselines: Baselines) -> tuple[dict[str, str], list[str]]:
        """Each obsolete baseline's path with its description, and an error for each that can't be read."""
        root = self._config.rootpath
        # Both of these change what a file yields.
        if not (self._config.getoption("lf", False) or self._config.getoption("halide_args")):
            self._census.complete = {os.path.relpath(path, root) for path in set(self._files.values()) - self._partial}
        errors: list[str] = []
        obsolete = {
            str(baselines.path(baseline.identity)): description
            for baseline in baselines.read_all(errors)
            if (description := describe_obsolete(baseline, root, self._census))
        }
        return obsolete, errors
