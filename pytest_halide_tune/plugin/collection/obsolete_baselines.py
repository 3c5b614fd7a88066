"""Watches collection, before anything is deselected, to learn which baselines are obsolete."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Baseline, Baselines
from pytest_halide_tune.gate.obsolete import CollectedVariants, Orphan, describe_obsolete, orphans
from pytest_halide_tune.plugin.collection.variants import Variants
from pytest_halide_tune.plugin.options.rootdir import rootdir


class ObsoleteBaselines(NamedTuple):
    orphans: tuple[Orphan, ...]
    # Each obsolete baseline's path, with its description.
    obsolete: dict[str, str]
    # The generators of the others.
    generators: set[str]
    # One for each baseline that can't be read.
    errors: list[str]
    # For a variant whose baselines spell its parameters otherwise: by its repr, their variant.
    spellings: dict[str, Variant]


class ObsoleteBaselineFinder:
    def __init__(self, config: pytest.Config, variants: Variants) -> None:
        self._config = config
        self._variants = variants
        self._collected_variants = CollectedVariants()
        self._files: dict[str, Path] = {}
        self._collected: list[Variant] = []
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
                defaults = {name: parameter.default for name, parameter in of.generator.parameters.items()}
                defaults |= of.generator.preset
                self._collected_variants.defaults[of.variant.path, of.variant.generator] = defaults
                self._collected_variants.add(of.variant, of.test)
                self._collected.append(of.variant)

    @property
    def files(self) -> set[Path]:
        return set(self._files.values())

    def count(self, baselines: Baselines) -> ObsoleteBaselines:
        root, collected, errors = rootdir(self._config), self._collected_variants, list[str]()
        # Both of these change what a file yields.
        if not (self._config.getoption("lf", False) or self._config.getoption("halide_args")):
            collected.complete = {os.path.relpath(path, root) for path in self.files - self._partial}
        collected.generators = self._variants.generators_by_file()
        obsolete, living, stored = {}, set(), defaultdict[object, list[Variant]](list)

        def meaning(variant: Variant) -> object:
            return variant.path, variant.generator, collected.settings(variant)

        def noting() -> Iterator[Baseline]:
            for baseline in baselines.read_all(errors):
                if description := describe_obsolete(baseline, root, collected):
                    obsolete[str(baselines.path(baseline.identity))] = description
                else:
                    living.add(baseline.identity.variant.generator)
                stored[meaning(baseline.identity.variant)].append(baseline.identity.variant)
                yield baseline

        orphaned = orphans(noting(), root, collected)
        alike = ((variant, stored[meaning(variant)]) for variant in self._collected)
        spellings = {repr(variant): others[0] for variant, others in alike if others and variant not in others}
        return ObsoleteBaselines(orphaned, obsolete, living, errors, spellings)
