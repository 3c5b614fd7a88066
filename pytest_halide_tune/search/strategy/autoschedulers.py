"""Proposes the planned recipes, within the autoschedulers' share of the budget."""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.search.strategy.population import key_of
from pytest_halide_tune.search.strategy.proposal import Built, Kind, Proposal

# Shares of the budget for (the autoschedulers, their probes), when a few edits are to follow.
_SHARES_WITH_FEW_EDITS = (0.5, 0.5)
# The same when edits could use it all. They find more in a second than a beam search does.
_SHARES_WITH_MANY = (0.1, 0.02)
# What is left of the first once they have lost on other variants.
_SHARE_IN_DOUBT = 0.4
# A search that goes on must still fetch what the autoschedulers found, however little is left.
_SECONDS_FOR_CACHED = 5.0
_EXHAUSTED = (FailureKind.TIMEOUT, FailureKind.MEMORY, FailureKind.BUDGET)
# A beam search is stopped early enough for a cheaper one to take its place.
_BEAM_SHARE = 0.75
# Even with the manual schedule to fall back on, the first answer gets this long, if the budget has it.
_SECONDS_FOR_AN_ANSWER = 10.0
# The autoscheduler whose schedule ships today may keep one builder for this share of the budget.
_SHIPPED_SHARE = 0.5
# An autoscheduler gets no more probes once this many of its answers have failed or are far behind.
_FAIR_TRIAL = 3
# Far behind is this many times the best call.
_FAR_BEHIND = 1.5


def allowances(settings: SearchSettings, spent: float, *, goes_on: bool, in_doubt: bool) -> tuple[float, float]:
    """Seconds for the autoschedulers, and within which a probe must start."""
    shares = _SHARES_WITH_MANY if settings.fills_the_budget else _SHARES_WITH_FEW_EDITS if settings.edits else (1, 1)
    if settings.drops_probes and in_doubt:
        shares = (_SHARE_IN_DOUBT * shares[0], 0)
    left, least = settings.budget - spent, _SECONDS_FOR_CACHED * goes_on
    seconds, for_probes = (max(share * left, min(share * settings.budget, least)) for share in shares)
    return seconds, for_probes


def seconds_for_shipped(settings: SearchSettings) -> float:
    return max(_SHIPPED_SHARE * settings.budget, _SECONDS_FOR_AN_ANSWER)


class Autoschedulers:
    """The budget stops nothing until there is a correct candidate, and never stops an incumbent."""

    def __init__(
        self,
        planned: Sequence[Recipe],
        incumbents: Sequence[Recipe],
        settings: SearchSettings,
        start: float,
        allowed: tuple[float, float],
        manual_seconds: float | None,
    ) -> None:
        self.correct: list[Recipe] = []
        self.failed_candidates: list[FailedCandidate] = []
        # When the first correct one came.
        self.first_answer: float | None = None
        self._queue = plan.distinct([*incumbents, *planned])
        self._shipped, self._shipped_end = settings.shipped, start + seconds_for_shipped(settings)
        self._incumbents, self._drops_probes = incumbents, settings.drops_probes
        self._end, self._last_probe = (start + seconds for seconds in allowed)
        self._beam_end = start + _BEAM_SHARE * allowed[0]
        # From then on, manual will do.
        latest = settings.budget if settings.edits and settings.budget else math.inf
        self._fallback_from = min(start + _SECONDS_FOR_AN_ANSWER, latest) if manual_seconds else math.inf
        # By where they began: the seconds of a call of each answer. Infinite for one that failed.
        self._calls: dict[str, list[float]] = defaultdict(list, {MANUAL.origin: [manual_seconds or math.inf]})

    @property
    def best_call(self) -> float:
        return min(seconds for some in list(self._calls.values()) for seconds in some)

    @property
    def disagree_with_manual(self) -> bool:
        """Then manual may well be the one that is wrong."""
        is_wrong = any(failed.failure.kind is FailureKind.WRONG for failed in self.failed_candidates)
        return is_wrong and all(recipe.is_manual for recipe in self.correct)

    def ask(self, now: float) -> Proposal | None:
        while self._queue:
            is_incumbent = (recipe := self._queue.pop(0)) in self._incumbents
            is_spared = is_incumbent or recipe == self._shipped
            if recipe.is_probe and self._drops_probes and not is_spared and self._lags(recipe):
                continue
            if not self._is_past(recipe, self._last_probe if recipe.is_probe else self._end, now):
                return Proposal(Kind.AUTOSCHEDULER, recipe, key_of(recipe) if is_incumbent else recipe.origin)
            failure = Failure(FailureKind.BUDGET, "not started, since the search's budget was spent")
            self.failed_candidates.append(FailedCandidate(recipe, failure))
        return None

    def tell(self, proposal: Proposal, result: Built | Failure, now: float) -> None:
        recipe = proposal.recipe
        if isinstance(result, Failure):
            self._calls[recipe.origin].append(math.inf)
            self.failed_candidates.append(FailedCandidate(recipe, result))
            self._queue[:0] = filter(None, [plan.cheaper(recipe)] * (result.kind in _EXHAUSTED))
        elif result.verified:
            self._calls[recipe.origin].append(result.verified.verification.seconds)
            self.correct.append(result.verified.candidate.recipe)
            self.first_answer = now if self.first_answer is None else self.first_answer

    def is_overdue(self, proposal: Proposal, now: float) -> bool:
        return self._is_past(proposal.recipe, self._beam_end if plan.cheaper(proposal.recipe) else self._end, now)

    def _is_past(self, recipe: Recipe, end: float, now: float) -> bool:
        can_stop = self.first_answer is not None or now > self._fallback_from
        end = self._shipped_end if recipe == self._shipped else end
        return now > end and can_stop and recipe not in self._incumbents

    def _lags(self, recipe: Recipe) -> bool:
        own = self._calls[recipe.origin]
        return len(own) >= _FAIR_TRIAL and min(own) > _FAR_BEHIND * self.best_call
