"""Watches collection, before anything is deselected, to learn which baselines are obsolete."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.gate.baselines import Baseline, Baselines
from pytest_halide_tune.gate.obsolete import Census, Orphan, describe_obsolete, orphans
from pytest_halide_tune.plugin.variants import Variants


class Findings(NamedTuple):
    orphans: tuple[Orphan, ...]
    # Each obsolete baseline's path, with its description.
    obsolete: dict[str, str]
    # The generators of the others.
    generators: set[str]
    # One for each baseline that can't be read.
    errors: list[str]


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

    def count(self, baselines: Baselines) -> Findings:
        root, census, errors = self._config.rootpath, self._census, list[str]()
        # Both of these change what a file yields.
        if not (self._config.getoption("lf", False) or self._config.getoption("halide_args")):
            census.complete = {os.path.relpath(path, root) for path in set(self._files.values()) - self._partial}
        census.generators = self._variants.generators_by_file()
        obsolete, living = {}, set()

        def noting() -> Iterator[Baseline]:
            for baseline in baselines.read_all(errors):
                if description := describe_obsolete(baseline, root, census):
                    obsolete[str(baselines.path(baseline.identity))] = description
                else:
                    living.add(baseline.identity.variant.generator)
                yield baseline

        return Findings(orphans(noting(), root, census), obsolete, living, errors)
