"""Searches generator parameters that only choose a schedule."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure, FailureKind, TuneError
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.frontend.variant import Value, as_text
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.measure.screen import Entry
from pytest_halide_tune.search.screening import THOROUGH, ScreenResult, screen
from pytest_halide_tune.verify.prepared_variant import OTHER_ARGUMENTS, PreparedVariant, Verified
from pytest_halide_tune.verify.thorough_checks import fault_on_other_data

Setting = dict[str, Value]

_IN_A_ROUND = 16
# These go on to be raced with the generator's own setting.
_FINALISTS = 3


@dataclass(frozen=True)
class Knobs:
    values: dict[str, tuple[Value, ...]]
    # What the variant has.
    own: Mapping[str, Value | None]

    @classmethod
    def of(cls, prepared: PreparedVariant, values: Mapping[str, Sequence[Value]]) -> "Knobs":
        """An earlier revision may lack some."""
        variant = prepared.variant
        generator = prepared.context.builder.pipelines.generator(prepared.tree, variant)
        own = (
            {name: parameter.default for name, parameter in generator.parameters.items()}
            | generator.preset
            | variant.params
        )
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


@dataclass(frozen=True)
class KnobResults:
    # Fastest first.
    best: tuple[Verified, ...]
    failed_candidates: tuple[FailedCandidate, ...]
    note: str


def search_knobs(
    prepared: PreparedVariant, manual: Verified, knobs: Knobs, transfers: bool, out_of_time: Callable[[], bool]
) -> KnobResults:
    """Raises `TuneError` if one changes the outputs."""
    scored: list[tuple[float, Setting, Verified]] = []
    failed_candidates: list[FailedCandidate] = []

    def try_all(settings: list[Setting]) -> None:
        for at in range(0, len(settings), _IN_A_ROUND):
            if (scored or failed_candidates) and out_of_time():
                return
            some = settings[at : at + _IN_A_ROUND]
            prepared.context.say(f"trying knobs, {len(scored) + len(failed_candidates)} settings done")
            results = prepared.context.executor.map(lambda setting: _attempt(prepared, manual, knobs, setting), some)
            correct = [
                (setting, result) for setting, result in zip(some, results, strict=True) if isinstance(result, Verified)
            ]
            failed_candidates.extend(result for result in results if isinstance(result, FailedCandidate))
            entries = [Entry(manual.candidate.code), *(Entry(verified.candidate.code) for _, verified in correct)]
            times = screen(prepared, entries, transfers, THOROUGH) if correct else {}
            for setting, other in correct:
                if isinstance(found := times[other.candidate.code], ScreenResult):
                    scored.append((found.log_ratio, setting, other))
                else:
                    failed_candidates.append(FailedCandidate(other.candidate.recipe, found))

    try_all(knobs.singles)
    others = knobs.others({pair: score for score, setting, _ in scored for pair in setting.items()})
    try_all(others)
    tried, whole = len(scored) + len(failed_candidates), len(knobs.singles) + len(others)
    note = f"The budget allowed only {tried} of the knobs' {whole} other settings." * (tried < whole)
    best = (
        verified
        for *_, verified in sorted(scored, key=lambda triple: triple[0])
        if verified.candidate.code != manual.candidate.code
    )
    return KnobResults(tuple(itertools.islice(best, _FINALISTS)), tuple(failed_candidates), note)


def _attempt(prepared: PreparedVariant, manual: Verified, knobs: Knobs, setting: Setting) -> Verified | FailedCandidate:
    result = prepared.attempt(recipe := knobs.recipe(setting))
    failure = result.failure if isinstance(result, FailedCandidate) else None
    if isinstance(result, Verified) and _algorithm(prepared, recipe) != _algorithm(prepared, MANUAL):
        failure = fault_on_other_data(prepared, result.candidate.code, result.verification, manual.candidate.code)
    if failure and (failure.kind is FailureKind.WRONG or OTHER_ARGUMENTS in failure.message):
        raise TuneError(
            f"A knob may only choose a schedule, and this changes the outputs: {knobs.describe(setting)}. Take it out "
            "of the knobs. To gate each value by itself, use params= or --halide-args.\n"
            f"Against the generator as it is: {failure.message}"
        )
    return result


def _algorithm(prepared: PreparedVariant, recipe: Recipe) -> str | Failure:
    model = prepared.context.builder.pipelines.model(prepared.tree, prepared.request(recipe))
    return model.definitions if isinstance(model, Model) else model
