"""From measurements to a profile in the user's names, with the stages that account for a slowdown first."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from pytest_halide_tune.explain.changes import Comparison, FuncChange, Kind, compare
from pytest_halide_tune.explain.outline import Outline
from pytest_halide_tune.ir.kernel_names import stage_of_kernel
from pytest_halide_tune.ir.model import plain_name
from pytest_halide_tune.measure.stage_timer import ELSEWHERE, StageMeasurement, Stages

# A Func, and which of its definitions. Sampling does not tell those apart, so there it is always 0.
Key = tuple[str, int]

# Of two stages that slowed about as much, the one that was edited is the likelier cause.
_WEIGHT_OF_AN_EDIT = 2
# Stages are blamed until they cover this share of the slowdown.
_ENOUGH = 0.8
# After the first, a stage needs this share to be blamed.
_LEAST_BLAME = 0.1
_MOST_BLAMED = 4
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Stage:
    name: str
    # Per call. 0 for one that is gone; and None if it is new, or the earlier code was not profiled.
    seconds: float
    earlier_seconds: float | None = None
    # On average while it runs; on a GPU, those launched.
    threads: float = 0.0
    allocations: float = 0.0
    peak_bytes: int = 0
    # The Funcs that are computed within it, and what has changed in it or in them.
    holds: tuple[str, ...] = ()
    changes: tuple[FuncChange, ...] = ()
    # Its share of the slowdown, if it is among those that account for it.
    blame: float = 0.0
    is_a_func: bool = True


@dataclass(frozen=True)
class Profile:
    # The worst slowdown first if the earlier code was profiled beside it, and otherwise the longest.
    stages: tuple[Stage, ...] = ()
    by_kernel: bool = False
    comparison: Comparison | None = None
    # Sentences on what could not be had.
    gaps: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    @property
    def blamed(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.blame]


@dataclass(frozen=True)
class ProfiledCode:
    """Today's code or the earlier, with as much as is known of it."""

    # From the race.
    seconds: float
    outline: Outline | None = None
    measurements: Stages | None = None
    by_kernel: bool = False

    @cached_property
    def stages(self) -> dict[Key, StageMeasurement]:
        """For one call. Profiling slows that, so they are fitted into the race's time."""
        found: dict[Key, StageMeasurement] = {}
        fit = self._kernels if self.by_kernel else self._samples
        for key, measured in fit(self.measurements) if self.measurements else ():
            found.setdefault(key, StageMeasurement()).add(measured)
        return found

    def _samples(self, taken: Stages) -> Iterator[tuple[Key, StageMeasurement]]:
        scale = self.seconds / (sum(stage.seconds for stage in taken.values()) or 1)
        for name, stage in taken.items():
            yield (self.outline.loops_of(name) if self.outline else name, 0), stage.scaled(scale)

    def _kernels(self, taken: Stages) -> Iterator[tuple[Key, StageMeasurement]]:
        """The host gets only the time that they leave."""
        total = sum(stage.seconds for name, stage in taken.items() if name != ELSEWHERE)
        scale = min(self.seconds / (total or 1), 1)
        for name, stage in taken.items():
            if name == ELSEWHERE:
                yield (name, 0), StageMeasurement(max(0, min(stage.seconds, self.seconds - scale * total)))
            else:
                yield stage_of_kernel(name, self.outline.by_name if self.outline else ()), stage.scaled(scale)

    def title(self, key: Key) -> str:
        func, stage = key
        if func == ELSEWHERE:
            return "(launching, and work on the host)" if self.by_kernel else "(outside any Func)"
        return (self.outline.title(func) if self.outline else func) + f".update({stage - 1})" * bool(stage)


def holders(outline: Outline, stages: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each Func, the stages that compute it: its own and one that it is fused with, or those it is inlined in."""

    @cache
    def of(name: str) -> tuple[str, ...]:
        if own := tuple(func for func in dict.fromkeys((name, outline.loops_of(name))) if func in stages):
            return own
        return tuple(dict.fromkeys(stage for consumer in outline.by_name[name].consumers for stage in of(consumer)))

    return {func.name: of(func.name) for func in reversed(outline.funcs)}


def profile_of(today: ProfiledCode, earlier: ProfiledCode | None = None, gaps: tuple[str, ...] = ()) -> Profile:
    comparison = compare(earlier.outline, today.outline) if earlier and earlier.outline and today.outline else None
    now, outline = today.stages, today.outline or Outline(())
    then, gone_titles = _in_todays_names(earlier, today, comparison) if earlier and now else ({}, {})
    held_by = holders(outline, {func for func, _ in now})
    held, changes = defaultdict[str, list[str]](list), defaultdict[str, list[FuncChange]](list)
    for part in outline.funcs:
        for holder in held_by[part.name]:
            held[holder] += [part.title] * (holder != part.name and not part.is_input)
    for change in comparison.changes if comparison else ():
        for holder in held_by.get(change.name, ()) if change.kind is not Kind.REMOVED else ():
            changes[holder].append(change)
    growth = _growth({key: measured.seconds for key, measured in now.items()}, then, outline, held_by)

    def rank(key: Key) -> float:
        if not then:
            return now[key].seconds
        return growth[key] * (_WEIGHT_OF_AN_EDIT if changes[key[0]] and growth[key] > 0 else 1)

    keys = sorted(now, key=rank, reverse=True)
    blame = _blame([(key, growth[key]) for key in keys]) if then else {}
    total = sum(measured.seconds for measured in now.values())
    stages = [
        Stage(
            today.title(key),
            now[key].seconds,
            then.get(key),
            now[key].thread_seconds / now[key].seconds if now[key].seconds and key[0] != ELSEWHERE else 0.0,
            now[key].allocations,
            now[key].peak_bytes,
            tuple(held[key[0]]),
            tuple(changes[key[0]]),
            blame.get(key, 0.0),
            key[0] != ELSEWHERE,
        )
        for key in keys
        if key[0] != ELSEWHERE or key in blame or now[key].seconds > _NEGLIGIBLE * total
    ]
    stages += [Stage(title, 0.0, then[key]) for key, title in gone_titles.items() if key not in now]
    return Profile(tuple(stages), today.by_kernel, comparison, gaps)


def _in_todays_names(
    earlier: ProfiledCode, today: ProfiledCode, comparison: Comparison | None
) -> tuple[dict[Key, float], dict[Key, str]]:
    """The earlier stages' seconds and titles. One whose Func is gone gets a name that none has."""
    if comparison:
        names = comparison.funcs
    else:
        own = {func for func, _ in today.stages}
        plain = {plain_name(func): func for func in own}
        names = {func: func if func in own else plain.get(plain_name(func), func) for func, _ in earlier.stages}
    seconds, titles = defaultdict[Key, float](float), dict[Key, str]()
    for (func, stage), measured in earlier.stages.items():
        key = (names.get(func, f"{func}.gone") if func != ELSEWHERE else func, stage)
        seconds[key] += measured.seconds
        titles |= {key: earlier.title((func, stage))} if func != ELSEWHERE else {}
    return dict(seconds), titles


def _growth(
    now: Mapping[Key, float], then: Mapping[Key, float], outline: Outline, held_by: Mapping[str, tuple[str, ...]]
) -> dict[Key, float]:
    """Work that only moved, into a consumer or out of one, is no slowdown."""
    growth = {key: seconds - then.get(key, 0) for key, seconds in now.items()}
    for (func, _), seconds in (item for item in then.items() if item[0] not in now):
        heirs = [key for key in now if key[0] in held_by.get(func, ())]
        for key in heirs:
            growth[key] -= seconds * now[key] / (sum(now[heir] for heir in heirs) or 1)
    for key in (key for key in now if key not in then and key[0] in outline.by_name):
        consumers = {stage for name in outline.by_name[key[0]].consumers for stage in held_by[name]}
        for relieved in (stage for stage in now if stage[0] in consumers and growth[stage] < 0):
            moved = min(growth[key], -growth[relieved])
            growth[key] -= moved
            growth[relieved] += moved
    return growth


def _blame(ranked: list[tuple[Key, float]]) -> dict[Key, float]:
    total, blame = sum(max(0, growth) for _, growth in ranked), dict[Key, float]()
    for key, growth in ranked:
        is_wanted = len(blame) < _MOST_BLAMED and sum(blame.values()) < _ENOUGH and growth >= _LEAST_BLAME * total
        if growth > 0 and (is_wanted or not blame):
            blame[key] = growth / total
    return blame
