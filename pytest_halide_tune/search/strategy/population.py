"""The best schedules so far, and what has been learnt from the rest."""

import math
from collections.abc import Iterable

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.search.database.record import Measurement, Trial
from pytest_halide_tune.search.strategy.proposal import Member

_FAMILIES = 5
# A schedule that builds in half the time gets twice the edits. This weight makes that worth about 2% of its score.
_QUICKNESS = 0.03
# Builds that are quicker than this earn no more.
_QUICK_SECONDS = 0.7


class Population:
    def __init__(self, earlier: Iterable[Measurement] = (), transferred: Iterable[Trial] = ()) -> None:
        """`earlier` are those of this task's earlier runs."""
        # Fastest first.
        self.members: list[Member] = []
        # Every start that was correct, however slow.
        self.starts: list[Member] = []
        self.trials = list(transferred)
        # The keys of the recipes that have been proposed.
        self.seen: set[str] = set()
        # For the database.
        self.unsaved: list[Measurement] = []
        # What the last batch was timed against.
        self.last_anchor: Member | None = None
        for measured in earlier:
            self.seen.add(key_of(measured.recipe))
            self.trials += measured.trials
            if measured.seconds and measured.recipe.edited:
                member = Member(measured.recipe, measured.family, math.log(measured.seconds), trials=measured.trials)
                member.build_seconds = measured.build_seconds
                self.members.append(member)
        self.keep_best()

    @property
    def heads(self) -> list[Member]:
        """The best of each family to build on, best first."""

        def worth(member: Member) -> float:
            return member.score + _QUICKNESS * math.log(max(member.build_seconds, _QUICK_SECONDS))

        return sorted({member.family: member for member in sorted(self.members, key=worth)[::-1]}.values(), key=worth)

    def keep_best(self, *new: Member) -> None:
        """The runner-up and the last anchor stay too, since the leader may only have been lucky, or may be wrong."""
        ranked = self.members = sorted([*self.members, *new], key=lambda member: member.score)
        verified = [member for member in ranked if member.is_verified]
        waiting = (member for member in verified if not member.is_measured)
        kept = {*ranked[:2], *self.heads[:_FAMILIES], *verified[:1], *waiting, self.last_anchor}
        self.members = [member for member in ranked if member in kept]

    def note(self, member: Member, failure: Failure | None = None) -> None:
        """One that has failed is dropped."""
        seconds = None if failure else math.exp(member.score)
        self.unsaved.append(
            Measurement(
                member.recipe, member.family, seconds, failure, member.build_seconds, member.shares, member.trials
            )
        )
        for some in (self.members, self.starts) if failure else ():
            some[:] = [other for other in some if other is not member]


def key_of(value: object) -> str:
    return digest.short(digest.of_values(value))
