"""Baselines that nothing uses any more. One that a run merely leaves out is not obsolete."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_halide_tune.common.text import one_line
from pytest_halide_tune.frontend.variant import Value, Variant
from pytest_halide_tune.gate.baselines import Baseline, Identity

# Joins a test's name to a number, when it tunes more than one workload.
CALL_MARK = " #"


@dataclass
class CollectedVariants:
    """What collection found, before any selection."""

    # Files, from the rootdir, whose every item is among the users.
    complete: set[str] = field(default_factory=set)
    # By file, generator and test: the parameters of each variant.
    users: dict[tuple[str, str, str], set[object]] = field(default_factory=dict)

    # The generators of each file that was loaded.
    generators: dict[str, set[str]] = field(default_factory=dict)

    # By file and generator: the values that its parameters have unless they are set.
    defaults: dict[tuple[str, str], Mapping[str, Value | None]] = field(default_factory=dict)

    def add(self, variant: Variant, test: str) -> None:
        self.users.setdefault((variant.path, variant.generator, test), set()).add(self.settings(variant))

    def settings(self, variant: Variant) -> frozenset[tuple[str, Value]]:
        """A default that is spelled out is the same variant."""
        defaults = self.defaults.get((variant.path, variant.generator), {})
        return frozenset((name, value) for name, value in variant.params.items() if defaults.get(name) != value)


def owner_of(identity: Identity) -> str:
    """The file that makes a baseline's item."""
    return identity.test.partition("::")[0] or identity.variant.path


def describe_obsolete(baseline: Baseline, root: Path, collected: CollectedVariants) -> str | None:
    """None while it is in use."""
    why = _why_obsolete(baseline, root, collected)
    return why and one_line(f"{baseline.identity} on {baseline.identity.device.name}: {why}")


def seems_orphaned(baseline: Baseline, root: Path, collected: CollectedVariants) -> bool:
    """Obsolete, or likely to be by the text of files that were not collected. For following a move, not for pruning."""
    if _why_obsolete(baseline, root, collected):
        return True
    variant, test = baseline.identity.variant, baseline.identity.test.partition(CALL_MARK)[0].partition("[")[0]
    names = {} if variant.path in collected.generators else {variant.path: variant.generator}
    if test and owner_of(baseline.identity) not in collected.complete:
        names[owner_of(baseline.identity)] = test.rpartition("::")[2]
    return not all(
        re.search(rb"\b%b\b" % re.escape(name.encode()), (root / path).read_bytes()) for path, name in names.items()
    )


def _why_obsolete(baseline: Baseline, root: Path, collected: CollectedVariants) -> str | None:
    variant, test = baseline.identity.variant, baseline.identity.test.partition(CALL_MARK)[0]
    for path in (variant.path, owner_of(baseline.identity)):
        if not (root / path).exists():
            return f"{path} is gone"
    if variant.generator not in collected.generators.get(variant.path, [variant.generator]):
        return f"{variant.path} no longer has it"
    if owner_of(baseline.identity) not in collected.complete:
        return None
    used = collected.users.get((variant.path, variant.generator, test))
    if used and (baseline.ad_hoc or collected.settings(variant) in used):
        return None
    return f"{owner_of(baseline.identity)} no longer has it"


@dataclass(frozen=True)
class Orphan:
    """A baseline whose item is gone."""

    identity: Identity
    # Its generator is gone too, not only its test.
    lost_its_generator: bool
    # A baseline that is in use was started from it.
    has_heir: bool
    # It is known to be gone, and does not only seem so.
    is_obsolete: bool = True


def orphans(baselines: Iterable[Baseline], root: Path, collected: CollectedVariants) -> tuple[Orphan, ...]:
    lost, lines_in_use = [], set()
    for baseline in baselines:
        identity = baseline.identity
        # An heir copies the history. Two equal pipelines that were recorded in one second differ in their times.
        line = {(identity.device.backend, record.history[0]) for record in baseline.records.values()}
        if seems_orphaned(baseline, root, collected):
            untested = Baseline(replace(identity, test=""), ad_hoc=True)
            is_gone = seems_orphaned(untested, root, replace(collected, complete=set()))
            orphan = Orphan(identity, is_gone, False, bool(_why_obsolete(baseline, root, collected)))
            lost += [] if baseline.retired else [(orphan, line)]
        else:
            lines_in_use |= line
    return tuple(replace(orphan, has_heir=bool(line & lines_in_use)) for orphan, line in lost)
