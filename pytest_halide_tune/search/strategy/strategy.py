"""One task's search, as questions and answers. It starts no process, and takes its answers in any order."""

import math
from collections.abc import Callable, Mapping

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.search.database.record import SearchStats
from pytest_halide_tune.search.strategy import batches
from pytest_halide_tune.search.strategy.batches import Batch, BuiltEdit, Times
from pytest_halide_tune.search.strategy.local_search import LocalSearch
from pytest_halide_tune.search.strategy.population import Population, key_of
from pytest_halide_tune.search.strategy.proposal import Built, Kind, Member, Proposal, Source

# A member is not timed if a call takes this many times the best, and these seconds more. Some of those are cold calls.
_OUT_OF_REACH = (6, 0.05)
# The more share a batch, the colder each one's code is when its turn comes.
_MOST_IN_A_BATCH = 16
# As a log ratio: how far the leader may get ahead of what has been confirmed.
_UNCONFIRMED = 0.08


class Strategy:
    """`may_edit` is asked before each edit, with the number of starts that are still being built."""

    def __init__(
        self,
        population: Population,
        stats: SearchStats,
        starts: Mapping[Kind, Source],
        local_search: LocalSearch,
        may_edit: Callable[[int], bool],
    ) -> None:
        # Starts that failed while they were timed, and leaders that were wrong.
        self.failed_candidates: list[FailedCandidate] = []
        self._population, self._stats, self._local_search, self._may_edit = population, stats, local_search, may_edit
        self._starts = starts
        self._starts_building = 0
        self._ready: list[BuiltEdit] = []
        self._being_timed: list[Batch] = []
        self._is_on_a_part = False
        self._confirmed = math.inf

    def ask(self, now: float) -> Proposal | None:
        for source in self._starts.values():
            if proposal := source.ask(now):
                self._starts_building += 1
                return proposal
        return self._local_search.ask(now) if self._may_edit(self._starts_building) else None

    def is_overdue(self, proposal: Proposal, now: float) -> bool:
        return self._starts.get(proposal.kind, self._local_search).is_overdue(proposal, now)

    def tell_built(self, proposal: Proposal, result: Built | Failure, now: float) -> None:
        self._starts.get(proposal.kind, self._local_search).tell(proposal, result, now)
        if proposal.kind is Kind.EDIT and isinstance(result, Built):
            self._ready.append(BuiltEdit(proposal, result))
        elif proposal.kind in self._starts:
            self._starts_building -= 1
            if isinstance(result, Built):
                self.add_start(proposal.family, result)
            elif result.kind is not FailureKind.BUDGET:
                self._population.note(Member(proposal.recipe, proposal.family, math.inf), result)

    def add_start(self, family: str, built: Built) -> None:
        assert built.verified
        population, recipe = self._population, built.verified.candidate.recipe
        if all(start.recipe != recipe for start in population.starts):
            score = math.log(built.verified.verification.seconds)
            start = Member(recipe, family, score, built.tree, built.seconds, built)
            start.is_verified, start.verified = True, built.verified
            population.members = [member for member in population.members if member.recipe != recipe]
            population.seen.add(key_of(recipe))
            population.starts.append(start)
            population.keep_best(start)

    @property
    def waiting(self) -> int:
        """How many edits are built and not yet timed."""
        return len(self._ready)

    def next_batch(self) -> Batch | None:
        """Starts come first, and by themselves, since none of them may be cut off."""
        near = self._within_reach()
        if confirmation := self._confirmation(near):
            self._being_timed.append(confirmation)
            return confirmation
        busy = {member for batch in self._being_timed for member in batch.rivals}
        unmeasured = [member for member in near if not member.is_measured and member not in busy]
        has_starts = len(near) > 1 and any(member.verified for member in unmeasured)
        waits = [child for child in self._ready if (parent := child.proposal.parent) and parent.is_building]
        children = [] if has_starts else [child for child in self._ready if child not in waits][:_MOST_IN_A_BATCH]
        if not near or not (children or (unmeasured and near[1:])):
            return None
        self._ready = [child for child in self._ready if child not in children]
        anchor = [member for member in near if member.is_measured][:1]
        others = (*(child.proposal.parent for child in children), self._population.last_anchor)
        rivals = (*anchor, *near[:2], *unmeasured[:_MOST_IN_A_BATCH], *(others if children else ()))
        self._being_timed.append(
            Batch({member: member.built for member in rivals if member and member.built}, children)
        )
        return self._being_timed[-1]

    def _confirmation(self, near: list[Member]) -> Batch | None:
        """Each leader is the luckiest of a batch and anchors the next, so luck adds up. Against a start it can't."""
        starts = [start for start in self._population.starts if start.is_measured]
        measured = [member for member in near if member.is_measured]
        if not (starts and measured) or any(batch.confirms for batch in self._being_timed):
            return None
        best = min(starts, key=lambda start: start.score)
        if measured[0].score > min(self._confirmed, best.score) - _UNCONFIRMED:
            return None
        return Batch({member: member.built for member in (best, *measured) if member.built}, (), confirms=True)

    def _within_reach(self) -> list[Member]:
        """A start's score is one call by the wall clock until it is timed, so it is held against other such calls."""
        built, (ratio, spare) = [member for member in self._population.members if member.built], _OUT_OF_REACH
        calls = (start.verified.verification.seconds for start in self._population.starts if start.verified)
        best = max([min(calls, default=0), *(math.exp(member.score) for member in built[:1])])
        return [member for member in built if member.recipe.by_rules or math.exp(member.score) < ratio * best + spare]

    def tell_timed(self, batch: Batch, times: Times, *, is_on_a_part: bool = False) -> None:
        population = self._population
        self._being_timed.remove(batch)
        # The edits' scores are not to be believed once the part of the output that they came from is given up.
        for member in population.members if self._is_on_a_part and not is_on_a_part else ():
            member.is_measured &= member.verified is not None
        self._is_on_a_part = is_on_a_part
        for member, built in batch.rivals.items():
            if isinstance(failure := times[built.code], Failure):
                self._drop(member, failure)
                if member is batch.anchor:
                    self._ready += batch.children
                    return
        for child in batch.children:
            if isinstance(failure := times[child.built.code], Failure):
                self._local_search.fail(child.proposal, failure)
            else:
                self._stats.timed += 1
        heads = population.heads
        self._local_search.join(heads, batches.score(population, batch, times, is_on_a_part=is_on_a_part))
        if batch.confirms:
            self._confirmed = min(member.score for member in (batch.anchor, *population.members) if member.is_measured)

    def to_verify(self) -> Member | None:
        """A leader that is wrong must not be built on for long."""
        leader = self._population.last_anchor
        return leader if leader and leader in self._population.members[:1] and not leader.is_verified else None

    def tell_verified(self, member: Member, failure: Failure | None) -> None:
        member.is_verified = failure is None
        if failure and failure.kind is not FailureKind.BUDGET:
            self._drop(member, failure)

    def _drop(self, member: Member, failure: Failure) -> None:
        if member.verified or failure.kind is FailureKind.WRONG:
            self.failed_candidates.append(FailedCandidate(member.recipe, failure))
        member.built = None
        self._population.note(member, failure)
