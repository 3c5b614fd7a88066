"""`halide-tune bisect` for one variant: races its revisions against each other, all on today's workload."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.gate.bisection import Step, find_steps
from pytest_halide_tune.gate.decision import EARLIER_OF, GATED, Role, Row
from pytest_halide_tune.gate.earlier import EarlierCode
from pytest_halide_tune.gate.final_race import Entrant, Question, Race
from pytest_halide_tune.gate.statistics import Ratio, combine
from pytest_halide_tune.gate.verdict import Test, Verdict, limit_for
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.tune.explaining import profile_pair, profiled
from pytest_halide_tune.tune.input_padding import with_padded_inputs
from pytest_halide_tune.tune.revision import from_revision, inputs_needed
from pytest_halide_tune.tune.task import Task
from pytest_halide_tune.verify.cases import CaseFactory
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.verify.prepared_variant import PreparedVariant


@dataclass(frozen=True)
class CommitRange:
    good: str
    bad: str


@dataclass(frozen=True)
class Culprit:
    step: Step
    ratio: Ratio
    profile: Profile


@dataclass(frozen=True)
class Bisection:
    """Of one role. With no verdict, `obstacle` says why the ends could not be raced."""

    name: str
    role: Role
    # Of the last commit against the first.
    verdict: Verdict | None = None
    ratio: Ratio | None = None
    obstacle: str = ""
    culprits: tuple[Culprit, ...] = ()
    # By commit, why it could not be raced.
    skipped: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Raced:
    verdict: Verdict
    ratio: Ratio
    # The later commit's and the earlier's. Empty if they have the same code.
    rows: tuple[Row, ...] = ()


def bisect(context: RunContext, task: Task, name: str, order: CommitRange, folder: Path) -> list[Bisection]:
    """Tuned takes a search at each commit, so it is looked at only if manual is not slower."""
    cases = CaseFactory.of(context, context.tree, task.variant, folder, task.search.seed)
    today = cases.prepared(task.given)
    today = with_padded_inputs(cases, today, task.given, partial(inputs_needed, cases, today, task, order.good))
    manual = _History(cases, today, replace(task, search=SearchSettings(seed=task.search.seed)), Role.MANUAL)
    found = [manual.bisect(name, order.good, order.bad)]
    if task.search.searches and found[0].verdict is not Verdict.REGRESSED:
        found.append(_History(cases, today, task, Role.TUNED).bisect(name, order.good, order.bad))
    return [bisection for bisection in found if bisection.verdict] or found[:1]


class _History:
    def __init__(self, cases: CaseFactory, today: PreparedVariant, task: Task, role: Role) -> None:
        self._cases, self._today, self._task, self._role = cases, today, task, role
        self._revisions = today.context.revisions
        # The first commit's. Each later search tries it too, so that an unlucky one is not taken for a slowdown.
        self._incumbent: Recipe | None = None
        self._built: dict[str, tuple[EarlierCode, Entrant] | str] = {}
        self._race = cache(self._race_anew)

    def bisect(self, name: str, good: str, bad: str) -> Bisection:
        for commit in (good, bad):
            if isinstance(built := self._at(commit), str):
                return Bisection(name, self._role, obstacle=f"at {commit[:10]}: {built}")
            self._incumbent = self._incumbent or built[1].row.candidate.recipe
        whole = self._race(good, bad)
        steps = list(self._steps(good, bad)) if whole.verdict is Verdict.REGRESSED else []
        skipped = {commit: why for commit, why in self._built.items() if isinstance(why, str)}
        return Bisection(name, self._role, whole.verdict, whole.ratio, "", tuple(map(self._explain, steps)), skipped)

    def _steps(self, good: str, bad: str) -> Iterator[Step]:
        """Along first parents, and then within a branch whose merge is to blame."""
        for step in find_steps([good, *self._revisions.line(good, bad)], self._works, self._is_slower):
            branch = None if step.between else self._revisions.merged_branch(step.after)
            if branch and all(map(self._works, branch)) and self._is_slower(*branch):
                yield from self._steps(*branch)
            else:
                yield step

    def _works(self, commit: str) -> bool:
        return not isinstance(self._at(commit), str)

    def _is_slower(self, before: str, after: str) -> bool:
        return self._race(before, after).verdict is Verdict.REGRESSED

    def _at(self, commit: str) -> tuple[EarlierCode, Entrant] | str:
        if commit not in self._built:
            self._built[commit] = self._build(commit)
        return self._built[commit]

    def _build(self, commit: str) -> tuple[EarlierCode, Entrant] | str:
        found, _ = from_revision(self._cases, self._today, self._task, commit, self._incumbent)
        if (earlier := found.get(self._role)) is None:
            return f"it has no {self._role.value} schedule" if found else "it does not exist yet"
        if earlier.candidate is None:
            return earlier.obstacle.removeprefix(f"at {commit}: ")
        if isinstance(ran := self._today.run(earlier.candidate.code, self._today.raced), Failure):
            return str(ran)
        return earlier, Entrant(Row(self._role, earlier.candidate, ran.placement), ran.seconds)

    def _working(self, commit: str) -> tuple[EarlierCode, Entrant]:
        built = self._at(commit)
        assert not isinstance(built, str)
        return built

    def _race_anew(self, earlier_commit: str, later_commit: str) -> _Raced:
        before, after = self._working(earlier_commit)[1], self._working(later_commit)[1]
        if before.row.candidate.code == after.row.candidate.code:
            return _Raced(Verdict.UNCHANGED, Ratio(1, 1, 1))
        gate, before = self._task.gate, replace(before, row=replace(before.row, role=EARLIER_OF[self._role]))
        test = Test(limit_for(gate.threshold), gate.variants_in_run * len(GATED))
        question = Question(after.row.label, before.row.label, test)
        results = Race(self._today.context, self._today.raced.workload, [[after, before]], [question], gate).run()
        if isinstance(results, Failure):
            raise TuneError(f"A race failed: {results}")
        ratio = combine(results.readings(question.label, question.against))
        return _Raced(results.verdicts[question], ratio, (results.timed(after.row), results.timed(before.row)))

    def _explain(self, step: Step) -> Culprit:
        raced = self._race(step.before, step.after)
        today, earlier = raced.rows
        before, after = (self._working(commit)[0].source for commit in (step.before, step.after))
        assert before and after
        seconds, build = today.seconds / raced.ratio.value, partial(profiled, before, earlier.candidate)
        return Culprit(step, raced.ratio, profile_pair(after, today, earlier, seconds, build))
