"""What differs between two outlines, in their author's names."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum

from pytest_halide_tune.explain.outline import WORD, FuncOutline, Outline, translated
from pytest_halide_tune.explain.renames import given_name, match_arguments, match_funcs
from pytest_halide_tune.ir.model import plain_name

# Characters that are shown before the first difference in a long line.
_CONTEXT = 30
# Characters that are shown of a whole line.
_LONGEST = 150
_AT_A_LOOP = re.compile(r"(?:compute_at|store_at|hoist_storage|compute_with\w*)\(([^,]+),")


class Kind(Enum):
    DEFINITION = "definition"
    SCHEDULE = "schedule"
    ADDED = "added"
    REMOVED = "removed"
    CONSTRAINTS = "constraints"


@dataclass(frozen=True)
class FuncChange:
    # Halide's name for it today, or earlier if it is gone; and its author's. Empty for the buffers' constraints.
    name: str
    title: str
    kind: Kind
    was: str = ""
    now: str = ""


@dataclass(frozen=True)
class Comparison:
    # Today's name of each earlier Func that is still there; and of each word that a printed loop nest has changed.
    funcs: dict[str, str] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    # Titles, earlier and now.
    renames: tuple[tuple[str, str], ...] = ()
    changes: tuple[FuncChange, ...] = ()
    # Sentences on what changed besides the source.
    surroundings: tuple[str, ...] = ()


def compare(earlier: Outline, today: Outline) -> Comparison:
    funcs = match_funcs(earlier, today)
    gone = [func for func in earlier.funcs if func.name not in funcs]
    # Another Func may have taken the name of one that is gone.
    displaced = {func.name: f"earlier_{func.title}" for func in gone if func.name in today.by_name}
    names = match_arguments(earlier, today) | displaced | funcs
    pairs = [(earlier.by_name[was], today.by_name[now]) for was, now in funcs.items()]
    variables = {old.name: _zipped(old.variables, new.variables) | _zipped(old.loops, new.loops) for old, new in pairs}
    changes = [
        change
        for old, new in pairs
        for change in (*_of_definition(old, new, names, today), *_of_schedule(old, new, names, variables, today))
    ]
    kept = set(funcs.values())
    changes += [
        FuncChange(func.name, func.title, Kind.ADDED, now=_cut(today.readable(func.definition[-1]), 0))
        for func in today.funcs
        if func.name not in kept
    ]
    changes += [FuncChange(func.name, displaced.get(func.name, func.title), Kind.REMOVED) for func in gone]
    constraints = [translated(constraint, names) for constraint in earlier.constraints]
    if set(constraints) != set(today.constraints):
        was = ", ".join(constraint for constraint in constraints if constraint not in today.constraints)
        now = ", ".join(constraint for constraint in today.constraints if constraint not in constraints)
        changes.append(FuncChange("", "", Kind.CONSTRAINTS, today.readable(was), today.readable(now)))
    renames = [
        (old.title, new.title)
        for old, new in pairs
        if given_name(old.name) != given_name(new.name) and not old.is_wrapper
    ]
    loops = {
        was: now
        for old, new in pairs
        if not any(change.name == new.name and change.kind is Kind.SCHEDULE for change in changes)
        for was, now in variables[old.name].items()
    }
    plain = {(plain_name(was), plain_name(now)) for was, now in names.items()}
    meanings = Counter(was for was, _ in plain)
    words = {was: now for was, now in (*loops.items(), *plain) if was != now and meanings[was] <= 1}
    return Comparison(funcs, words, tuple(renames), tuple(changes), tuple(_surroundings(earlier, today)))


def _zipped(old: tuple[str, ...], new: tuple[str, ...]) -> dict[str, str]:
    return dict(zip(old, new, strict=True)) if len(old) == len(new) else {}


def _of_definition(
    old: FuncOutline, new: FuncOutline, names: Mapping[str, str], today: Outline
) -> Iterator[FuncChange]:
    was = [translated(line, {**names, **_zipped(old.variables, new.variables)}) for line in old.definition]
    if was != list(new.definition):
        gone = "; ".join(line for line in was if line not in new.definition) or "; ".join(was)
        added = "; ".join(line for line in new.definition if line not in was) or "; ".join(new.definition)
        yield FuncChange(new.name, new.title, Kind.DEFINITION, *excerpts(today.readable(gone), today.readable(added)))


def _of_schedule(
    old: FuncOutline,
    new: FuncOutline,
    names: Mapping[str, str],
    variables: Mapping[str, Mapping[str, str]],
    today: Outline,
) -> Iterator[FuncChange]:
    def as_today(call: str) -> str:
        owner = found[1] if (found := _AT_A_LOOP.search(call)) else old.name
        return translated(call, {**variables.get(owner, {}), **names})

    was = {as_today(call): translated(call, names) for call in old.schedule}
    gone = ", ".join(shown for call, shown in was.items() if call not in new.schedule)
    added = ", ".join(call for call in new.schedule if call not in was)
    if gone or added:
        yield FuncChange(
            new.name, new.title, Kind.SCHEDULE, *(_cut(today.readable(calls), 0) for calls in (gone, added))
        )


def excerpts(was: str, now: str) -> tuple[str, str]:
    """Two long lines, from a little before where they first differ."""
    alike = next((at for at, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), min(len(was), len(now)))
    start = alike - _CONTEXT if max(len(was), len(now)) > _LONGEST else 0
    start = max((match.start() for match in WORD.finditer(was) if match.start() <= start), default=0)
    return _cut(was, start), _cut(now, start)


def _cut(text: str, start: int) -> str:
    return "..." * (start > 0) + text[start : start + _LONGEST] + "..." * (len(text) > start + _LONGEST)


def _surroundings(earlier: Outline, today: Outline) -> Iterator[str]:
    if earlier.halide[0] != today.halide[0]:
        yield f"Halide changed from {earlier.halide[0]} to {today.halide[0]}."
    elif earlier.halide != today.halide:
        yield f"Halide is another build of version {today.halide[0]}."
    was, now = set(earlier.target.split("-")), set(today.target.split("-"))
    for verb, features in (("gained", now - was), ("lost", was - now)):
        if features:
            yield f"The target {verb} {', '.join(sorted(features))}."
