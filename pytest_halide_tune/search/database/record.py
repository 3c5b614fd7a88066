"""What a search has learnt of one variant. It is saved after each round, and a later search goes on from it."""

from collections import defaultdict
from dataclasses import dataclass, field

from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.schedule.tree import Tree

# A change has paid if its stages gain this much, as a log ratio of their time.
LEAST_GAIN = 0.02
# It has done harm if they gain less than this.
_COSTS = -0.05


@dataclass(frozen=True)
class ScoredSchedule:
    """One of the best schedules so far."""

    recipe: Recipe
    # None for one that can't be edited.
    tree: Tree | None
    # Its line of descent. Keeping the best of several lets an unpolished idea outlive a polished one.
    family: str
    # The log of its time over that of the schedule that the first search started from.
    score: float = 0.0
    build_seconds: float = 0.0
    # Its profile: each root Func's share of its time. Empty until that is measured.
    shares: dict[str, float] = field(default_factory=dict)
    # It joins changes that each paid in another stage, and its score is only their sum.
    is_predicted: bool = False


@dataclass(frozen=True)
class Trial:
    """One change that was tried, whatever came of it."""

    family: str
    kind: str
    funcs: tuple[str, ...]
    # The log of the time before it over the time after. None if it did not build or run.
    gain: float | None


@dataclass
class SearchStats:
    """Where a search's effort went."""

    # Edited schedules: those tried, those of them that were timed, that failed, and that took too long to build.
    tried: int = 0
    timed: int = 0
    failed: int = 0
    stopped: int = 0
    # The seconds until there was a correct schedule that is not manual. None if none came before the edits.
    first_answer: float | None = None
    # Of the whole machine, by activity.
    seconds: dict[str, float] = field(default_factory=dict)

    def spend(self, activity: str, seconds: float) -> None:
        self.seconds[activity] = self.seconds.get(activity, 0.0) + seconds


@dataclass
class SearchRecord:
    # Fastest first.
    members: list[ScoredSchedule] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # Digests of the schedules that were tried.
    seen: list[str] = field(default_factory=list)
    # A digest of the seed and the planned recipes, and what was spent on them. Another plan gets a new budget.
    plan: str = ""
    seconds: float = 0.0
    stats: SearchStats = field(default_factory=SearchStats)
    # The recipe that the last finished search chose.
    chosen: Recipe | None = None
    # Seconds of search, each with the best time by then over that of the best start.
    progress: list[tuple[float, float]] = field(default_factory=list)


class MutatorPriors:
    """How much likelier than usual a change is to pay, going by the trials so far."""

    def __init__(self, trials: list[Trial], family: str) -> None:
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
