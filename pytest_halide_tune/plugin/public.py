"""What the fixtures hand to tests."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_halide_tune.common.text import one_line

if TYPE_CHECKING:
    from pytest_halide_tune.gate.decision import Row
    from pytest_halide_tune.tune.outcome import Outcome


class HalideTuneWarning(pytest.PytestWarning):
    """The gate passed, but could not say as much as it should have."""


@dataclass(frozen=True)
class HalideDevice:
    backend: str
    name: str
    target: str


class _Params(dict[str, Any]):
    """Holds the parameters that were set, and answers for the others with the generator's defaults."""

    def __init__(self, given: dict[str, Any], defaults: dict[str, Any]) -> None:
        super().__init__(given)
        self._defaults = defaults

    def __missing__(self, name: str) -> Any:
        return self._defaults[name]


@dataclass(frozen=True)
class HalideVariant:
    path: Path
    generator: str
    params: dict[str, Any]


class TuneResult:
    """Candidates are named by role (`manual`, `tuned`, `shipped`, `earlier-tuned` and so on) or by autoscheduler."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @property
    def verdicts(self) -> dict[str, str]:
        """For `manual` and `tuned`, as far as they exist."""
        return {role.value: judgement.verdict.value for role, judgement in self._outcome.judgements.items()}

    @property
    def autoscheduler(self) -> str:
        """The one that made the tuned candidate."""
        return self._row("tuned").candidate.recipe.scheduler

    def seconds(self, of: str = "tuned") -> float:
        """The median time of one call."""
        return self._row(of).seconds

    def speedup(self, over: str = "manual") -> float:
        """How many times as fast the tuned candidate is, from paired samples."""
        from pytest_halide_tune.gate.statistics import combine
        from pytest_halide_tune.measure.log_ratios import paired_log_ratio

        if self._row(over) is self._outcome.standard and self._outcome.speedup:
            return self._outcome.speedup.value
        processes = zip(self._row(over).samples, self._row("tuned").samples, strict=False)
        return combine([paired_log_ratio(other, tuned) for other, tuned in processes]).value

    def _row(self, name: str) -> Row:
        rows = self._outcome.rows
        by_name = {row.candidate.recipe.scheduler.lower(): row for row in rows if row.role.value == "tuned"}
        by_name |= {row.label.lower(): row for row in rows}
        if name.lower() not in by_name:
            raise LookupError(f"There is no {name!r} in this race. It has: {', '.join(row.label for row in rows)}.")
        return by_name[name.lower()]

    def __repr__(self) -> str:
        times = ", ".join(f"{row.label} {row.seconds * 1e3:.3g} ms" for row in self._outcome.rows)
        return one_line(f"<TuneResult {self._outcome.variant}: {times}>")
