"""Decides which generator that is gone a new one is: moved, renamed, or both. Pure functions.

A wrong match would fail new code for another's speed, and a missed one would let a slowdown become the baseline. So a
match needs two things that agree, or equal outputs; one alone is reported, and holds the baseline back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath

from pytest_halide_tune.generators.variant import Variant


class Behaviour(Enum):
    """Of the earlier code, on today's workload."""

    SAME_OUTPUTS = "same outputs"
    OTHER_OUTPUTS = "other outputs"
    CANNOT_RUN = "cannot run"
    UNKNOWN = "its code can't be had"


@dataclass(frozen=True)
class Gone:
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
    # With nothing in common but their arguments. They hold nothing back.
    lookalikes: tuple[Variant, ...] = ()

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.candidates)

    def __str__(self) -> str:
        if self.match and self.is_of_the_test:
            return f"It was matched with the baseline of {self.why}, which is gone."
        if self.match:
            return f"It was matched with {_name(self.match)}, which is gone: {self.why}."
        if not self.candidates:
            return (
                f"It takes the arguments of {' and of '.join(map(_name, self.lookalikes))}, which is gone, but has "
                "another name, file and outputs. It counts as new, and was not raced against that."
            )
        return (
            f"It may be {' or '.join(map(_name, self.candidates))}, moved or renamed, but that is ambiguous: "
            f"{self.why}. So nothing was raced against it, and it gets no baseline until --halide-update."
        )


def follow(today: Variant, gone: Sequence[Gone], behaviour: Callable[[Variant], Behaviour]) -> Move:
    """`behaviour` runs code, so it is asked only when names and paths don't settle it."""

    def same_name(one: Gone) -> bool:
        return one.variant.generator == today.generator

    def same_file(one: Gone) -> str:
        if one.variant.path == today.path:
            return "it was in the same file"
        if one.new_path == today.path:
            return "git shows its file as renamed"
        is_namesake = one.new_path is None and PurePath(one.variant.path).name == PurePath(today.path).name
        return "its file had the same name" * is_namesake

    def reasons(one: Gone) -> list[str]:
        return list(filter(None, ["it had the same name" * same_name(one), same_file(one)]))

    possible = [
        one for one in gone if one.variant.params == today.params and (not one.has_heir or len(reasons(one)) == 2)
    ]
    if len(certain := [one for one in possible if len(reasons(one)) == 2]) == 1:
        return Move(certain[0].variant, ", and ".join(reasons(certain[0])))

    tried = [(one, behaviour(one.variant)) for one in certain or possible]
    if equal := [one for one, found in tried if found is Behaviour.SAME_OUTPUTS]:
        best = [one for one in equal if len(reasons(one)) == max(len(reasons(other)) for other in equal)]
        if len(best) == 1:
            return Move(best[0].variant, ", and ".join([*reasons(best[0]), "its code gives the same outputs"]))
        return Move(None, "they all give the same outputs", tuple(one.variant for one in best))
    doubtful = [one for one, found in tried if same_name(one) or (same_file(one) and found is not Behaviour.CANNOT_RUN)]
    why = f"{', and '.join(reasons(doubtful[0]))}, but equal outputs were not shown" if doubtful else ""
    lookalikes = tuple(one.variant for one, found in tried if found is Behaviour.OTHER_OUTPUTS)
    return Move(None, why, tuple(one.variant for one in doubtful), lookalikes=lookalikes)


def _name(variant: Variant) -> str:
    return f"{variant.path}::{variant}"
