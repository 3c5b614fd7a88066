"""Decides which generator that is gone a new one is: moved, renamed, or both. Pure functions.

A wrong match fails new code for another's speed, which --halide-update settles. A missed one lets a slowdown become the
baseline. So any one likeness is enough for a race, and only two that agree, or equal outputs, pass a baseline on.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath

from pytest_halide_tune.frontend.variant import Variant


class Behaviour(Enum):
    """Of the earlier code, on today's workload."""

    SAME_OUTPUTS = "same outputs"
    OTHER_OUTPUTS = "other outputs"
    CANNOT_RUN = "cannot run"
    UNKNOWN = "its code can't be had"


@dataclass(frozen=True)
class MissingGenerator:
    variant: Variant
    # Where git says that its file went.
    new_path: str | None = None
    # Another generator is known to carry on from it.
    has_heir: bool = False


@dataclass(frozen=True)
class Move:
    """With no match, any candidates are what it might be."""

    match: Variant | None = None
    why: str = ""
    candidates: tuple[Variant, ...] = ()
    # Only the test is another, and `why` names the one that it was.
    is_of_the_test: bool = False
    # It is raced against the match, but does not take over its code.
    is_another_pipeline: bool = False
    # With no match, it is raced against its own baseline for another workload, and does not take that over either.
    is_another_workload: bool = False

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.candidates)

    def __str__(self) -> str:
        if self.match and self.is_of_the_test:
            return f"It was matched with the baseline of {self.why}, which is gone."
        if self.match:
            return f"It was matched with {_name(self.match)}, which is gone: {self.why}."
        return (
            f"It may be {' or '.join(map(_name, self.candidates))}, moved or renamed, but {self.why}. So nothing was "
            "raced against it."
        )


def follow(today: Variant, gone: Sequence[MissingGenerator], behaviour: Callable[[Variant], Behaviour]) -> Move:
    """`behaviour` runs code, so it is asked only when names and paths don't settle it."""

    def same_name(missing: MissingGenerator) -> bool:
        return missing.variant.generator == today.generator

    def same_file(missing: MissingGenerator) -> str:
        if missing.variant.path == today.path:
            return "it was in the same file"
        if missing.new_path == today.path:
            return "git shows its file as renamed"
        is_namesake = missing.new_path is None and PurePath(missing.variant.path).name == PurePath(today.path).name
        return "its file had the same name" * is_namesake

    def reasons(missing: MissingGenerator) -> list[str]:
        return list(filter(None, ["it had the same name" * same_name(missing), same_file(missing)]))

    possible = [missing for missing in gone if not missing.has_heir or len(reasons(missing)) == 2]
    namesakes = [missing.variant for missing in possible if len(reasons(missing)) == 2]
    if namesakes and all(variant.params != today.params for variant in namesakes):
        return Move(nearest_parameters(today, namesakes), "it had the same name and file", is_another_pipeline=True)
    possible = [missing for missing in possible if missing.variant.params == today.params]
    if len(certain := [missing for missing in possible if len(reasons(missing)) == 2]) == 1:
        return Move(certain[0].variant, ", and ".join(reasons(certain[0])))

    found = {repr(missing): behaviour(missing.variant) for missing in certain or possible}

    def evidence(missing: MissingGenerator) -> tuple[bool, int, bool]:
        shown = found[repr(missing)]
        return shown is Behaviour.SAME_OUTPUTS, len(reasons(missing)), shown is Behaviour.OTHER_OUTPUTS

    strongest = max(map(evidence, certain or possible), default=(False, 0, False))
    best = [missing for missing in certain or possible if any(strongest) and evidence(missing) == strongest]
    is_equal, _, takes_the_same = strongest
    if len(best) != 1:
        return Move(None, "they are equally likely", tuple(missing.variant for missing in best))
    shown = ["its code gives the same outputs"] * is_equal + ["it can run on today's arguments"] * takes_the_same
    return Move(best[0].variant, ", and ".join([*reasons(best[0]), *shown]), is_another_pipeline=not is_equal)


def nearest_parameters(today: Variant, others: Sequence[Variant]) -> Variant:
    """By the settings that they share, then by the values, as after a rename, and then by how far numbers moved."""

    def nearness(other: Variant) -> tuple[int, int, float]:
        pairs = [(value, other.params.get(name)) for name, value in today.params.items()]
        moved = sum(abs(a - b) for a, b in pairs if isinstance(a, int | float) and isinstance(b, int | float))
        values = Counter(today.params.values()) & Counter(other.params.values())
        return -len(today.params.items() ^ other.params.items()), values.total(), -moved

    return max(others, key=nearness)


def _name(variant: Variant) -> str:
    return f"{variant.path}::{variant}"
