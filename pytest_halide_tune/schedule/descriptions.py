"""Says a difference between two trees as their author would, in the generator's own names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pytest_halide_tune.ir.model import is_unnamed, plain_name
from pytest_halide_tune.schedule.differences import Aspect, Difference
from pytest_halide_tune.schedule.rendering import Call, func_calls, nest_calls
from pytest_halide_tune.schedule.tree import ROOT, UNROLLED, VECTORIZED, Nest, Node, Tree

_MOST_NAMES = 4
_INLINE_REDUCTIONS = ("sum", "saturating_sum", "product", "maximum", "minimum", "argmax", "argmin")
_VERBS = {VECTORIZED: "vectorize", UNROLLED: "unroll"}


def grouped(before: Tree, after: Tree, some: Iterable[Difference]) -> dict[str, list[Difference]]:
    """By their text. The same change to several Funcs is said once."""
    wording, alike = _Wording(before, after), defaultdict(list)
    for difference in some:
        alike[wording.change(difference)].append(difference)
    return {f"{_listed([wording.subject(other) for other in same])}: {text}": same for text, same in alike.items()}


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) > 2 * _MOST_NAMES:
        return f"{', '.join(names[:2])} ... {names[-1]} ({len(names)} stages)"
    return ", ".join(names)


class _Wording:
    def __init__(self, before: Tree, after: Tree) -> None:
        self._before, self._after = before, after
        self._nodes = before.by_name | after.by_name
        self._func = func_titles(before, after).__getitem__

    def subject(self, difference: Difference) -> str:
        return self._func(difference.func) + (f".update({difference.stage - 1})" if difference.stage else "")

    def change(self, difference: Difference) -> str:
        old, new = self._before.by_name.get(difference.func), self._after.by_name.get(difference.func)
        self._node = self._nodes[difference.func]
        if new is None:
            return "drop it"
        if difference.aspect is Aspect.WHOLE or old is None:
            return self._remade(old, new)
        if difference.aspect is Aspect.REGISTERS:
            return f"a limit of {new.registers} registers" if new.registers else "Halide's own limit on registers"
        if difference.aspect is Aspect.FAST_PATH:
            return self._fast_path(new) or "no specialize() for aligned buffers"
        if difference.aspect in (Aspect.PLACE, Aspect.MEMORY, Aspect.LAYOUT):
            methods = {Aspect.PLACE: "compute|store_(at|root)|hoist", Aspect.MEMORY: "store_in"}
            wanted = methods.get(difference.aspect, "(reorder|align|bound|fold)")
            was, now = ([call for call in func_calls(node) if re.match(wanted, str(call[0]))] for node in (old, new))
            return self._swap(was, now, old.nests[0], new.nests[0])
        a, b = old.nests[difference.stage], new.nests[difference.stage]
        if difference.aspect in (Aspect.FACTOR, Aspect.TAIL):
            first, second = ([split for split in nest.splits if split.key == difference.split][-1] for nest in (a, b))
            kind = next((loop.kind for loop in b.loops if loop.name == second.inner), "")
            start = f"{_VERBS.get(kind, 'split')} {loop_title(second.old, new, b)}"
            if difference.aspect is Aspect.FACTOR:
                return f"{start} by {second.factor}, not {first.factor}"
            return f"{start} with TailStrategy {second.tail}, not {first.tail}"
        shared = {split.key for split in a.splits} & {split.key for split in b.splits}

        def calls(nest: Nest) -> list[Call]:
            own = (call for call in nest_calls(nest) if _aspect_of(call) is difference.aspect)
            return [call for call in own if call[:4] not in shared]

        return self._swap(calls(a), calls(b), a, b) or self._calls([("reorder", *b.names)], b)

    def _remade(self, old: Node | None, new: Node) -> str:
        if new.compute is None and not (old and old.compute is None):
            return "compute it inline"
        parts = [self._calls(func_calls(new), new.nests[0]) + self._dotted(new.nests[0])]
        parts += [f"update({index}){text}" for index, nest in enumerate(new.nests[1:]) if (text := self._dotted(nest))]
        text = "; ".join(filter(None, [*parts, self._fast_path(new)])) or "plain loops"
        if old is None:
            return f"add it, with {text}"
        place = "inline" if old.compute is None else "at the root" if old.compute == ROOT else ""
        return f"{text}, not {place}" if place and old.compute != new.compute else f"{text}, in place of its schedule"

    def _fast_path(self, node: Node) -> str:
        if (path := node.fast_path) is None:
            return ""
        return (
            f"specialize() for aligned rows of {path.lanes}-element vectors ({', '.join(map(self._func, path.funcs))})"
        )

    def _dotted(self, nest: Nest) -> str:
        return f".{text}" if (text := self._calls(nest_calls(nest), nest)) else ""

    def _swap(self, was: list[Call], now: list[Call], old: Nest, new: Nest) -> str:
        added = self._calls((call for call in now if call not in was), new)
        # A new order replaces the old one without saying.
        gone = [call for call in was if call not in now and not (call[0] == "reorder" and "reorder(" in added)]
        removed = self._calls(gone, old)
        return f"{added}, not {removed}" if added and removed else added or (removed and f"no {removed}")

    def _calls(self, calls: Iterable[Call], nest: Nest) -> str:
        return ".".join(f"{method}({', '.join(self._words(str(method), args, nest))})" for method, *args in calls)

    def _words(self, method: str, args: list[object], nest: Nest) -> list[str]:
        words = list(map(str, args))
        if method.endswith(("_at", "hoist_storage", "_with", "_with_update")):
            host = self._nodes[words[0]]
            return [self._func(host.name), *words[1:-1], loop_title(words[-1], host, host.nests[-1])]
        funcs = [self._func(words.pop(0))] if method == "prefetch" else []
        return [*funcs, *(loop_title(word, self._node, nest) for word in words)]


def func_titles(*trees: Tree) -> dict[str, str]:
    """Each Func as its author knows it. A wrapper or an inline reduction goes by the Func that it belongs to."""
    nodes = {name: node for tree in trees for name, node in tree.by_name.items()}
    consumers = {name: {use.consumer for use in uses} for tree in trees for name, uses in tree.uses.items()}
    namesakes = Counter(map(plain_name, nodes))
    holders = {
        name: min(consumers[name])
        for name, node in nodes.items()
        if plain_name(name) in _INLINE_REDUCTIONS and node.nests[1:] and len(consumers[name]) == 1
        if namesakes[plain_name(name)] > 1 or "$" in name
    }

    def title(name: str) -> str:
        node, plain = nodes[name], plain_name(name)
        if wrapper := node.wrapper:
            method = "clone_in" if wrapper.is_clone else "in"
            return f"{title(wrapper.of)}.{method}({', '.join(map(title, wrapper.consumers))})"
        if made := node.factored:
            return f"{title(made.of)}.update({made.stage - 1}).rfactor()"
        if name in holders:
            alike = [other for other in holders if (plain_name(other), holders[other]) == (plain, holders[name])]
            return f"{plain}{f' {alike.index(name) + 1}' * (len(alike) > 1)} in {title(holders[name])}"
        return (plain if namesakes[plain] == 1 else name).removesuffix("_im" * node.is_input)

    return {name: title(name) for name in nodes}


def loop_title(name: str, node: Node, nest: Nest) -> str:
    """A variable with no name goes by its place among the Func's arguments, or by what it is part of."""
    args = [arg.name for arg in node.args]
    if is_unnamed(name) and name in args:
        return f"args[{args.index(name)}]"
    for split in nest.splits if re.match(r"v\d+", name) else ():
        if split.kind == "split" and name in (split.outer, split.inner) and name != split.old:
            return f"{loop_title(split.old, node, nest)}_{'inner' if name == split.inner else 'outer'}"
    # A reduction domain with no name has only a number.
    return re.sub(r"^r\d+(?=\.)", "r", re.sub(r"(\$\d+)?\$(?=[xyzw]$)", ".", name))


def _aspect_of(call: Call) -> Aspect:
    method = str(call[0])
    marks = {"partition": Aspect.PARTITION, "compute_with": Aspect.FUSION, "prefetch": Aspect.PREFETCH}
    return next((aspect for mark, aspect in marks.items() if mark in method), Aspect.LOOPS)
