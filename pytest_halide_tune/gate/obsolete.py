"""Baselines that nothing uses any more. One that a run merely leaves out is not obsolete."""

from dataclasses import dataclass, field
from pathlib import Path

from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.gate.baselines import Baseline
from pytest_halide_tune.generators.variant import Variant

# Joins a test's name to a number, when it tunes more than one workload.
CALL_MARK = " #"


@dataclass
class Census:
    """What collection found, before any selection."""

    # Files, from the rootdir, whose every item is among the users.
    complete: set[str] = field(default_factory=set)
    # By file, generator and test: the parameters of each variant.
    users: dict[tuple[str, str, str], set[object]] = field(default_factory=dict)

    def add(self, variant: Variant, test: str) -> None:
        self.users.setdefault((variant.path, variant.generator, test), set()).add(frozenset(variant.params.items()))


def owner(baseline: Baseline) -> str:
    """The file that makes the baseline's item."""
    return baseline.identity.test.partition("::")[0] or baseline.identity.variant.path


def describe_obsolete(baseline: Baseline, root: Path, census: Census) -> str | None:
    """None while it is in use."""
    why = _why_obsolete(baseline, root, census)
    return why and one_line(f"{baseline.identity} on {baseline.identity.device.name}: {why}")


def _why_obsolete(baseline: Baseline, root: Path, census: Census) -> str | None:
    variant, test = baseline.identity.variant, baseline.identity.test.partition(CALL_MARK)[0]
    for path in (variant.path, owner(baseline)):
        if not (root / path).exists():
            return f"{path} is gone"
    if owner(baseline) not in census.complete:
        return None
    used = census.users.get((variant.path, variant.generator, test))
    if used and (baseline.ad_hoc or frozenset(variant.params.items()) in used):
        return None
    return f"{owner(baseline)} no longer has it"
