"""Tells apart what each of a schedule's changes did, from the times of its root Funcs. Pure functions."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_halide_tune.ir.model import stem
from pytest_halide_tune.schedule.differences import Aspect, Difference, differences
from pytest_halide_tune.schedule.tree import ROOT
from pytest_halide_tune.search.space.placement import Placement

# Seconds by root Func, for each round of a race.
Profile = Sequence[Mapping[str, float]]


@dataclass(frozen=True)
class Part:
    """Changes that bear on the same root Funcs, and on no others."""

    roots: frozenset[str]
    differences: tuple[Difference, ...]


def parts(before: Placement, after: Placement) -> list[Part]:
    found: list[Part] = []
    for difference in differences(before.tree, after.tree):
        roots = frozenset(root for placement in (before, after) for root in _touched(placement, difference))
        joined = [part for part in found if part.roots & roots]
        found = [part for part in found if part not in joined]
        found.append(
            Part(
                roots.union(*(part.roots for part in joined)),
                (*(d for part in joined for d in part.differences), difference),
            )
        )
    return found


def _touched(placement: Placement, difference: Difference) -> set[str]:
    """Another layout changes how a Func is read, too."""
    name = difference.func
    readers = placement.tree.uses.get(name, ()) if difference.aspect is Aspect.LAYOUT else ()
    return set().union(placement.roots.get(name, ()), *(placement.roots[use.consumer] for use in readers))


def by_root(placement: Placement, stages: Profile) -> Profile:
    """From the names that Halide reports. It gives a Func that a schedule makes a suffix of its own choice."""
    roots = {node.name: next(iter(placement.roots[node.name])) for node in placement.tree.nodes if node.compute == ROOT}
    roots = {stem(name): root for name, root in roots.items()} | roots
    rounds = []
    for stage_seconds in stages:
        rounds.append(seconds := defaultdict[str, float](float))
        for name, spent in stage_seconds.items():
            seconds[roots.get(name) or roots.get(stem(name), name)] += spent
    return rounds


def shares(profile: Profile) -> dict[str, float]:
    medians = {
        root: statistics.median(stage_seconds.get(root, 0) for stage_seconds in profile)
        for root in (profile[0] if profile else ())
    }
    return {root: seconds / sum(medians.values()) for root, seconds in medians.items() if seconds}


def gain(roots: frozenset[str], before: Profile, after: Profile) -> tuple[float, float]:
    """The log of their time before over their time after; and the share of the whole time before that this saves."""

    def spent(stage_seconds: Mapping[str, float]) -> float:
        return sum(stage_seconds.get(root, 0) for root in roots) + 1e-9

    logged = statistics.median(math.log(spent(a) / spent(b)) for a, b in zip(before, after, strict=False))
    share = statistics.median(spent(stage_seconds) / (sum(stage_seconds.values()) + 1e-9) for stage_seconds in before)
    return logged, share * (1 - math.exp(-logged))
