"""The whole schedules that the search itself offers as starts: earlier searches' winners, and the rules'."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_halide_tune.build.recipe import MANUAL, Recipe
from pytest_halide_tune.pipeline.tree import Tree
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.lessons import Lessons
from pytest_halide_tune.search.record import Trial
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.space import validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.grafting import grafted

_MOST_TAUGHT = 2


@dataclass(frozen=True)
class Opening:
    origin: Recipe
    tree: Tree


class Openings:
    """The rules are given the pipeline that the generator makes for `autoscheduler`."""

    def __init__(self, editor: Editor, lessons: Lessons, autoscheduler: str, *, sees_manual: bool) -> None:
        self._editor = editor
        self._lessons = lessons
        self._origin = Recipe(autoscheduler, by_rules=True)
        self.blank = editor.as_generated(self._origin)
        self.manual = editor.as_generated(MANUAL) if sees_manual else None
        self._rest = composing.starts(self.blank, editor.machine) if self.blank else iter(())

    @cached_property
    def first_by_rules(self) -> Opening | None:
        return next((Opening(self._origin, tree) for tree in self._rest), None)

    def by_rules(self) -> Iterator[Opening]:
        """Each is composed only when it is asked for."""
        if self.first_by_rules:
            yield self.first_by_rules
        yield from (Opening(self._origin, tree) for tree in self._rest)

    def taught(self) -> list[Opening]:
        return list(itertools.islice(self._grafts(), _MOST_TAUGHT))

    @property
    def trials(self) -> list[Trial]:
        return self._lessons.trials(tree) if (tree := self.blank or self.manual) else []

    @property
    def inherited_edits(self) -> int:
        return self._lessons.edits(tree) if (tree := self.blank or self.manual) else 0

    def _grafts(self) -> Iterator[Opening]:
        machine, seen = self._editor.machine, set[Tree]()
        for lesson in self._lessons.nearest(tree) if (tree := self.blank or self.manual) else ():
            if lesson.origin.is_manual:
                origin, base, blank = MANUAL, self.manual, self.manual
            else:
                origin = self._origin if lesson.origin.by_rules else lesson.origin
                base, blank = self.first_by_rules.tree if self.first_by_rules else None, self.blank
            graft = grafted(lesson.tree, base, blank, machine) if base and blank else None
            if (
                graft
                and graft.tree not in seen
                and validity.faults(graft) <= validity.faults(Estimate(lesson.tree, machine))
            ):
                seen.add(graft.tree)
                yield Opening(origin, graft.tree)
