"""Which of today's Funcs each earlier one is, whatever they are called."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable

from pytest_halide_tune.explain.outline import WORD, FuncOutline, Outline, translated
from pytest_halide_tune.ir.model import plain_name

_LEAST_LIKENESS = 0.6
_MOST_WORDS = 300


def given_name(name: str) -> str:
    """Empty for a Func that Halide had to name."""
    return "" if re.fullmatch(r"f\d+", plain_name(name)) else plain_name(name)


def match_arguments(earlier: Outline, today: Outline) -> dict[str, str]:
    gone = [name for name in earlier.arguments if name not in today.arguments]
    new = [name for name in today.arguments if name not in earlier.arguments]
    return dict(zip(gone, new, strict=True)) if len(gone) == len(new) else {}


def match_funcs(earlier: Outline, today: Outline) -> dict[str, str]:
    """By the earlier name. The surest evidence goes first, and each Func is matched once."""
    names: dict[str, str] = {}
    shapes = {id(part): shape for outline in (earlier, today) for part, shape in _shapes(outline)}

    def left(*, wrappers: bool = False) -> tuple[list[FuncOutline], list[FuncOutline]]:
        taken = set(names.values())
        return (
            [func for func in earlier.funcs if func.name not in names and func.is_wrapper == wrappers],
            [func for func in today.funcs if func.name not in taken and func.is_wrapper == wrappers],
        )

    def place(part: FuncOutline) -> Hashable:
        """Its consumers and producers in today's names, if all of them have their match."""
        is_earlier = earlier.by_name.get(part.name) is part
        outline, as_today = (earlier, names) if is_earlier else (today, {name: name for name in names.values()})
        producers = [func.name for func in outline.funcs if part.name in func.consumers]
        if not part.consumers or not all(name in as_today for name in (*part.consumers, *producers)):
            return None
        return tuple(frozenset(as_today[name] for name in some) for some in (part.consumers, producers))

    def pair_by(key: Callable[[FuncOutline], Hashable], *, are_namesakes: bool) -> None:
        groups: dict[Hashable, tuple[list[FuncOutline], list[FuncOutline]]] = defaultdict(lambda: ([], []))
        for side, parts in enumerate(left()):
            for part in sorted(parts, key=_age) if are_namesakes else parts:
                groups[key(part)][side].append(part)
        for found, (old, new) in groups.items():
            if found and len(old) == len(new):
                names.update((a.name, b.name) for a, b in zip(old, new, strict=True))

    pair_by(lambda func: (given_name(func.name), shapes[id(func)]), are_namesakes=True)
    pair_by(lambda func: shapes[id(func)], are_namesakes=False)
    pair_by(lambda func: given_name(func.name), are_namesakes=True)
    pair_by(lambda func: func.is_output, are_namesakes=False)
    pair_by(place, are_namesakes=False)
    old, new = left()
    scored = [(_likeness(a, shapes[id(a)], b, shapes[id(b)]), a.name, b.name) for a in old for b in new]
    for likeness, was, now in sorted(scored, key=lambda scored_pair: -scored_pair[0]):
        if likeness >= _LEAST_LIKENESS and was not in names and now not in names.values():
            names[was] = now

    old, new = left(wrappers=True)
    by_definition = {func.definition[0]: func.name for func in new}
    for wrapper in old:
        if found := by_definition.pop(translated(wrapper.definition[0], names), None):
            names[wrapper.name] = found
    return names


def _shapes(outline: Outline) -> list[tuple[FuncOutline, str]]:
    """Each definition with no names in it."""
    blanks = dict.fromkeys((*outline.by_name, *outline.arguments), "_")

    def shape(part: FuncOutline) -> str:
        variables = {name: f"_{index}" for index, name in enumerate(part.variables)}
        return translated("; ".join(part.definition), blanks | variables)

    return [(part, shape(part)) for part in outline.funcs]


def _age(part: FuncOutline) -> list[int]:
    """Halide counts as it names."""
    return list(map(int, re.findall(r"\d+", part.name)))


def _likeness(old: FuncOutline, old_shape: str, new: FuncOutline, new_shape: str) -> float:
    values = (shape.partition(" = ")[2] for shape in (old_shape, new_shape))
    first, second = (re.findall(rf"{WORD.pattern}|[\d.]+|[^\s(),]", value)[:_MOST_WORDS] for value in values)
    is_namesake = given_name(old.name) == given_name(new.name) != ""
    by_name = _LEAST_LIKENESS * is_namesake + 0.01 * (old.name == new.name)
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio() + by_name
