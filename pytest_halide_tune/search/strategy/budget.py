"""What the autoschedulers may spend of a budget. Pure."""

from dataclasses import dataclass

from pytest_halide_tune.search.settings import SearchSettings

# Shares of the budget for (the autoschedulers, their probes), when a few edits are to follow.
_SHARES_WITH_FEW_EDITS = (0.5, 0.5)
# The same when edits could use it all. They find more in a second than a beam search does.
_SHARES_WITH_MANY = (0.1, 0.02)
# What is left of the first once they have lost on other variants.
_SHARE_IN_DOUBT = 0.4
# A search that goes on must still fetch what the autoschedulers found, however little is left.
_SECONDS_FOR_CACHED = 5.0


@dataclass(frozen=True)
class Budget:
    seconds: float
    # No probe starts later than this.
    probe_seconds: float
    # The seconds of a call of the manual schedule, if the search may fall back on that.
    fallback: float | None = None
    # Edits are to follow, so one that is sure to lose is of no use.
    skips_sure_losers: bool = False
    # Also one that verifies slowly.
    stops_slow_ones: bool = False
    # An autoscheduler gets no more probes once its first answers are far behind.
    stops_lagging_probes: bool = False


def autoscheduler_budget(
    settings: SearchSettings, spent: float, fallback: float | None, *, goes_on: bool, in_doubt: bool
) -> Budget:
    shares = _SHARES_WITH_MANY if settings.fills_the_budget else _SHARES_WITH_FEW_EDITS if settings.edits else (1, 1)
    stops_lagging_probes = bool(settings.edits) and not settings.tries_all_probes
    if stops_lagging_probes and in_doubt:
        shares = (_SHARE_IN_DOUBT * shares[0], 0)
    left, least = settings.budget - spent, _SECONDS_FOR_CACHED * goes_on
    seconds, for_probes = (max(share * left, min(share * settings.budget, least)) for share in shares)
    return Budget(seconds, for_probes, fallback, bool(settings.edits), settings.fills_the_budget, stops_lagging_probes)
