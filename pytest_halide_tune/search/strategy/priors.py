"""How much likelier than usual a change is to pay, going by the trials so far."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_halide_tune.search.database.record import Trial

# A change has paid if its stages gain this much, as a log ratio of their time.
LEAST_GAIN = 0.02
# It has done harm if they gain less than this.
_COSTS = -0.05


class MutatorPriors:
    def __init__(self, trials: Iterable[Trial], family: str) -> None:
        self._of_kind: dict[str, float] = defaultdict(lambda: 1.0)
        self._of_verb: dict[str, float] = defaultdict(lambda: 1.0)
        self._on_func: dict[tuple[str, str], float] = defaultdict(lambda: 1.0)
        for trial in trials:
            pays, costs = trial.gain is not None and trial.gain > LEAST_GAIN, trial.gain is None or trial.gain < _COSTS
            if pays:
                # The schedule is another now, so what failed on it may be worth a second try.
                self._on_func.update(
                    {key: priors**0.85 for key, priors in self._on_func.items() if key[1] in trial.funcs}
                )
            self._of_kind[trial.kind] = _within(self._of_kind[trial.kind] * (2.5 if pays else 0.6 if costs else 0.8))
            verb = trial.kind.split()[0]
            self._of_verb[verb] = _within(self._of_verb[verb] * (1.4 if pays else 0.92))
            for func in trial.funcs if trial.family == family else ():
                # Among many Funcs, it may have helped some and hurt others.
                floor = 0.01 if len(trial.funcs) == 1 else 0.15
                self._on_func[trial.kind, func] = 1.0 if pays else self._on_func[trial.kind, func] * floor

    def of(self, kind: str, funcs: tuple[str, ...]) -> float:
        here = sum(self._on_func.get((kind, func), 1.0) for func in funcs) / len(funcs)
        return self._of_kind[kind] * self._of_verb[kind.split()[0]] * here


def _within(priors: float) -> float:
    return min(max(priors, 0.15), 5.0)
