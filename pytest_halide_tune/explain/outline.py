"""A scheduled pipeline as text, Func by Func: what a baseline keeps, to say later what has changed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pytest_halide_tune.ir.model import Func, Model, Stage, plain_name
from pytest_halide_tune.ir.schedule import StageSchedule
from pytest_halide_tune.schedule.descriptions import func_titles
from pytest_halide_tune.schedule.lifting import lift, nest_of
from pytest_halide_tune.schedule.rendering import Call, func_calls, nest_calls
from pytest_halide_tune.schedule.tree import SHIFT, Node, Work

WORD = re.compile(r"(?<![\w$])[^\W\d][\w$]*")
# Raise this when the same pipeline would get other text. A kept outline would then show changes that nobody made.
VERSION = 1
_TYPE_NOTE = re.compile(r"\((?:(?:u?int|b?float)\d+|bool)\)")


@dataclass(frozen=True)
class FuncOutline:
    """One Func. All text is in Halide's names, suffixes and all."""

    name: str
    # As its author knows it.
    title: str
    # Its arguments and reduction variables, and the loops that its schedule makes of them.
    variables: tuple[str, ...]
    loops: tuple[str, ...]
    # A line for each stage, and one for each scheduling call.
    definition: tuple[str, ...]
    schedule: tuple[str, ...]
    consumers: tuple[str, ...]
    is_input: bool = False
    is_output: bool = False
    is_wrapper: bool = False
    # The Func whose loops it shares, by compute_with.
    fused_with: str = ""


@dataclass(frozen=True)
class Outline:
    # Producers first, and then the wrappers.
    funcs: tuple[FuncOutline, ...]
    arguments: tuple[str, ...] = ()
    # For each buffer, what it must be like.
    constraints: tuple[str, ...] = ()
    target: str = ""
    # Its version, and the digest of its library.
    halide: tuple[str, str] = ("", "")
    version: int = 0

    @cached_property
    def by_name(self) -> dict[str, FuncOutline]:
        return {func.name: func for func in self.funcs}

    def title(self, name: str) -> str:
        return self.by_name[name].title if name in self.by_name else plain_name(name)

    def loops_of(self, name: str) -> str:
        """The Func in whose loops this one is computed: itself, unless it is fused."""
        seen = {name}
        while (part := self.by_name.get(name)) and part.fused_with in self.by_name.keys() - seen:
            seen.add(name := part.fused_with)
        return name

    def readable(self, text: str) -> str:
        def word(found: re.Match[str]) -> str:
            if found[0] in self.by_name:
                title = self.title(found[0])
                return title.partition(" ")[0] if " in " in title else title
            return re.sub(r"\$\d+|_f(16|32|64)$", "", found[0]).replace("$", ".")

        return WORD.sub(word, text)


def translated(text: str, words: Mapping[str, str]) -> str:
    return WORD.sub(lambda found: words.get(found[0], found[0]), text)


def outline_of(model: Model) -> Outline:
    """Of a model that has its schedule."""
    funcs, tree = {func.name: func for func in (*model.funcs, *model.wrappers)}, lift(model)
    titles = func_titles(tree)

    def part(node: Node) -> FuncOutline:
        variables = [*(loop.name for loop in node.args), *(name for nest in node.nests for name in nest.work.variables)]
        made = (name for nest in node.nests for split in nest.splits for name in (split.old, split.outer, split.inner))
        return FuncOutline(
            node.name,
            titles[node.name],
            tuple(dict.fromkeys(variables)),
            tuple(name for name in dict.fromkeys(made) if name and name not in variables),
            tuple(_definition(funcs[node.name], node)),
            tuple(_schedule(funcs[node.name], node)),
            tuple(dict.fromkeys(use.consumer for use in tree.uses[node.name])),
            node.is_input,
            node.is_output,
            node.wrapper is not None,
            next((nest.compute_with.func for nest in node.nests if nest.compute_with), ""),
        )

    constraints = (
        f"{buffer.name}.dim({index}).set_{what}({text})"
        for buffer in model.buffers
        for index, rule in enumerate(buffer.dimensions)
        for what, text in (("min", rule.min), ("extent", rule.extent), ("stride", rule.stride))
        if text
    )
    alignments = (f"{buffer.name}.set_host_alignment({buffer.alignment})" for buffer in model.buffers)
    return Outline(tuple(map(part, tree.nodes)), constraints=(*constraints, *alignments), version=VERSION)


def _definition(func: Func, node: Node) -> Iterator[str]:
    if node.wrapper:
        yield f"{'clone_in' if node.wrapper.is_clone else 'in'}({', '.join(node.made_from)})"
    elif func.extern_function:
        yield f"{func.name} = {func.extern_function}({', '.join(func.extern_inputs)})"
    else:
        yield from (_equation(func, stage) for stage in func.stages)


def _equation(func: Func, stage: Stage) -> str:
    text = func.name + stage.equation
    # Halide numbers its temporaries through the whole process.
    temporaries = {name: f"t{index}" for index, name in enumerate(dict.fromkeys(re.findall(r"let (t\d+) =", text)))}
    return _TYPE_NOTE.sub("", translated(text, temporaries))


def _schedule(func: Func, node: Node) -> Iterator[str]:
    own = func.schedule
    yield from ["compute_inline()"] * (node.compute is None)
    yield from map(_spelled, func_calls(node))
    yield from ["memoize()"] * own.memoized + ["async()"] * own.asynchronous
    yield from [f"ring_buffer({own.ring_buffer})"] * bool(own.ring_buffer)
    for index, (stage, nest) in enumerate(zip(func.stages, node.nests, strict=False)):
        # The tree gives an extern stage no loops, but it may be tiled.
        work = Work(tuple(loop.name for loop in func.args)) if node.is_extern else nest.work
        yield from _loops(f"update({index - 1})." * bool(index), work, stage.schedule)


def _loops(prefix: str, work: Work, schedule: StageSchedule) -> Iterator[str]:
    own = [prefix + _spelled(call) for call in _with_shorthands(list(nest_calls(nest_of(work, schedule))))]
    yield from own
    for specialization in schedule.specializations:
        yield (special := f"{prefix}specialize({_TYPE_NOTE.sub('', specialization.condition)})")
        calls = _loops("", work, specialization.schedule)
        yield from (f"{special}.{call}" for call in calls if prefix + call not in own)


def _with_shorthands(calls: list[Call]) -> list[Call]:
    """vectorize(x, 8) and its like arrive as a split to a variable that nobody named."""
    for split in [call for call in calls if call[0] == "split" and re.fullmatch(r"v\d+", str(call[3]))]:
        _, old, outer, inner, factor, tail = split
        marks = [mark for mark in (("vectorize", inner), ("unroll", inner), ("parallel", outer)) if mark in calls]
        if old == outer and marks:
            calls[calls.index(split)] = (marks[0][0], old, factor, *[tail] * (tail != SHIFT))
            calls.remove(marks[0])
    return calls


def _spelled(call: Call) -> str:
    return f"{call[0]}({', '.join(map(str, call[1:]))})"
