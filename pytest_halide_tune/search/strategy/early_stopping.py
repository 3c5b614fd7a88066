"""When a search has stopped gaining. Pure."""

import math
from dataclasses import dataclass

from pytest_halide_tune.search.strategy.priors import LEAST_GAIN

# The search ends after this many edits without a gain.
_PATIENCE = 150
_LEAST_STAKE = 0.25


@dataclass
class EarlyStopping:
    # It waits for at least this many edits, however many other searches have tried.
    least: int
    # The seconds of a call, over those of the generator's slowest variant so far. A gain saves that much less here.
    stake: float = 1.0
    # The edits that searches of like pipelines have tried, and the share of this one's Funcs that those had.
    experience: tuple[int, float] = (0, 0.0)
    _best: float = math.inf
    _start: int = 0
    _gained_at: int = 0

    def should_continue(self, tried: int, score: float) -> bool:
        """To be asked after each result. It goes on for at least as long again as it took to make its last gain."""
        if math.isinf(self._best):
            self._start = tried
        if score < self._best - LEAST_GAIN:
            self._best, self._gained_at = score, tried
        edits, share = self.experience
        usual = max(_PATIENCE - share * min(edits, _PATIENCE), self._gained_at - self._start)
        patience = usual * min(max(math.sqrt(self.stake), _LEAST_STAKE), 1)
        return tried - self._gained_at < max(patience, self.least)
