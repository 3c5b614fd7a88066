"""Undoes each change to the manual schedule in turn: to drop those that don't pay, and to say what the rest gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.candidate import Change
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.executor.local.executor import never
from pytest_halide_tune.measure.screen import Entry, ScreenResult
from pytest_halide_tune.schedule import descriptions
from pytest_halide_tune.schedule.differences import Difference, differences, with_differences
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.engine.cropped_screening import Screener
from pytest_halide_tune.search.engine.screening import PRECISE
from pytest_halide_tune.search.space import repair, validity
from pytest_halide_tune.search.space.estimate import Estimate

# As a log ratio: what a change must gain to stay.
_PAYS = 0.012


@dataclass(frozen=True)
class Pruned:
    recipe: Recipe
    changes: tuple[Change, ...]


def count_changes(manual: Tree, tuned: Tree) -> int:
    return len(descriptions.grouped(manual, tuned, differences(manual, tuned)))


def unmeasured(manual: Tree, tuned: Tree) -> tuple[Change, ...]:
    return tuple(map(Change, descriptions.grouped(manual, tuned, differences(manual, tuned))))


@dataclass(frozen=True)
class Pruner:
    editor: Editor
    screener: Screener
    # The unedited recipe, and its schedule.
    start: Recipe
    manual: Tree
    give_up: Callable[[], bool]

    def prune(self, recipe: Recipe, tuned: Tree, most_builds: int, *, may_drop: bool) -> Pruned:
        """With more changes than builds, neighbouring ones are measured together."""
        changes = list(descriptions.grouped(self.manual, tuned, differences(self.manual, tuned)).items())
        size = math.ceil(len(changes) / max(most_builds, 1)) or 1
        groups = [changes[at : at + size] for at in range(0, len(changes), size)]
        undone = [[difference for _, some in group for difference in some] for group in groups]
        gains = self._costs_of_undoing(recipe, tuned, undone)
        texts = ["; and ".join(text for text, _ in group) for group in groups]
        found = [
            (text, gain) for text, gain in zip(texts, gains, strict=True) if gain is None or gain.log_ratio >= _PAYS
        ]
        idle = [index for index, gain in enumerate(gains) if gain is not None and gain.log_ratio < _PAYS]
        if idle:
            # Each may gain next to nothing, and all of them something.
            together = [difference for index in idle for difference in undone[index]]
            (cost,) = [gains[idle[0]]] if len(idle) == 1 else self._costs_of_undoing(recipe, tuned, [together])
            pays = cost is not None and cost.log_ratio - cost.error > _PAYS
            if may_drop and not pays and (without := self._without(tuned, together)):
                recipe = without
            else:
                found.append(("; and ".join(texts[index] for index in idle), cost if pays else None))
        found.sort(key=lambda pair: -pair[1].log_ratio if pair[1] else math.inf)
        return Pruned(
            recipe, tuple(Change(text, round(math.exp(gain.log_ratio), 3) if gain else None) for text, gain in found)
        )

    def _without(self, tuned: Tree, some: list[Difference]) -> Recipe | None:
        """None if the others can't do without them."""
        tree = with_differences(tuned, self.manual, some)
        if tree.by_name == self.manual.by_name:
            return self.start
        manual, whole = (Estimate(known, self.editor.machine) for known in (self.manual, tuned))
        if (settled := repair.repaired(tree, manual)) is None or settled.tree.by_name != tree.by_name:
            return None
        is_sound = validity.faults(settled) <= validity.faults(manual) | validity.faults(whole)
        return self.editor.recipe(self.start, tree) if is_sound else None

    def _costs_of_undoing(
        self, recipe: Recipe, tuned: Tree, undone: list[list[Difference]]
    ) -> list[ScreenResult | None]:
        """Each is timed without them, against the whole."""

        def build(other: Recipe | None) -> Build | Failure | None:
            give_up = never if other == recipe else self.give_up
            return None if other is None or give_up() else self.editor.builder.build(other, give_up)

        whole, *others = self.editor.builder.shared.executor.map(
            build, [recipe, *(self._without(tuned, some) for some in undone)]
        )
        codes = [build.candidate.code if isinstance(build, Build) else None for build in others]
        if not isinstance(whole, Build) or not any(codes):
            return [None] * len(undone)
        entries = [Entry(code, is_trusted=True) for code in (whole.candidate.code, *codes) if code]
        times = self.screener.screen(entries, PRECISE)
        return [found if code and isinstance(found := times[code], ScreenResult) else None for code in codes]
