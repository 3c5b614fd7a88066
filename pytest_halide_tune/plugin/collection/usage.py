"""--halide-usage: connects the profile with the items that were collected."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.gate.baselines import Baselines, Identity
from pytest_halide_tune.plugin.collection.variants import ItemVariant, Variants
from pytest_halide_tune.report import usage_matching
from pytest_halide_tune.report.usage_file import Profile
from pytest_halide_tune.search.plan import budget_factors


@dataclass(frozen=True)
class Usage:
    # By node id.
    amounts: dict[str, float] = field(default_factory=dict)
    budget_factors: dict[str, float] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def weigh(
    profile: Profile,
    items: list[pytest.Item],
    variants: Variants,
    baselines: Baselines,
    identity: Callable[[ItemVariant], Identity],
) -> Usage:
    known: dict[str, ItemVariant] = {}
    for item in (item for item in items if item.get_closest_marker("halide")):
        with suppress(TuneError, OSError):  # The test fails with this error when it runs.
            known[item.nodeid] = variants.of_item(item)
    matches = usage_matching.match(
        profile,
        [
            usage_matching.Item(key, of.variant, of.generator, of.catalog.find(of.generator.base or of.generator.name))
            for key, of in known.items()
        ],
    )
    weights = {key: matches.amounts.get(key, 0.0) for key in known}
    if profile.counts_calls:
        # Calls become shares through a time. Until each variant has a baseline, the calls alone must do.
        seconds = {key: _accepted_seconds(baselines, identity(known[key])) for key in matches.amounts}
        if all(seconds.values()):
            weights |= {key: weights[key] * call_seconds for key, call_seconds in seconds.items()}
    remarks = []
    for row in matches.unmatched:
        written = " ".join([row.name, *(f"{heading}={text}" for heading, text in row.cells.items())])
        remarks.append(f"Line {row.line} of the usage file matches no variant of this run: {one_line(written)}")
    remarks += [f"The usage file has no row for {key}." for key in known if key not in matches.amounts]
    return Usage(matches.amounts, budget_factors(weights), remarks)


def _accepted_seconds(baselines: Baselines, identity: Identity) -> float:
    with suppress(TuneError):
        if baseline := baselines.load(identity):
            return (baseline.records.get("manual") or baseline.records["tuned"]).history[-1].seconds
    return 0.0
