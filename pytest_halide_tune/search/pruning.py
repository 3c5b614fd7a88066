"""Undoes each change to the manual schedule in turn: to drop those that don't pay, and to say what the rest gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pytest_halide_tune.build.builder import Build
from pytest_halide_tune.build.candidate import Change
from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.pipeline import wording
from pytest_halide_tune.pipeline.differences import Difference, differences, taking
from pytest_halide_tune.pipeline.tree import Tree
from pytest_halide_tune.run.screen import Entry
from pytest_halide_tune.search.cropping import Screener
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.screening import PRECISE, Screened
from pytest_halide_tune.search.space import repair
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.verify.subject import Subject

# As log ratios: what a change must gain to stay, and what dropping all the others may cost.
_PAYS, _MOST_LOST = 0.012, 0.02


@dataclass(frozen=True)
class Pruned:
    recipe: Recipe
    changes: tuple[Change, ...]


def count_changes(manual: Tree, tuned: Tree) -> int:
    return len(wording.grouped(manual, tuned, differences(manual, tuned)))


def unmeasured(manual: Tree, tuned: Tree) -> tuple[Change, ...]:
    return tuple(map(Change, wording.grouped(manual, tuned, differences(manual, tuned))))


@dataclass(frozen=True)
class Pruner:
    subject: Subject
    editor: Editor
    screener: Screener
    # The unedited recipe, and its schedule.
    start: Recipe
    manual: Tree
    give_up: Callable[[], bool]

    def prune(self, recipe: Recipe, tuned: Tree, most_builds: int, *, may_drop: bool) -> Pruned:
        """With more changes than builds, neighbouring ones are measured together."""
        changes = list(wording.grouped(self.manual, tuned, differences(self.manual, tuned)).items())
        size = math.ceil(len(changes) / max(most_builds, 1)) or 1
        groups = [changes[at : at + size] for at in range(0, len(changes), size)]
        undone = [[one for _, some in group for one in some] for group in groups]
        gains = self._costs_of_undoing(recipe, tuned, undone)
        texts = ["; and ".join(text for text, _ in group) for group in groups]
        idle = sorted((gain, index) for index, gain in enumerate(gains) if gain is not None and gain < _PAYS)
        dropped: list[int] = []
        if may_drop and idle:
            # Many that each gain next to nothing may gain something together, so half of them is tried too.
            tries = [
                [index for _, index in idle[:count]] for count in dict.fromkeys((len(idle), math.ceil(len(idle) / 2)))
            ]
            together = [[one for index in some for one in undone[index]] for some in tries]
            costs = [idle[0][0]] if len(idle) == 1 else self._costs_of_undoing(recipe, tuned, together)
            fine = (
                (some, these)
                for some, these, cost in zip(tries, together, costs, strict=True)
                if cost is not None and cost < _MOST_LOST
            )
            dropped, these = next(fine, ([idle[0][1]], undone[idle[0][1]]))
            recipe = self._without(tuned, these) or recipe
        kept = [
            (text, gain) for index, (text, gain) in enumerate(zip(texts, gains, strict=True)) if index not in dropped
        ]
        kept.sort(key=lambda pair: -math.inf if pair[1] is None else pair[1], reverse=True)
        return Pruned(
            recipe, tuple(Change(text, None if gain is None else round(math.exp(gain), 3)) for text, gain in kept)
        )

    def _without(self, tuned: Tree, some: list[Difference]) -> Recipe | None:
        """None if the others can't do without them."""
        tree = taking(tuned, self.manual, some)
        if tree.by_name == self.manual.by_name:
            return self.start
        settled = repair.settled(tree, Estimate(self.manual, self.editor.machine))
        is_untouched = settled is not None and settled.tree.by_name == tree.by_name
        return self.editor.recipe(self.start, tree) if is_untouched else None

    def _costs_of_undoing(self, recipe: Recipe, tuned: Tree, undone: list[list[Difference]]) -> list[float | None]:
        """Each is the log of the time without them over the time with."""

        def build(one: Recipe | None) -> Build | Failure | None:
            if one is None or (one != recipe and self.give_up()):
                return None
            return self.subject.build(one) if one == recipe else self.subject.build(one, self.give_up)

        whole, *others = self.subject.context.executor.map(
            build, [recipe, *(self._without(tuned, some) for some in undone)]
        )
        codes = [one.candidate.code if isinstance(one, Build) else None for one in others]
        if not isinstance(whole, Build) or not any(codes):
            return [None] * len(undone)
        entries = [Entry(code, is_trusted=True) for code in (whole.candidate.code, *codes) if code]
        times = self.screener.screen(entries, PRECISE)
        return [found.log_ratio if code and isinstance(found := times[code], Screened) else None for code in codes]
