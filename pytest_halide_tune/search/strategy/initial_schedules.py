"""The whole schedules that the search itself offers as starts: earlier winners, the rules', and a plainer manual."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.database.transfer import TransferRecords
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.mutators import vector_axis
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.space import validity
from pytest_halide_tune.search.space.estimate import Estimate
from pytest_halide_tune.search.space.schedule_transfer import transferred

_MOST_TRANSFERRED = 2


@dataclass(frozen=True)
class InitialSchedule:
    origin: Recipe
    tree: Tree


class InitialSchedules:
    """The rules are given the pipeline that the generator makes for `autoscheduler`."""

    def __init__(
        self, editor: Editor, transfer_records: TransferRecords, autoscheduler: str, *, sees_manual: bool
    ) -> None:
        self._editor = editor
        self._origin = Recipe(autoscheduler, by_rules=True)
        self.blank = editor.as_generated(self._origin)
        self.manual = editor.as_generated(MANUAL) if sees_manual else None
        self._nearest = transfer_records.nearest(tree) if (tree := self.blank or self.manual) else {}
        self.trials = transfer_records.trials(self._nearest)
        self.experience = transfer_records.experience(tree) if tree else (0, 0.0)
        self._rest = composing.starts(self.blank, editor.machine) if self.blank else iter(())

    @cached_property
    def first_by_rules(self) -> InitialSchedule | None:
        return next((InitialSchedule(self._origin, tree) for tree in self._rest), None)

    def by_rules(self) -> Iterator[InitialSchedule]:
        """Each is composed only when it is asked for."""
        for tree in itertools.chain([self.first_by_rules.tree] if self.first_by_rules else [], self._rest):
            yield InitialSchedule(self._origin, tree)
            if turned := vector_axis.with_fewer_gathers(Estimate(tree, self._editor.machine)):
                yield InitialSchedule(self._origin, turned)

    def unspecialized(self) -> list[InitialSchedule]:
        tree = self._editor.unspecialized() if self.manual else None
        return [InitialSchedule(MANUAL, tree)] if tree else []

    def transferred_starts(self) -> list[InitialSchedule]:
        return list(itertools.islice(self._transferred(), _MOST_TRANSFERRED))

    def _transferred(self) -> Iterator[InitialSchedule]:
        machine, seen = self._editor.machine, set[Tree]()
        for record in self._nearest.values():
            if record.origin.is_manual:
                origin, base, blank = MANUAL, self.manual, self.manual
            else:
                origin = self._origin if record.origin.by_rules else record.origin
                base, blank = self.first_by_rules.tree if self.first_by_rules else None, self.blank
            adapted = transferred(record.tree, base, blank, machine) if base and blank else None
            if (
                adapted
                and adapted.tree not in seen
                and validity.faults(adapted) <= validity.faults(Estimate(record.tree, machine))
            ):
                seen.add(adapted.tree)
                yield InitialSchedule(origin, adapted.tree)
