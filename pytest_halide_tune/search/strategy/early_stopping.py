"""When a search has stopped gaining. Pure."""

import math
from dataclasses import dataclass

from pytest_halide_tune.search.strategy.priors import LEAST_GAIN

# The search ends after this many edits without a gain. Edits that other searches made to the leader count.
_PATIENCE = 150
# At least this many must be tried in this search.
_LEAST_PATIENCE = 30
_LEAST_STAKE = 0.25


@dataclass
class EarlyStopping:
    # The seconds of a call, over those of the generator's slowest variant so far. A gain saves that much less here.
    stake: float = 1.0
    _best: float = math.inf
    _start: int = 0
    _gained_at: int = 0

    def should_continue(self, tried: int, score: float, *, inherited: int = 0) -> bool:
        """To be asked after each result. It goes on for at least as long again as it took to make its last gain."""
        if math.isinf(self._best):
            self._start = tried
        if score < self._best - LEAST_GAIN:
            self._best, self._gained_at = score, tried
        usual = max(_PATIENCE - inherited, _LEAST_PATIENCE)
        patience = max(usual, self._gained_at - self._start) * min(max(math.sqrt(self.stake), _LEAST_STAKE), 1)
        return tried - self._gained_at < patience
