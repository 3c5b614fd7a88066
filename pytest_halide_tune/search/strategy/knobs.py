"""Searches generator parameters that only choose a schedule."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.frontend.variant import Value, as_text
from pytest_halide_tune.search.strategy.population import Population, key_of
from pytest_halide_tune.search.strategy.proposal import Built, Kind, Proposal

Setting = dict[str, Value]

# However small the budget.
_ALWAYS_TRIED = 2


@dataclass(frozen=True)
class Knobs:
    values: dict[str, tuple[Value, ...]]
    # What the variant has.
    own: Mapping[str, Value | None]

    @classmethod
    def of(cls, builder: VariantBuilder, values: Mapping[str, Sequence[Value]]) -> "Knobs":
        """An earlier revision may lack some."""
        defaults = {name: parameter.default for name, parameter in builder.generator.parameters.items()}
        own = defaults | builder.generator.preset | builder.variant.params
        return cls({name: tuple(some) for name, some in values.items() if name in own}, own)

    def recipe(self, setting: Setting) -> Recipe:
        """It names every knob, so that it gives the same schedule when a default changes."""
        own = {name: value for name in self.values if (value := self.own[name]) is not None}
        return Recipe(MANUAL.scheduler, knobs=own | setting)

    @property
    def singles(self) -> list[Setting]:
        """One knob turned at a time, which shows what each does and which one is at fault."""
        return [{name: value} for name, some in self.values.items() for value in some if value != self.own[name]]

    def others(self, scores: Mapping[tuple[str, Value], float]) -> list[Setting]:
        """The rest of the grid, likeliest first. A value that failed alone may still work with another."""
        axes = [dict.fromkeys((*some, self.own[name])) for name, some in self.values.items()]
        grid = (
            {
                name: value
                for name, value in zip(self.values, values, strict=True)
                if value is not None and value != self.own[name]
            }
            for values in itertools.product(*axes)
        )
        return sorted(
            (setting for setting in grid if len(setting) > 1),
            key=lambda setting: sum(scores.get(pair, 1.0) for pair in setting.items()),
        )

    def describe(self, setting: Mapping[str, Value]) -> str:
        turned = {name: value for name, value in setting.items() if value != self.own.get(name)}
        was = [as_text(self.own[name]) for name in turned if self.own.get(name) is not None]
        now = ", ".join(f"{name}={as_text(value)}" for name, value in turned.items())
        return f"{now}, not {', '.join(was)}" if was and len(was) == len(turned) else now


class KnobSettings:
    """Proposes each knob's values alone, and then their combinations, until the time `end`."""

    def __init__(self, knobs: Knobs, population: Population, end: float) -> None:
        self.failed_candidates: list[FailedCandidate] = []
        self._knobs, self._population, self._end = knobs, population, end
        self._queue, self._has_combined = knobs.singles, False
        self._asked = self._told = 0

    @property
    def notes(self) -> list[str]:
        whole = len(self._knobs.singles) + len(self._knobs.others({}))
        return [f"The budget allowed only {self._told} of the knobs' {whole} other settings."] * (self._told < whole)

    def ask(self, now: float) -> Proposal | None:
        if now > self._end and self._asked >= _ALWAYS_TRIED:
            return None
        if not (self._queue or self._has_combined or self._told < self._asked):
            scores = {key_of(start.recipe): start.score for start in self._population.starts}
            singles = ((setting, key_of(self._knobs.recipe(setting))) for setting in self._knobs.singles)
            own = scores.get(key_of(MANUAL), 0.0)
            gains = {pair: scores[key] - own for setting, key in singles if key in scores for pair in setting.items()}
            self._queue, self._has_combined = self._knobs.others(gains), True
        if not self._queue:
            return None
        self._asked += 1
        return Proposal(Kind.KNOBS, self._knobs.recipe(self._queue.pop(0)), MANUAL.origin)

    def tell(self, proposal: Proposal, result: Built | Failure, now: float) -> None:
        self._told += 1
        if isinstance(result, Failure):
            self.failed_candidates.append(FailedCandidate(proposal.recipe, result))

    def is_overdue(self, proposal: Proposal, now: float) -> bool:
        return False
