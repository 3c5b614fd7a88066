"""What a build gives."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.common.units import times
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.schedule.directives import Schedule, from_lines
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.parsing import parse
from pytest_halide_tune.schedule.rendering import render
from pytest_halide_tune.store.objects import Code

_LONGEST = 100


@dataclass(frozen=True)
class Change:
    """Something that a user can do to the manual schedule, in their own names."""

    text: str
    # The time without it over the time with it. None if it could not be measured by itself.
    gain: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({times(self.gain)})" if self.gain else self.text

    @property
    def lines(self) -> list[str]:
        """For a terminal, with the gain first. A long chain of calls is cut short."""
        first, *others = (textwrap.shorten(part, _LONGEST, placeholder=" ...") for part in self.text.split("; and "))
        return [f"{times(self.gain) if self.gain else '':6} {first}", *(f"{'':6} and {part}" for part in others)]


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    code: Code
    # The autoscheduler's source, or a manual schedule's loop nest. Lines, so that JSON holding it diffs well.
    schedule: tuple[str, ...]
    # How a tuned candidate that began as manual differs from it.
    changes: tuple[Change, ...] = ()

    def scheduling_calls(self, model: Model) -> Schedule:
        """`model` is the pipeline that its recipe is given. Some autoscheduler output is unreplayable."""
        if self.recipe.edited:
            return from_lines(self.recipe.edited, model)
        return render(lift(model)) if self.recipe.is_manual else parse(self.schedule, model)


@dataclass(frozen=True)
class Algorithm:
    """Digests of what a generator computes, from its IR."""

    # As generated for one device, with the extern functions that it calls.
    on_device: str
    # As generated for a CPU with no features, which is comparable between devices.
    portable: str


@dataclass(frozen=True)
class FailedCandidate:
    """A recipe that gave no candidate worth racing."""

    recipe: Recipe
    failure: Failure


def describe_failed(failed: FailedCandidate) -> str:
    return f"{failed.recipe}: " + textwrap.indent(explain(failed.failure), "    ").lstrip()


def list_failed(failed_candidates: Iterable[FailedCandidate]) -> str:
    """Probes are left out: they only repeat their autoscheduler's trouble."""
    return "\n".join(describe_failed(failed) for failed in failed_candidates if not failed.recipe.is_probe)
